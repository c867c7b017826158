"""Whether a source package is compiled against torch, from the text of its build files."""

import contextlib
import io
import itertools
import os
import re
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from envfix.base import toml
from envfix.packages.stack import normalised

NATIVE_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".inl")

_BUILD_FILES = ("setup.py", "pyproject.toml", "CMakeLists.txt", "build.py")
_LARGEST = 1 << 20
_TORCH = re.compile(r"^[^#\n]*(?:torch\.utils.*cpp_extension|find_package\(\s*Torch\b)", re.M)
_CUDA = re.compile(r"^[^#\n]*(?:CUDAExtension|\.cu\b|LANGUAGES[^)]*\bCUDA\b)", re.MULTILINE)
_IMPORTED = re.compile(r"^(?:import|from) (numpy|Cython|pybind11|packaging|psutil)\b", re.MULTILINE)
_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:[^;]*)$")  # not those with a marker
# A path that leads out of the project, up to any wildcard.
_OUTSIDE = re.compile(r"(?<![\w.])(?:\.\./)+\w[\w./+-]*")
_MOST_ELSEWHERE = 20_000  # names looked at in one place, since a link may lead to a data set
_NOT_SOURCE = ("build", "dist", "__pycache__")
_NOT_TOOLS = ("torch", "torchvision", "torchaudio", "oldest-supported-numpy", "ninja")


@dataclass(frozen=True)
class SourceBuild:
    uses_torch: bool = False
    uses_cuda: bool = False
    tools: tuple[str, ...] = ()  # the PyPI names of what it needs beside torch and a compiler


def of_folder(folder: Path) -> SourceBuild:
    return _of_texts(_build_files(folder))


def _build_files(folder: Path) -> dict[str, str]:
    texts = {}
    for name in _BUILD_FILES:
        with contextlib.suppress(OSError), (folder / name).open(errors="replace") as file:
            texts[name] = file.read(_LARGEST)
    return texts


def of_archive(content: bytes) -> SourceBuild:
    def is_wanted(path: str) -> bool:
        parts = PurePosixPath(path).parts
        return len(parts) == 2 and parts[1] in _BUILD_FILES

    files = {}
    with contextlib.suppress(tarfile.TarError, zipfile.BadZipFile, EOFError, OSError):
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as zipped:
                for name in filter(is_wanted, zipped.namelist()):
                    files[name] = zipped.open(name).read(_LARGEST)
        else:
            with tarfile.open(fileobj=io.BytesIO(content)) as archive:
                for member in archive:
                    if member.isfile() and is_wanted(member.name):
                        files[member.name] = (archive.extractfile(member) or io.BytesIO()).read(
                            _LARGEST
                        )
    return _of_texts(
        {Path(name).name: data.decode(errors="replace") for name, data in files.items()}
    )


def _of_texts(texts: Mapping[str, str]) -> SourceBuild:
    code = "\n".join(text for name, text in texts.items() if name != "pyproject.toml")
    if not _TORCH.search(code):
        return SourceBuild()
    names = _IMPORTED.findall(code)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        requires = toml.loads(texts["pyproject.toml"])["build-system"]["requires"]
        names += [found[1] for found in map(_NAME.match, requires) if found]
    tools = {normalised(name) for name in names}.difference(_NOT_TOOLS)
    return SourceBuild(True, bool(_CUDA.search(code)), tuple(sorted(tools)))


def source_files(folder: Path) -> Iterator[Path]:
    """A project's files, without what builds make and without environments.

    With them come the C, C++ and CUDA sources that it reaches through a link, or that its build
    files name outside it.
    """
    elsewhere = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _holds_source(Path(parent, name)))
        elsewhere += [Path(parent, name) for name in folders if Path(parent, name).is_symlink()]
        paths = (Path(parent, name) for name in sorted(names) if ".lock" not in name)
        yield from filter(Path.is_file, paths)
    for text in _build_files(folder).values():
        elsewhere += [folder / name for name in _OUTSIDE.findall(text)]
    seen = {folder.resolve()}
    for place in dict.fromkeys(elsewhere):
        for path in itertools.islice(_paths_at(place, seen), _MOST_ELSEWHERE):
            if path.name.endswith(NATIVE_SOURCES) and os.path.isfile(path):
                yield path


def _paths_at(place: Path, seen: set[Path]) -> Iterator[Path]:
    """The place and all below it, through links. Each folder is entered once."""
    yield place
    if os.path.isdir(place) and place.resolve() not in seen and _holds_source(place):
        seen.add(place.resolve())
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(place)):
                yield from _paths_at(place / name, seen)


def _holds_source(folder: Path) -> bool:
    is_environment = os.path.exists(folder / "conda-meta") or os.path.exists(folder / "pyvenv.cfg")
    is_made = folder.name in _NOT_SOURCE or folder.name.endswith(".egg-info")
    return not (is_environment or is_made or folder.name.startswith("."))
