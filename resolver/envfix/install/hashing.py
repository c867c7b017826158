"""The hash of a file."""

import hashlib
from pathlib import Path


def hash_of(path: Path | str, kind: str = "sha256") -> bytes:
    digest = hashlib.new(kind, usedforsecurity=False)
    with open(path, "rb") as file:
        while data := file.read(1 << 20):
            digest.update(data)
    return digest.digest()
