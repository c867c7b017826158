"""Reads from a binary which GPUs it has code for, as cuobjdump does."""

import mmap
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

# nvcc embeds a container for each source file: this start, the size of the rest, and the entries.
_CONTAINER = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_ENTRY = struct.Struct(
    "<HHIQ12xI"
)  # kind, version, size of the head, size of the code, architecture
_PTX, _KERNELS = 1, 2


@dataclass(frozen=True)
class GpuCode:
    """Compute capabilities."""

    kernels: frozenset[str] = frozenset()
    ptx: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.kernels or self.ptx)


def gpu_code_in(libraries: Iterable[Path]) -> GpuCode:
    found: set[tuple[int, int]] = set()
    for library in libraries:
        if library.is_file() and library.stat().st_size:
            with (
                library.open("rb") as file,
                mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
            ):
                found.update(_entries(data))

    def of_kind(wanted: int) -> frozenset[str]:
        return frozenset(f"{arch // 10}.{arch % 10}" for kind, arch in found if kind == wanted)

    return GpuCode(of_kind(_KERNELS), of_kind(_PTX))


def _entries(data: mmap.mmap) -> Iterator[tuple[int, int]]:
    start = data.find(_CONTAINER)
    while start >= 0:
        position = start + 16
        end = min(position + int.from_bytes(data[start + 8 : position], "little"), len(data))
        while position + _ENTRY.size <= end:
            kind, _, head, code, architecture = _ENTRY.unpack_from(data, position)
            if head < _ENTRY.size or not 10 <= architecture < 1000:
                break
            yield kind, architecture
            position += head + code
        start = data.find(_CONTAINER, min(position, end))
