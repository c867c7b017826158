"""What a 64-bit shared library needs from others, and what it offers them."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

_MAGIC = b"\x7fELF\x02\x01"
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, and the section with its names
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_TAG = struct.Struct("<qQ")
_DYNAMIC, _DYNAMIC_SYMBOLS = 6, 11
_NEEDED, _RUNPATH, _GLOBAL, _UNDEFINED = 1, 29, 1, 0


@dataclass(frozen=True)
class Linkage:
    libraries: tuple[str, ...] = ()
    wanted: frozenset[bytes] = frozenset()  # symbols without which it does not load
    offered: frozenset[bytes] = frozenset()
    has_runpath: bool = False


def linkage_of(path: Path, *, with_symbols: bool = True) -> Linkage:
    """Empty for a file that is no such library."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return _read(data, with_symbols) if data[: len(_MAGIC)] == _MAGIC else Linkage()
    except (OSError, ValueError, IndexError, OverflowError, struct.error):
        return Linkage()


def _read(data: mmap.mmap, with_symbols: bool) -> Linkage:
    start, size, count = struct.unpack_from("<Q10xHH", data, 0x28)
    sections = [_SECTION.unpack_from(data, start + number * size) for number in range(count)]
    libraries, wanted, offered = [], set(), set()
    has_runpath = False
    for kind, offset, length, link in sections:
        if kind != _DYNAMIC and not (kind == _DYNAMIC_SYMBOLS and with_symbols):
            continue
        table = data[offset : offset + length]
        _, names_offset, names_length, _ = sections[link]
        names = data[names_offset : names_offset + names_length]
        if kind == _DYNAMIC:
            needed = (value for tag, value in _TAG.iter_unpack(table) if tag == _NEEDED)
            libraries = [_name_at(names, each).decode(errors="replace") for each in needed]
            has_runpath = any(tag == _RUNPATH for tag, _ in _TAG.iter_unpack(table))
            continue
        for name, info, section in _SYMBOL.iter_unpack(table):
            if section != _UNDEFINED:
                offered.add(_name_at(names, name))
            elif info >> 4 == _GLOBAL:
                wanted.add(_name_at(names, name))
    return Linkage(tuple(libraries), frozenset(wanted), frozenset(offered), has_runpath)


def _name_at(names: bytes, position: int) -> bytes:
    return names[position : names.index(b"\0", position)]
