"""Keeps plain data that is slow to work out, such as parsed TOML, from one run to the next.

The cache may be absent, stale or read-only. It holds JSON, so nothing in it can run.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from envfix.base.files import cache_dir

T = TypeVar("T")


def cached(
    name: str,
    inputs: object,
    make: Callable[[], T],
    may_keep: Callable[[str], bool] | None = None,
    is_current: Callable[[T], bool] | None = None,
) -> T:
    """What `make` returns, which must depend on `inputs` alone.

    Only plain data is kept, and only if `may_keep` agrees to its JSON. If `make` finds further
    inputs as it goes, it notes them in its result, and `is_current` tells whether they still hold.
    """
    key = hashlib.sha256(ascii(inputs).encode()).digest()
    path = cache_dir() / "memo" / f"{name}-{os.geteuid()}"
    if kept := _read(path, key):
        value = cast(T, json.loads(kept))
        if is_current is None or is_current(value):
            return value
    value = make()
    with contextlib.suppress(TypeError, ValueError):  # it is not plain data
        text = json.dumps(value).encode()
        if may_keep and not may_keep(text.decode()):
            with contextlib.suppress(OSError):
                path.unlink()  # an earlier release kept whatever it was
        elif json.loads(text) == value:
            _write(path, _checksum(key, text) + b"\n" + text)
    return value


def _checksum(key: bytes, text: bytes) -> bytes:
    """It changes with the inputs, and with any damage to the text."""
    return hashlib.sha256(key + text).hexdigest().encode()


def _read(path: Path, key: bytes) -> bytes | None:
    with contextlib.suppress(OSError), path.open("rb") as stream:
        # In a cache that a group shares, nobody else may decide what our database says.
        status = os.fstat(stream.fileno())
        is_ours = status.st_uid == os.geteuid() and not status.st_mode & 0o022
        checksum, _, text = stream.read().partition(b"\n")
        if is_ours and checksum == _checksum(key, text):
            return text
    return None


def _write(path: Path, data: bytes) -> None:
    # Many nodes may share the folder, so a process number would not make the name unique.
    draft = path.with_name(f".{os.urandom(8).hex()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch(0o600)
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
