"""What rules an installation out, found before anything is downloaded or changed."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from envfix.advice.assess import assess
from envfix.advice.database import Database
from envfix.advice.finding import Finding, errors_among, ranked
from envfix.advice.needs import glibc_lacking
from envfix.errors import BadInput, Unavailable, Unfit
from envfix.files import cache_dir
from envfix.host.model import Host
from envfix.install.cache import CachedPackage
from envfix.lock.model import Lock
from envfix.lock.needs import needs_of
from envfix.text import size

# Unpacked size over download size. CUDA stacks come to about 2 and CPU stacks to about 5, so this
# is a floor.
_LEAST_EXPANSION = 1.8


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
    if os.path.ismount(prefix) or Path.cwd() == prefix:
        hint = f"choose a folder inside it, such as -p {prefix / 'env'}"
        raise BadInput(
            f"{prefix} is a mount point or the current folder, which cannot be replaced", hint=hint
        )


def check_machine(db: Database, lock: Lock, host: Host) -> list[Finding]:
    """Refuses a lock that cannot be installed here, and returns why it might not run.

    That only warns, because people install on one machine for another.
    """
    assessment = assess(db, lock.stack, [host], gpus=None, environ=None, needs=needs_of(lock))
    _refuse(assessment.unmet_needs)
    return list(ranked([*assessment.misfits, *errors_among(assessment.findings)]))


def check_fetched(db: Database, entries: Sequence[CachedPackage], host: Host, prefix: Path) -> None:
    """With the packages at hand, what others' locks do not state can be checked too."""
    for entry in entries:
        depends = " ".join(
            json.loads((entry.folder / "info/index.json").read_bytes()).get("depends", ())
        )
        for needed in re.findall(r"__glibc >=([0-9.]*[0-9])", depends):
            _refuse(glibc_lacking(db, needed, host, entry.locked.file_name))
    if not _same_filesystem(prefix, cache_dir()):  # no hard links: every file is copied
        _check_space(
            prefix, sum(file.get("size_in_bytes", 0) for entry in entries for file in entry.files())
        )


def check_space(prefix: Path, to_download: int, in_all: int) -> None:
    _check_space(
        cache_dir(),
        int(to_download * _LEAST_EXPANSION),
        "set ENVFIX_CACHE_DIR to a larger file system",
    )
    if not _same_filesystem(prefix, cache_dir()):
        _check_space(prefix, int(in_all * _LEAST_EXPANSION))


def _refuse(findings: Sequence[Finding]) -> None:
    if findings:
        raise Unfit(findings[0].evidence[0], hint="lock again on this machine")


def _check_space(
    path: Path, needed: int, hint: str = "choose a larger file system with -p"
) -> None:
    free = shutil.disk_usage(_existing(path)).free
    if free < needed:
        message = (
            f"not enough disk space for {path}:"
            f" it needs at least {size(needed)}, and {size(free)} is free"
        )
        raise Unavailable(message, hint=f"free some space, or {hint}")


def _same_filesystem(first: Path, second: Path) -> bool:
    return _existing(first).stat().st_dev == _existing(second).stat().st_dev


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
