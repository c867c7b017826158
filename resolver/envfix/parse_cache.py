"""Keeps values that are slow to work out from one run to the next. The cache may be absent, stale or read-only."""

import contextlib
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from envfix.files import cache_dir

T = TypeVar("T")

_PACKAGE = Path(__file__).parent
_DEFINE_VALUES = ("", "advice", "advice/logs", "host", "lock", "lock/catalog")


def cached(name: str, inputs: object, make: Callable[[], T]) -> T:
    """What `make` gives, which must depend on `inputs` and our own code alone."""
    key = _digest((inputs, _code()))
    path = cache_dir() / "memo" / f"{name}-{_digest((os.geteuid(), str(_PACKAGE), sys.version)).hex()[:12]}"
    with contextlib.suppress(OSError), path.open("rb") as stream:
        status = os.fstat(stream.fileno())
        is_ours = status.st_uid == os.geteuid() and not status.st_mode & 0o022  # a pickle can run code
        checksum, data = stream.read(len(key)), stream.read()
        if is_ours and checksum == hashlib.sha256(key + data).digest():
            return cast(T, pickle.loads(data))
    value = make()
    data = pickle.dumps(value)
    _keep(path, hashlib.sha256(key + data).digest() + data)
    return value


def _digest(value: object) -> bytes:
    return hashlib.sha256(pickle.dumps(value)).digest()


def _code() -> list[tuple[str, int, int]]:
    files = (one for folder in _DEFINE_VALUES for one in os.scandir(_PACKAGE / folder) if one.name.endswith(".py"))
    return sorted((one.path, one.stat().st_size, one.stat().st_ctime_ns) for one in files)


def _keep(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{os.urandom(8).hex()}")  # many nodes may share the folder, and a process number
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
                stream.write(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
