"""What a pass depends on outside the environment's own files."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envfix import __version__
from envfix.burnin.plan import BurninOptions
from envfix.burnin.requirements.exercises import exercised_modules
from envfix.environment import activation
from envfix.environment.search_path import PathOrigin, names_in
from envfix.environment.survey import Survey, survey
from envfix.host.limits import read_limits
from envfix.host.model import Host

# How the names of the variables start that change what is loaded, or how it runs.
_VARIABLES = (
    *("PYTHON", "LD_", "TORCH", "PYTORCH_", "NCCL_", "GLOO_", "CUDA_", "CUDNN_", "CUBLAS_"),
    *("NVIDIA_", "OMP_", "KMP_", "MKL_", "TMPDIR"),
)
_PATH_LISTS = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
_SYSTEM_LIBRARIES = "/etc/ld.so.cache"  # written again whenever one is installed


@dataclass(frozen=True)
class Conditions:
    key: str  # a pass holds while this is the same. It is a hash, as variables may hold secrets
    # Modules whose files can be edited unseen: editable projects', PYTHONPATH's, the user site's.
    outside_modules: frozenset[str]


def conditions_of(
    prefix: Path, host: Host, options: BurninOptions, environ: Mapping[str, str], edition: str
) -> Conditions:
    """They are the same whether or not the environment is active. `edition` is the database's."""
    environ = activation.activated(prefix, environ)
    seen = survey(prefix, environ)
    limits = replace(read_limits(environ)[0], shm_free_bytes=None, tmpdir_free_bytes=None)
    variables = {name: text for name, text in environ.items() if name.startswith(_VARIABLES)}
    for name in variables.keys() & _PATH_LISTS:  # a second activation repeats their entries
        variables[name] = ":".join(dict.fromkeys(variables[name].split(":")))
    parts = [
        (__version__, edition, str(prefix), options.gpus, options.ranks),
        exercised_modules(),
        (host.hostname, host.kernel, host.glibc, host.driver, limits),
        [(gpu.label, gpu.uuid) for gpu in host.usable_gpus],
        sorted(variables.items()),
        list(_outside_files(prefix, variables)),
        sorted(_outside_metadata(seen)),
    ]
    key = hashlib.sha256(ascii(parts).encode()).hexdigest()
    return Conditions(key, frozenset(_outside_modules(seen)))


def _outside_files(prefix: Path, variables: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    """When each library, folder of libraries, or archive of modules last changed."""
    libraries = f"{variables.get('LD_LIBRARY_PATH', '')}:{variables.get('LD_PRELOAD', '')}"
    archives = filter(os.path.isfile, variables.get("PYTHONPATH", "").split(":"))
    for path in (_SYSTEM_LIBRARIES, *libraries.split(":"), *archives):
        if os.path.isabs(path) and not Path(path).is_relative_to(prefix):
            with contextlib.suppress(OSError):
                yield path, os.stat(path).st_ctime_ns


def _outside_metadata(seen: Survey) -> Iterator[str]:
    """A package can take effect without being imported, through a plug-in or a .pth file."""
    for place in seen.places:
        if place.source in (PathOrigin.PYTHONPATH, PathOrigin.USER_SITE):
            yield from (name for name in names_in(place.folder) if name.endswith(("-info", ".pth")))


def _outside_modules(seen: Survey) -> Iterator[str]:
    for place in seen.places:
        if not place.folder.is_relative_to(seen.prefix / "lib"):
            yield from (name.partition(".")[0] for name in names_in(place.folder))
    for package in seen.environment.packages:
        if package.source and package.source.is_dir():
            yield from (module.partition(".")[0] for module in package.modules)
