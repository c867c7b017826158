"""One installed package, of conda's or of pip's, as its record describes it."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from envfix.environment.distributions import Distribution, FileRecord
from envfix.environment.search_path import names_in, text_of
from envfix.packages.accelerator import CPU, ROCM, XPU, as_text
from envfix.packages.names import TORCH, name_in
from envfix.packages.stack import PYPI, Package, channel_name

# A plain libfoo.so is a shared library, and no module.
_MODULE_FILE = re.compile(r"(\w+)\.(?:py|(?:cpython-[\w-]+|abi3)\.so)|(?!lib)(\w+)\.so")
_IN_SITE_PACKAGES = re.compile(r"(?:local/)?lib/python[^/]+/(?:site|dist)-packages/(.+)")
_METADATA_FOLDER = re.compile(r"[^/]+\.(dist|egg)-info(?=/|$)")


@dataclass(eq=False)
class InstalledPackage:
    """All paths are relative to the prefix. A record is parsed only as far as it is asked about."""

    prefix: Path
    package: Package
    record: str  # the file that lists the others
    distributions: tuple[Distribution, ...] = ()  # a conda package may have several, or none
    conda_json: bytes = field(default=b"", repr=False)  # the record of a conda package
    site: str = ""  # the folder of a package of pip's
    installed_at: int = field(default=0, init=False)  # the date of its record, in nanoseconds

    def __post_init__(self) -> None:
        with contextlib.suppress(OSError):
            self.installed_at = os.stat(self.prefix / self.record).st_mtime_ns

    @classmethod
    def of_conda(cls, prefix: Path, record: Path) -> "InstalledPackage":
        name, version, build = record.stem.rsplit("-", 2)
        text = record.read_bytes()
        address = re.search(rb'"url": *"([^"]*)"', text)
        channel = channel_name(address[1].decode(errors="replace")) if address else None
        package = Package(name, version, build, channel)
        return cls(prefix, package, f"conda-meta/{record.name}", conda_json=text)

    @classmethod
    def of_pip(cls, prefix: Path, site: str, distribution: Distribution) -> "InstalledPackage":
        record = f"{site}/{distribution.record.relative_to(distribution.place.folder)}"
        return cls(prefix, as_package(distribution), record, (distribution,), site=site)

    def __str__(self) -> str:
        return str(self.package)

    @property
    def name(self) -> str:
        return self.package.name

    @property
    def version(self) -> str:
        return self.package.version

    @property
    def is_conda(self) -> bool:
        return self.package.origin != PYPI

    @property
    def address(self) -> str | None:
        """From which pip installed it, if not from an index."""
        return None if self.is_conda else self.distributions[0].address

    @property
    def source(self) -> Path | None:
        """The folder or file on this machine from which pip installed it."""
        return None if self.is_conda else self.distributions[0].source

    @property
    def installer(self) -> str:
        """The tool that installed a package of pip's."""
        return "" if self.is_conda else self.distributions[0].installer

    @property
    def digests(self) -> frozenset[str]:
        """Of a conda package's archive. A damaged record has none, so it is installed again."""
        return frozenset(filter(None, map(self._conda.get, ("sha256", "md5"))))

    @property
    def download_bytes(self) -> int:
        return self._conda.get("size") or 0

    @cached_property
    def depends(self) -> tuple[str, ...]:
        """The names of the conda packages that a conda package needs."""
        return tuple(map(name_in, self._conda_list("depends")))

    @cached_property
    def paths(self) -> list[str]:
        """The files that its record lists. This is much quicker to read than `files`."""
        if self.is_conda:
            return self._conda_list("files")
        paths = (f"{self.site}/{path}" for path in self.distributions[0].files)
        return [os.path.normpath(path) if "./" in path else path for path in paths]

    @cached_property
    def files(self) -> dict[str, FileRecord]:
        """Its files inside the prefix, and its record."""
        if self.is_conda:
            files = dict.fromkeys([self.record, *self.paths], FileRecord())
            # For a noarch package, conda's entries start at site-packages, and its list does not.
            names = {
                "site-packages/" + name.partition("/site-packages/")[2]: name for name in files
            }
            names.update((name, name) for name in files)
            for entry in self._conda_entries:
                if entry["_path"] in names:
                    files[names[entry["_path"]]] = _conda_file(entry)
        else:
            distribution = self.distributions[0]
            folder = f"{self.site}/{distribution.metadata.name}"
            metadata = [f"{folder}/{name}" for name in names_in(distribution.metadata)]
            files = dict.fromkeys(
                [folder] if distribution.metadata.is_file() else metadata, FileRecord()
            )
            for path, (listed, record) in zip(self.paths, distribution.files.items(), strict=True):
                if not listed.startswith("/"):
                    files[path] = record
        return {name: record for name, record in files.items() if stays_inside(name)}

    @cached_property
    def lost_paths(self) -> frozenset[str]:
        """Where another package's file stands in the place of its own."""
        entries = self._conda_entries
        return frozenset(each["original_path"] for each in entries if "original_path" in each)

    @cached_property
    def metadata_folders(self) -> set[str]:
        """The names of the .dist-info and .egg-info that its record lists."""
        in_site = _in_site_packages(path for path in self.paths if "-info" in path)
        return {found[0] for found in map(_METADATA_FOLDER.match, in_site) if found}

    @cached_property
    def modules(self) -> dict[str, bool]:
        """Its dotted names that can be imported, each with whether it is a package."""
        paths = (
            path for path in _in_site_packages(self.paths) if not path.startswith("__editable__")
        )
        modules = dict(filter(None, map(module_of, paths)))
        if not self.is_conda and all(name.startswith("_") for name in modules):
            modules |= dict.fromkeys(_unlisted_modules(self.distributions[0]), True)
        return modules

    @property
    def libraries(self) -> list[Path]:
        """Its .so files in site-packages."""
        paths = (path for path in self.paths if path.endswith(".so"))
        return [self.prefix / path for path in paths if _IN_SITE_PACKAGES.match(path)]

    @property
    def is_empty(self) -> bool:
        """Whether it has no files but metadata, and stands for what it depends on."""
        return all(".dist-info/" in path or ".egg-info" in path for path in self.paths)

    @cached_property
    def _conda(self) -> dict[str, Any]:
        with contextlib.suppress(ValueError, TypeError):
            return dict(json.loads(self.conda_json))
        return {}

    @property
    def _conda_entries(self) -> list[dict[str, Any]]:
        return list((self._conda.get("paths_data") or {}).get("paths", ()))

    def _conda_list(self, key: str) -> list[str]:
        """Parses this list alone. The whole record may run to megabytes."""
        start = re.search(rb'"%s": *\[' % key.encode(), self.conda_json)
        if start is None:
            return []
        # It ends at the first bracket, unless one of its items has one.
        for end in (self.conda_json.find(b"]", start.end()) + 1, len(self.conda_json)):
            text = self.conda_json[start.end() - 1 : end].decode(errors="replace")
            with contextlib.suppress(ValueError):
                return list(json.JSONDecoder().raw_decode(text)[0])
        return []


def stays_inside(path: str) -> bool:
    return not path.startswith("/") and "../" not in path


def _conda_file(entry: dict[str, Any]) -> FileRecord:
    if entry.get("path_type") == "softlink":
        return FileRecord(is_link=True)
    digest = entry.get("sha256_in_prefix")
    if digest is None and "prefix_placeholder" not in entry:
        digest = entry.get("sha256")
    return FileRecord(digest, entry.get("size_in_bytes"))


def _in_site_packages(paths: Iterable[str]) -> Iterator[str]:
    return (found[1] for found in map(_IN_SITE_PACKAGES.match, paths) if found)


def module_of(path: str) -> tuple[str, bool] | None:
    """The dotted name of a file below site-packages, and whether it makes a package."""
    *folders, file = path.split("/")
    found = _MODULE_FILE.fullmatch(file)
    if not found:
        return None
    stem = found[1] or found[2]
    parts = folders if stem == "__init__" else [*folders, stem]
    if not parts or not all(map(str.isidentifier, parts)):
        return None
    return ".".join(parts), stem == "__init__"


def _unlisted_modules(distribution: Distribution) -> Iterator[str]:
    """Of an editable project, whose files are elsewhere, or of a package that lists none."""
    site = distribution.place.folder
    stated = text_of(distribution.metadata / "top_level.txt").replace("/", ".").split()
    if distribution.address or not distribution.files:
        yield from (name for name in stated if all(map(str.isidentifier, name.split("."))))
    places = []
    for name in distribution.files:
        if name.endswith(".pth") and not stated:
            lines = text_of(site / name).splitlines()
            places += [Path(line) for line in lines if line.startswith("/")]
    for place in places:
        names = (path.parent.name for path in sorted(place.glob("*/__init__.py")))
        yield from filter(str.isidentifier, names)
    own = distribution.name.replace("-", "_")
    for place in (site, *places):
        if (place / f"{own}.py").is_file() or (place / own / "__init__.py").is_file():
            yield own


def as_package(distribution: Distribution) -> Package:
    package = Package(distribution.name, distribution.version, origin=PYPI)
    if package.name == TORCH:
        return with_build_facts(package, distribution.place.folder / "torch")
    return package


def with_build_facts(torch: Package, folder: Path) -> Package:
    """A wheel's version need not name its accelerator. The module that its build wrote does."""
    version_module = text_of(folder / "version.py")
    stated = dict(re.findall(r"^(cuda|hip|xpu)\b.*= *(.+)", version_module, re.MULTILINE))
    for name, accelerator in (("hip", ROCM), ("xpu", XPU)):
        if re.search("[0-9]", stated.get(name, "")):
            return replace(torch, other_gpus=accelerator.name)
    if "cuda" not in stated:
        return torch
    number = re.search(r"[0-9]+\.[0-9]+", stated["cuda"])
    return replace(torch, cuda=number[0] if number else as_text(CPU))
