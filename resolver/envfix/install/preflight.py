"""What rules an installation out, found before the environment is changed."""

import contextlib
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from envfix.base.errors import BadInput, Unavailable, Unfit
from envfix.base.files import cache_dir
from envfix.base.text import size
from envfix.check.assess import assess
from envfix.check.needs import glibc_lacking
from envfix.host.model import Host
from envfix.install.cache import Locked, archive_of
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, errors_among, ranked
from envfix.lock.model import Lock, needs_of

# Unpacked size over download size. CUDA stacks come to about 2 and CPU stacks to about 5, so this
# is a floor.
_LEAST_EXPANSION = 1.8
_PLENTY_OF_INODES = 500_000  # no environment needs more, so its files are not counted

FEWER_FILES = "remove files that you do not need, or choose another file system with -p"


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


def check_inodes(prefix: Path, incoming: Sequence[Locked]) -> None:
    """Clusters limit the number of files as well as their size. The archives are in the cache."""
    free = free_inodes(prefix)
    if free is None or free > _PLENTY_OF_INODES:
        return
    files = {name for locked in incoming for name in _files_in(archive_of(locked))}
    folders = set(map(os.path.dirname, files))
    bytecode = [name for name in files if name.endswith(".py") and "/tests/" not in name]
    needed = len(files) + len(folders) + len(bytecode) - sum(n.endswith(".pyc") for n in files)
    if free < needed:
        raise Unavailable(
            f"not enough inodes for {prefix}: it needs at least {needed:,} files,"
            f" and its file system has room for {free:,}",
            hint=FEWER_FILES,
        )


def free_inodes(path: Path) -> int | None:
    """None where the file system has no such limit."""
    found = os.statvfs(_existing(path))
    return found.f_favail if found.f_files else None


def _files_in(archive: Path) -> list[str]:
    """None for a source archive, whose files are only known once it is built."""
    import rattler

    with contextlib.suppress(Exception):  # unpacking says what is wrong with an archive
        if archive.suffix == ".whl":
            with zipfile.ZipFile(archive) as wheel:
                return [name for name in wheel.namelist() if not name.endswith("/")]
        paths = rattler.PathsJson.from_package_archive(archive).paths
        return [str(entry.relative_path) for entry in paths]
    return []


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
