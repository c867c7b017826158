"""The folders of the cache, which a group may share."""

import contextlib
import os
import stat
from pathlib import Path

from envfix.errors import Unavailable
from envfix.files import cache_dir


def shared(name: str) -> Path:
    """A folder that all who may use the cache may use. Nothing in it is trusted unchecked."""
    return _made(cache_dir() / name, _root_mode())


def private(name: str) -> Path:
    """A folder for this user alone, for what must be trusted as it is found."""
    own = _made(shared("users") / str(os.geteuid()), 0o700)
    if own.stat().st_uid != os.geteuid():
        raise Unavailable(f"{own} belongs to another user", hint=_HINT)
    return _made(own / name, 0o700)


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
