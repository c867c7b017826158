"""What the solvers must be told, so that a candidate's companions and libraries fit too."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from envfix.check.candidates import Candidate
from envfix.check.fit import library_range
from envfix.check.target import Target
from envfix.knowledge.database import Database
from envfix.packages.accelerator import Accelerator, Cuda
from envfix.packages.stack import PYPI, Package
from envfix.packages.versions import major_minor, version
from envfix.project.markers import machine_of

NO_VERSION = "<0"

_CUDNN = "cuDNN"  # its title in libraries.toml
_TOOLKIT_PACKAGES = ("cuda-version", "cudatoolkit")


@dataclass(frozen=True)
class Constraints:
    """Limits on packages that may or may not be part of the solution, in each solver's syntax."""

    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()

    def adding(self, *, conda: Iterable[str] = (), pip: Iterable[str] = ()) -> "Constraints":
        return Constraints(
            conda=tuple(dict.fromkeys([*self.conda, *conda])),
            pip=tuple(dict.fromkeys([*self.pip, *pip])),
        )


def excluding(db: Database, packages: Iterable[Package]) -> Constraints:
    constraints = Constraints()
    for package in packages:
        constraints = constraints.adding(conda=limited_to(db, package.name, f"!={package.version}"))
        if package.origin == PYPI:
            constraints = constraints.adding(pip=[f"{package.name}!={package.version}"])
    return constraints


def torch_spec(packages: Sequence[Package]) -> str:
    """Exactly these builds, which are of one version."""
    builds = "|".join(sorted({re.escape(package.build or "") for package in packages}))
    return f'{packages[0].name}[version="=={packages[0].version}", build="^({builds})$"]'


def limited_to(db: Database, name: str, versions: str) -> list[str]:
    return [f'{package}[version="{versions}"]' for package in db.conda_names(name)]


def virtual_packages(target: Target, accelerator: Accelerator) -> dict[str, str]:
    """What conda's solver is told of the machine: each VERSION, or VERSION=BUILD."""
    kernel = ".".join(map(str, version(target.oldest("kernel") or os.uname().release)))
    virtual = {"__unix": "0", "__linux": kernel, "__glibc": target.oldest("glibc") or "0"}
    # The baseline of the CPU's family, so that the lock holds on every node.
    virtual["__archspec"] = f"1={machine_of(target.platform)}"
    if isinstance(accelerator, Cuda):
        # The driver has been judged already, and better than conda could. It need only not object.
        virtual["__cuda"] = f"{accelerator.major}.99"
    return virtual


def constraint_sets(db: Database, candidate: Candidate) -> list[list[str]]:
    """The sets of conda constraints to try in turn: what we would like, then what we must have."""
    if candidate.is_wheel:
        return [limited_to(db, "torch", NO_VERSION)]  # nothing may bring conda's torch as well
    family = _family(db, candidate)
    cuda, archs, target = candidate.build.toolkit, candidate.build.archs, candidate.target
    if cuda is None or archs is None:
        return [family]

    with_kernels = [
        each for each in target.capabilities if db.gpus.coverage(archs, each) == "kernels"
    ]
    wanted, required = list(family), list(family)
    for specs in library_constraints(
        db, candidate, target.capabilities, all_libraries=True
    ).values():
        wanted += specs
    for specs in library_constraints(db, candidate, with_kernels).values():
        required += specs

    major, minor = major_minor(cuda)
    if candidate.needs_ptx:
        # Later libraries may know the GPU, but the driver must be able to compile their PTX.
        natives = (db.drivers.native_cuda(host) or cuda for host in target.hosts if host.gpus)
        later = _toolkit(f">={cuda},<{major + 1},<={min(natives, key=version)}.999")
        # PTX stands in for torch's kernels, but not for cuDNN's. Of a GPU that is newer than the
        # database, nothing is known either way.
        known = [each for each in target.capabilities if db.gpus.architecture(each)]
        required += library_constraints(db, candidate, known).get(_CUDNN, [])
        return [wanted + later, required + later]
    # Left alone, the solver pairs a CUDA 12.0 build with the newest 12.x libraries.
    wanted += _toolkit(f"{cuda}.*")
    minors_are_compatible = str(major) in db.drivers.floors
    required += _toolkit(
        f">={major}.{minor},<{major + 1}" if minors_are_compatible else f"{cuda}.*"
    )
    return [wanted] if wanted == required else [wanted, required]


def library_constraints(
    db: Database, candidate: Candidate, capabilities: Sequence[str], *, all_libraries: bool = False
) -> dict[str, list[str]]:
    """Under each library's title, the conda constraints that give it kernels for these GPUs."""
    constraints = {}
    for name, library in db.libraries.libraries.items():
        if capabilities and (all_libraries or candidate.target.gpus >= library.min_gpus):
            fitting = library_range(db, library, candidate.build.toolkit or "", capabilities)
            if fitting is not None:
                constraints[library.title] = limited_to(db, name, str(fitting) or NO_VERSION)
    return constraints


def _toolkit(versions: str) -> list[str]:
    return [f'{name}[version="{versions}"]' for name in _TOOLKIT_PACKAGES]


def _family(db: Database, candidate: Candidate) -> list[str]:
    """Their own metadata lets companions of another release or accelerator stand beside torch."""
    build = candidate.build
    tag = f"cuda_?{build.toolkit.replace('.', '')}" if build.toolkit else "cpu"
    versions = dict.fromkeys(db.releases.companions(), "*")
    if release := db.releases.of(build.version):
        versions |= {name: str(wanted) for name, wanted in release.companions.items()}
    versions["libtorch"] = f"=={build.version}"
    return [f'{name}[version="{wanted}", build="^.*{tag}.*$"]' for name, wanted in versions.items()]
