"""What the files of an installed torch show: its GPUs, and whether others can be linked to it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envfix.base.parse_cache import cached
from envfix.environment.elf import linkage_of
from envfix.environment.gpu_code import GpuCode, gpu_code_in
from envfix.environment.search_path import names_in

_OF_TORCH = re.compile(r"lib(torch|c10)(_cpu|_cuda|_python)?\.so")
_IN_TORCHS_NAMESPACES = re.compile(rb"_Z(?:T[VIS])?NK?(?:2at|3c10|5torch|6caffe2)")
_CUDA_LIBRARY = re.compile(r"lib(cu(dnn|blas|dart|fft|sparse|solver|pti)|nccl|nvJitLink|nvrtc)")
_LOADED = re.compile(r"^\s*(\S+) => (/.*) \(0x", re.MULTILINE)
_LDD_TIMEOUT = 60


@dataclass(frozen=True)
class TorchBinary:
    folder: Path  # the package's
    more_libraries: Path  # conda keeps most of them in the prefix's lib

    def libraries(self, pattern: re.Pattern[str] = _OF_TORCH) -> dict[str, Path]:
        own = {name: self.folder / "lib" / name for name in names_in(self.folder / "lib")}
        if "libtorch_cpu.so" not in own:
            beside = {name: self.more_libraries / name for name in names_in(self.more_libraries)}
            own = beside | own
        return {name: path for name, path in own.items() if pattern.fullmatch(name)}

    def gpu_code(self) -> GpuCode:
        """A few kernels are built for more GPUs than the rest, so torch's own list goes first."""
        with_kernels = list(self.libraries(re.compile(r"libtorch_cuda(_cu)?\.so")).values())
        with_list = list(self.libraries(re.compile(r"libtorch_python\.so")).values())

        def read() -> list[list[str]]:
            code = _stated_code(with_list) or gpu_code_in(with_kernels)
            return [sorted(code.kernels), sorted(code.ptx)]

        kernels, ptx = cached("gpu-code", _identities([*with_kernels, *with_list]), read)
        return GpuCode(frozenset(kernels), frozenset(ptx))

    def unmet_links(self, packages: Mapping[str, Sequence[Path]]) -> dict[str, str]:
        """Of these packages' libraries: why a package cannot load its code into this torch."""
        of_torch = self.libraries()
        if not packages or "libtorch_cpu.so" not in of_torch:
            return {}

        def read() -> dict[str, str]:
            offered = frozenset().union(*(linkage_of(each).offered for each in of_torch.values()))
            found = {name: _unmet(own, of_torch, offered) for name, own in packages.items()}
            return {name: reason for name, reason in found.items() if reason}

        files = [*of_torch.values(), *(path for paths in packages.values() for path in paths)]
        return cached("torch-links", _identities(files), read)

    def cuda_libraries_from(self, search_path: str) -> dict[str, Path]:
        """Those that the loader takes from this LD_LIBRARY_PATH, under the names asked for."""
        folders = {Path(entry) for entry in search_path.split(":") if entry}
        if not any(_CUDA_LIBRARY.match(name) for folder in folders for name in names_in(folder)):
            return {}
        import subprocess

        first = self.libraries(re.compile(r"libtorch_(global_deps|cuda)\.so")).values()
        try:
            done = subprocess.run(
                ["ldd", *first],
                env={"PATH": os.defpath, "LD_LIBRARY_PATH": search_path},
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_LDD_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired):
            return {}
        return {
            name: Path(path)
            for name, path in _LOADED.findall(done.stdout)
            if _CUDA_LIBRARY.match(name) and Path(path).parent in folders
        }


def _stated_code(libraries: Iterable[Path]) -> GpuCode:
    """The text that torch.cuda.get_arch_list() splits."""
    for library in libraries:
        lists = re.findall(
            rb"\0(sm_[0-9]+[af]?(?: (?:sm|compute)_[0-9]+[af]?)*)\0", _bytes(library)
        )
        if lists:
            flags = max(lists, key=len).decode()
            return GpuCode(capabilities_in(flags, "sm"), capabilities_in(flags, "compute"))
    return GpuCode()


def capabilities_in(flags: str, kind: str) -> frozenset[str]:
    """sm_86 is 8.6. A suffix, as in sm_90a, marks a second kernel for the same GPU."""
    return frozenset(map(".".join, re.findall(rf"\b{kind}_([0-9]+)([0-9])", flags)))


def _unmet(paths: Sequence[Path], of_torch: Mapping[str, Path], offered: frozenset[bytes]) -> str:
    """Many packages have a library for each variant of torch, and load only the one that fits."""
    linkages = {path: linkage_of(path) for path in paths}
    offered = offered.union(*(each.offered for each in linkages.values()))
    reasons = {}
    for path, linkage in linkages.items():
        needed = [name for name in linkage.libraries if _OF_TORCH.fullmatch(name)]
        absent = [name for name in needed if name not in of_torch]
        absent += sorted(
            symbol.decode(errors="replace")
            for symbol in linkage.wanted - offered
            if _IN_TORCHS_NAMESPACES.match(symbol)
        )
        if needed:
            reasons[path.name] = f"its {path.name} needs {absent[0][:120]}" if absent else ""
    main = [reason for name, reason in reasons.items() if name.startswith("_C.")]
    telling = main or list(reasons.values())
    return telling[0] if telling and all(telling) else ""


def _identities(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    found = ((path, path.stat()) for path in paths if path.exists())
    return [(str(path), each.st_ino, each.st_size, each.st_ctime_ns) for path, each in found]


def _bytes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
