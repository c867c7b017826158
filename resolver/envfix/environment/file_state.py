"""Whether a file on disk is still the one that a package's record describes."""

import ast
import base64
import os
import struct
import warnings
from collections.abc import Iterable

from envfix.base.files import file_hash
from envfix.environment.distributions import FileRecord

_BLOCK = 4096  # a full disk or a crash leaves whole blocks
_ELF_HEADER = struct.Struct("<40xQ10xHH2x")  # where the section table is, and its two dimensions


def has_hash(path: str, records: Iterable[FileRecord]) -> bool:
    """Whether the file's content is what one of these records says."""
    digest = file_hash(path)
    as_pip_writes = base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip("=")
    return any(record.hash in (digest, f"sha256={as_pip_writes}") for record in records)


def is_truncated(path: str, size: int, record: FileRecord) -> bool:
    """Whether the file has lost its end.

    To be shorter is not enough: people delete lines from modules, and strip libraries.
    """
    if not record.size or size >= record.size:
        return False
    if size == 0:
        return True
    try:
        if path.endswith(".py"):
            return size % _BLOCK == 0 or not _parses(path)
        return is_library(path) and _lacks_its_sections(path, size)
    except OSError:
        return False


def is_library(path: str) -> bool:
    return path.endswith(".so") or ".so." in os.path.basename(path)


def _parses(path: str) -> bool:
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            ast.parse(file.read())
        except (SyntaxError, ValueError):
            return False
    return True


def _lacks_its_sections(path: str, size: int) -> bool:
    """An ELF file ends with its section table, also once it is stripped."""
    with open(path, "rb") as file:
        header = file.read(_ELF_HEADER.size)
    if not header.startswith(b"\x7fELF"):
        return False
    if len(header) < _ELF_HEADER.size:
        return True
    start, entry_size, entries = _ELF_HEADER.unpack(header)
    return bool(start + entry_size * entries > size)
