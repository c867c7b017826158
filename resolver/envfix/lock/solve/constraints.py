"""What the solver must be told so that a candidate's companions and libraries fit the target too."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain

from envfix.advice.builds import CPU
from envfix.advice.database import Database
from envfix.advice.fit import library_range
from envfix.lock.candidates import Candidate
from envfix.lock.target import Target
from envfix.stack.model import Package
from envfix.versions import major_minor, version

_TOOLKIT_PACKAGES = ("cuda-version", "cudatoolkit")


def torch_spec(packages: Iterable[Package]) -> str:
    """Exactly these builds, which are of one version."""
    chosen = list(packages)
    builds = "|".join(sorted({re.escape(package.build or "") for package in chosen}))
    return f'{chosen[0].name}[version="=={chosen[0].version}", build="^({builds})$"]'


def limited_to(db: Database, name: str, versions: str) -> list[str]:
    return [f'{package}[version="{versions}"]' for package in db.conda_names(name)]


def virtual_packages(target: Target, cuda: str | None) -> dict[str, str]:
    """The driver has been judged already, with minor-version compatibility, so `__cuda` need only not object."""
    kernel = ".".join(map(str, version(target.oldest("kernel") or os.uname().release)))
    virtual = {"__unix": "0", "__linux": kernel, "__glibc": target.oldest("glibc") or "0"}
    return virtual if cuda in (None, CPU) else virtual | {"__cuda": f"{major_minor(cuda or '')[0]}.99"}


def constraint_sets(db: Database, candidate: Candidate) -> list[list[str]]:
    """The sets to try in turn: what we would like, then what we must have."""
    cuda = candidate.build.cuda or CPU
    if candidate.is_wheel:
        return [limited_to(db, "torch", "<0")]  # nothing may bring conda's torch as well
    family = _family(db, candidate, cuda)
    if cuda == CPU:
        return [family]
    major, minor = major_minor(cuda)
    target = candidate.target
    archs = candidate.build.archs
    native = [one for one in target.capabilities if archs and db.gpus.coverage(archs, one) == "kernels"]
    wanted = list(chain.from_iterable(library_limits(db, candidate, target.capabilities, all_libraries=True).values()))
    required = list(chain.from_iterable(library_limits(db, candidate, native).values()))
    # Left alone, the solver pairs a CUDA 12.0 build with the newest 12.x libraries.
    own_toolkit = _toolkit(f"{cuda}.*")
    if candidate.needs_ptx:
        # The libraries should know the GPU where they can, and the driver must be able to compile their PTX.
        known = min((db.drivers.native_cuda(host) or cuda for host in target.hosts if host.gpus), key=version)
        later_toolkit = _toolkit(f">={cuda},<{major + 1},<={known}.999")
        return [family + wanted + later_toolkit, family + required + later_toolkit]
    compatible = f">={major}.{minor},<{major + 1}" if str(major) in db.drivers.floors else f"{cuda}.*"
    sets = [family + wanted + own_toolkit, family + required + _toolkit(compatible)]
    return sets[:1] if sets[0] == sets[1] else sets


def library_limits(
    db: Database, candidate: Candidate, capabilities: Sequence[str], *, all_libraries: bool = False
) -> dict[str, list[str]]:
    """Under each library's title, the constraints that give it kernels for these GPUs."""
    limits = {}
    for name, library in db.libraries.libraries.items():
        if capabilities and (all_libraries or candidate.target.gpus >= library.min_gpus):
            fitting = library_range(db, library, candidate.build.cuda or "", capabilities)
            if fitting is not None:
                limits[library.title] = limited_to(db, name, str(fitting) or "<0")
    return limits


def _toolkit(versions: str) -> list[str]:
    return [f'{name}[version="{versions}"]' for name in _TOOLKIT_PACKAGES]


def _family(db: Database, candidate: Candidate, cuda: str) -> list[str]:
    """Their own metadata lets torchvision and libtorch of another release or CUDA variant stand beside torch."""
    tag = "cpu" if cuda == CPU else f"cuda_?{cuda.replace('.', '')}"
    release = db.releases.of(candidate.build.version)
    versions = {name: str(release.companions.get(name, "*")) if release else "*" for name in db.releases.companions()}
    versions["libtorch"] = f"=={candidate.build.version}"
    return [f'{name}[version="{wanted}", build="^.*{tag}.*$"]' for name, wanted in versions.items()]
