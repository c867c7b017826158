"""What rules an installation out, found before the environment is changed."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from envfix.base.errors import BadInput, Unavailable, Unfit
from envfix.base.files import cache_dir
from envfix.base.text import size
from envfix.check.assess import assess
from envfix.check.needs import glibc_lacking
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, errors_among, ranked
from envfix.lock.model import Lock, needs_of

# Unpacked size over download size. CUDA stacks come to about 2 and CPU stacks to about 5, so this
# is a floor.
_LEAST_EXPANSION = 1.8


def resolved_prefix(prefix: Path) -> Path:
    """Its real path, once it is known to be a place for an environment."""
    real = Path(os.path.realpath(prefix))
    if any(path.is_symlink() for path in (real, *real.parents)):
        raise BadInput(
            f"{prefix} leads into a loop of symbolic links", hint="choose another with -p"
        )
    check_prefix(real)
    return real


def check_prefix(prefix: Path) -> None:
    if not prefix.exists():
        return
    if prefix.is_dir() and (prefix / "conda-meta").is_dir():
        if (prefix / "condabin").is_dir() and (prefix / "pkgs").is_dir():
            raise BadInput(
                f"{prefix} is a conda installation's base environment",
                hint="choose a new folder with -p",
            )
    elif not prefix.is_dir() or any(prefix.iterdir()):
        raise BadInput(
            f"{prefix} exists and is not a conda environment",
            hint="choose a new or empty folder with -p",
        )


def check_python_may_go(prefix: Path) -> None:
    if Path(sys.base_prefix).resolve() == prefix:
        raise BadInput(
            f"envfix itself runs on the Python in {prefix}, which this would replace",
            hint="install envfix outside that environment, or choose another folder with -p",
        )


def check_machine(db: Database, lock: Lock, host: Host) -> list[Finding]:
    """Refuses a lock that cannot be installed here, and returns why it might not run.

    That only warns, because people install on one machine for another.
    """
    assessment = assess(db, lock.stack, [host], gpus=None, environ=None, needs=needs_of(lock))
    _refuse(assessment.unmet_needs)
    return list(ranked([*assessment.misfits, *errors_among(assessment.findings)]))


def check_glibc(db: Database, host: Host, file_name: str, depends: Sequence[str]) -> None:
    """With a package at hand, what others' locks do not state can be checked too."""
    for needed in re.findall(r"__glibc >=([0-9.]*[0-9])", " ".join(depends)):
        _refuse(glibc_lacking(db, needed, host, file_name))


def check_space(prefix: Path, to_download: int, to_unpack: int) -> None:
    """Both sizes are those of archives."""
    unpacked = int(to_unpack * _LEAST_EXPANSION)
    move_cache = "set ENVFIX_CACHE_DIR to a larger file system"
    move_prefix = "choose a larger file system with -p"
    if _existing(prefix).stat().st_dev == _existing(cache_dir()).stat().st_dev:
        _check_space(prefix, to_download + unpacked, f"{move_prefix}, and {move_cache}")
    else:
        _check_space(cache_dir(), to_download, move_cache)
        _check_space(prefix, unpacked, move_prefix)


def _refuse(findings: Sequence[Finding]) -> None:
    if findings:
        hint = "lock again on this machine, with --forget target"
        raise Unfit(findings[0].evidence[0], hint=hint)


def _check_space(path: Path, needed: int, hint: str) -> None:
    free = shutil.disk_usage(_existing(path)).free
    if free < needed:
        message = (
            f"not enough disk space for {path}:"
            f" it needs at least {size(needed)}, and {size(free)} is free"
        )
        raise Unavailable(message, hint=f"free some space, or {hint}")


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))
