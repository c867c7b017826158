"""The folders of the cache, which a group may share."""

import contextlib
import os
import shutil
import stat
import time
from pathlib import Path

from envfix.base.errors import Unavailable
from envfix.base.files import cache_dir

_LONGEST_JOB = 30 * 24 * 3600  # seconds


def shared(name: str) -> Path:
    """A folder that all who may use the cache may use. Nothing in it is trusted unchecked."""
    return _made(cache_dir() / name, _root_mode())


def private(name: str) -> Path:
    """A folder for this user alone, for what must be trusted as it is found."""
    shared("users")
    own = _made(private_root(), 0o700)
    if own.stat().st_uid != os.geteuid():
        raise Unavailable(f"{own} belongs to another user", hint=_HINT)
    return _made(own / name, 0o700)


def private_root() -> Path:
    """Where the private folders are, whether or not any has been made."""
    return cache_dir() / "users" / str(os.geteuid())


def short_lived(name: str) -> Path:
    """A private folder for what running jobs tell each other. It drops what no job can need."""
    folder = private(name)
    for entry in folder.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - entry.stat().st_mtime < _LONGEST_JOB:
                continue
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
    return folder


def share(file: Path) -> None:
    """Lets all who may read the cache read this file, whatever the umask."""
    file.chmod(0o600 | _root_mode() & 0o044)


_HINT = "set ENVFIX_CACHE_DIR to a folder that you can write to"


def _root_mode() -> int:
    return stat.S_IMODE(_made(cache_dir(), None).stat().st_mode)


def _made(folder: Path, mode: int | None) -> Path:
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            if mode is not None:
                folder.chmod(mode)
    except OSError as error:
        raise unusable(error) from None
    return folder


def unusable(error: OSError) -> Unavailable:
    return Unavailable(f"cannot use the cache {cache_dir()}: {error.strerror}", hint=_HINT)
