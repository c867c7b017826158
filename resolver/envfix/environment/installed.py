"""The packages of an environment, with their modules and requirements, read from metadata."""

import contextlib
import csv
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path

from packaging.markers import default_environment
from packaging.requirements import InvalidRequirement, Requirement

from envfix.burnin.requirements.modules import module_of
from envfix.knowledge.database import Database
from envfix.knowledge.imports import known
from envfix.packages.stack import normalised

_IN_SITE_PACKAGES = re.compile(r"lib/python[^/]+/site-packages/(.+)")
_METADATA_FOLDER = re.compile(r"[^/]+\.(dist|egg)-info(?=/|$)")


@dataclass(frozen=True, eq=False)
class Distribution:
    """A Python package's metadata, whoever installed it."""

    name: str
    version: str
    requires: tuple[str, ...] = ()
    address: str | None = None  # of the folder, file or repository that it was installed from


@dataclass(frozen=True, eq=False)
class Installed:
    """One package, of conda's or of pip's."""

    name: str
    version: str
    is_conda: bool
    # Its dotted names that can be imported, each with whether it is a package.
    modules: dict[str, bool] = field(repr=False)
    distributions: tuple[Distribution, ...] = ()
    depends: tuple[str, ...] = ()  # the names of conda packages
    is_empty: bool = False  # it has no files but metadata, and stands for what it depends on
    libraries: tuple[Path, ...] = ()  # its .so files in site-packages

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Environment:
    def __init__(self, db: Database, prefix: Path) -> None:
        self._db = db
        sites = sorted({site.resolve() for site in prefix.glob("lib/python[0-9]*/site-packages")})
        folders = {path.name: path for site in sites for path in sorted(site.glob("*.*-info"))}
        # Each conda package takes its own out of `folders`, so that pip's are left.
        conda = [_of_conda(path, folders) for path in sorted(prefix.glob("conda-meta/*-*-*.json"))]
        # pip's come first: on top of conda's, they are what is imported.
        self.packages = [*map(_of_pip, folders.values()), *conda]

    @cached_property
    def _by_name(self) -> dict[str, Installed]:
        found: dict[str, Installed] = {}
        for package in self.packages:
            found.setdefault(package.name, package)
        return found

    @cached_property
    def _by_pypi_name(self) -> dict[str, Installed]:
        found: dict[str, Installed] = {}
        for package in self.packages:
            for distribution in package.distributions:
                found.setdefault(distribution.name, package)
        for package in self.packages:  # a metapackage counts only after the one with the files
            found.setdefault(self.pypi_name(package), package)
        return found

    def named(self, name: str) -> Installed | None:
        """By its name in a lock, or else on PyPI. To conda, a-b and a_b are two packages."""
        return self._by_name.get(name) or self.providing(name)

    def providing(self, name: str) -> Installed | None:
        """The package that meets a requirement of PyPI's."""
        for each in known().alike(normalised(name)):
            if package := self._by_pypi_name.get(each) or self._by_name.get(each):
                return package
        return None

    def pypi_name(self, package: Installed) -> str:
        if package.is_conda and package.name in self._db.names.pypi_names:
            return self._db.names.pypi_names[package.name]
        if len(package.distributions) == 1:
            return package.distributions[0].name
        return normalised(package.name)

    def owner_of(self, module: str) -> Installed | None:
        """The package that has this module, or the nearest one above it."""
        while module:
            for package in self.packages:
                if module in package.modules:
                    return package
            module = module.rpartition(".")[0]
        return None

    def requirements_of(self, package: Installed, extras: Iterable[str] = ()) -> list[Requirement]:
        """Those of its Python metadata that apply to the environment's Python."""
        settings = [self._markers | {"extra": extra} for extra in ("", *extras)]
        found = []
        for line in (line for each in package.distributions for line in each.requires):
            # Old packages have lines and markers that today's rules reject.
            with contextlib.suppress(InvalidRequirement, ValueError, KeyError):
                requirement = Requirement(line)
                if not requirement.marker or any(map(requirement.marker.evaluate, settings)):
                    found.append(requirement)
        return found

    def dependencies_of(self, package: Installed) -> list[Installed]:
        if package.is_conda:
            found = [self.named(name) for name in package.depends]
        else:
            found = [self.providing(each.name) for each in self.requirements_of(package)]
        return [each for each in dict.fromkeys(found) if each and each is not package]

    @cached_property
    def _markers(self) -> dict[str, str]:
        markers = {name: str(value) for name, value in default_environment().items()}
        if python := self._by_name.get("python"):
            markers["python_version"] = ".".join(python.version.split(".")[:2])
            markers["python_full_version"] = markers["implementation_version"] = python.version
        return markers


def _of_conda(path: Path, folders: dict[str, Path]) -> Installed:
    name, version, _ = path.stem.rsplit("-", 2)
    try:
        record = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        record = {}
    files = record.get("files") or ()
    in_site = [found[1] for found in map(_IN_SITE_PACKAGES.match, files) if found]
    metadata = [found[0] for found in map(_METADATA_FOLDER.match, in_site) if found]
    own = [folders.pop(each) for each in sorted(set(metadata)) if each in folders]
    return Installed(
        name,
        version,
        is_conda=True,
        modules=_modules_among(in_site),
        distributions=tuple(map(_distribution, own)),
        depends=tuple(re.split(r"[ <>=!~\[]", spec)[0] for spec in record.get("depends") or ()),
        is_empty=len(files) == len(metadata),
        libraries=tuple(path.parents[1] / name for name in files if _is_python_library(name)),
    )


def _is_python_library(name: str) -> bool:
    return name.endswith(".so") and "/site-packages/" in name


def _of_pip(folder: Path) -> Installed:
    distribution = _distribution(folder)
    files = [row[0] for row in csv.reader(_text(folder / "RECORD").splitlines()) if row]
    modules = _modules_among(name for name in files if not name.startswith("__editable__"))
    if not any(not name.startswith("_") for name in modules):
        modules |= dict.fromkeys(_unlisted_modules(folder, distribution, files), True)
    return Installed(
        distribution.name,
        distribution.version,
        is_conda=False,
        modules=modules,
        distributions=(distribution,),
        libraries=tuple(folder.parent / name for name in files if name.endswith(".so")),
        is_empty=all(map(_METADATA_FOLDER.match, files)),
    )


def _modules_among(files: Iterable[str]) -> dict[str, bool]:
    return dict(filter(None, map(module_of, files)))


def _unlisted_modules(folder: Path, distribution: Distribution, files: list[str]) -> Iterator[str]:
    """Of an editable project, whose files are elsewhere, or of a package that lists none."""
    stated = _text(folder / "top_level.txt").replace("/", ".").split()
    if distribution.address or not files:
        yield from (name for name in stated if all(map(str.isidentifier, name.split("."))))
    places = []
    for name in files:
        if name.endswith(".pth") and not stated:
            lines = _text(folder.parent / name).splitlines()
            places += [Path(line) for line in lines if line.startswith("/")]
    for place in places:
        names = (path.parent.name for path in sorted(place.glob("*/__init__.py")))
        yield from filter(str.isidentifier, names)
    own = distribution.name.replace("-", "_")
    for place in (folder.parent, *places):
        if (place / f"{own}.py").is_file() or (place / own / "__init__.py").is_file():
            yield own


def _distribution(folder: Path) -> Distribution:
    """An egg-info may be a file, which then is the metadata itself."""
    text = _text(folder / "METADATA") or _text(folder / "PKG-INFO") or _text(folder)
    headers = HeaderParser().parsestr(text.partition("\n\n")[0])
    name, version, *_ = (*folder.stem.split("-"), "")
    address = None
    with contextlib.suppress(ValueError, KeyError, TypeError):
        address = str(json.loads(_text(folder / "direct_url.json"))["url"])
    return Distribution(
        normalised(str(headers.get("Name", name)).strip()),
        str(headers.get("Version", version)).strip(),
        tuple(map(str, headers.get_all("Requires-Dist", ()))),
        address,
    )


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""
