"""What an installed torch says of itself, held against the database."""

import json
import os
import subprocess
from pathlib import Path

from envfix.base.errors import Unfit
from envfix.environment.activation import activated
from envfix.environment.prefix import python_of
from envfix.environment.torch_binary import capabilities_in
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.hardware import ArchList
from envfix.packages.accelerator import CPU, Cuda
from envfix.packages.versions import major_minor

_IMPORT_TIMEOUT = 600
# The public get_arch_list() is empty where there is no GPU.
_QUESTION = (
    "import json, torch; cuda = torch.version.cuda;"
    " print(json.dumps([cuda, cuda and torch._C._cuda_getArchFlags()]))"
)


def confirmed_archs(prefix: Path, build: TorchBuild) -> ArchList | None:
    """The binary's architecture list, if that and its CUDA are what the database expects."""
    cuda, flags = _ask(prefix)
    stated = Cuda(".".join(map(str, major_minor(cuda)))) if cuda else CPU
    if stated != build.accelerator:
        raise Unfit(f"{build} says that it was built for {stated if cuda else 'the CPU'}")
    if not cuda:
        return None
    kernels, ptx = (capabilities_in(flags or "", kind) for kind in ("sm", "compute"))
    expected = build.archs if build.verified else None
    if expected is None or (frozenset(expected.kernels), frozenset(expected.ptx)) != (kernels, ptx):
        raise Unfit(
            f"the database does not have the true architecture list of {build}",
            details=[f"binary: {flags}", f"database: {expected or 'none'}"],
            hint="correct compat/builds-conda-forge.toml,"
            " or install a newer database with `envfix db update`",
        )
    return expected


def _ask(prefix: Path) -> tuple[str | None, str | None]:
    command, environ = (
        [str(python_of(prefix)), "-I", "-c", _QUESTION],
        activated(prefix, os.environ),
    )
    try:
        done = subprocess.run(
            command,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_IMPORT_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise Unfit(f"torch did not import within {_IMPORT_TIMEOUT} s") from None
    if done.returncode:
        raise Unfit("torch does not import", details=done.stderr.splitlines()[-3:])
    cuda, flags = json.loads(done.stdout.splitlines()[-1])
    return cuda, flags
