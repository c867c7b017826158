"""uv.lock: a graph of packages for all platforms, walked from the project for one of them."""

import os
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qs

from envfix.base.errors import BadInput
from envfix.project import locked, markers, requirement
from envfix.project.markers import ALL_PYTHONS, Pythons
from envfix.project.model import Extras, Project, ReadOptions
from envfix.project.table_entry import TableEntry
from envfix.project.toml_file import TomlFile
from envfix.project.uv_sources import UvSources, Workspaces


@dataclass(frozen=True)
class _Edge:
    """Its version and source are there only if the lock has several packages of the name."""

    name: str
    version: str = ""
    source: dict[str, str] = field(default_factory=dict)
    extra: tuple[str, ...] = ()
    marker: str = ""


@dataclass(frozen=True)
class _Declared:
    name: str
    index: str = ""


@dataclass(frozen=True)
class _Metadata:
    requires_dist: tuple[_Declared, ...] = ()


@dataclass(frozen=True, eq=False)
class _Package:
    name: str
    source: dict[str, str]
    version: str = ""
    dependencies: tuple[_Edge, ...] = ()
    optional_dependencies: dict[str, tuple[_Edge, ...]] = field(default_factory=dict)
    dev_dependencies: dict[str, tuple[_Edge, ...]] = field(default_factory=dict)  # the groups

    @property
    def folder(self) -> str | None:
        """Of a member of the workspace, or another project on this machine."""
        return self.source.get("editable") or self.source.get("virtual")


@dataclass(frozen=True)
class _Lock:
    version: int
    requires_python: str = ""
    package: tuple[dict[str, Any], ...] = ()


def read(toml: TomlFile, project: Project, extras: Extras, options: ReadOptions) -> None:
    lock = toml.record(_Lock, toml.document, "not a lock of uv")
    if lock.version != 1:
        raise BadInput(
            f"{toml.path} has format {lock.version}, which envfix does not know",
            hint="give the project's pyproject.toml, or what `uv export` writes",
        )
    packages = [toml.record(_Package, entry, "[[package]]") for entry in lock.package]
    # Indexes are taken as the project declares them, since a lock also names its author's mirror.
    beside = toml.path.with_name("pyproject.toml")
    if os.path.isfile(beside):
        UvSources(TomlFile.read(beside).document, beside, Workspaces()).add_indexes(project)
    own_indexes = {
        (declared.name, declared.index.rstrip("/"))
        for entry in lock.package
        for declared in toml.record(_Metadata, entry.get("metadata", {}), "metadata").requires_dist
    }
    walk = _Walk(toml, packages, extras, options.platform)
    found = []
    for package, pythons in walk.pythons.items():
        if "virtual" in package.source:
            continue
        entry = replace(_entry(package), extras=tuple(sorted(walk.direct.get(package, ()))))
        registry = package.source.get("registry", "").rstrip("/")
        index = None
        if "://" in registry and (package.name, registry) in own_indexes:
            index = requirement.index_at(registry)
        found.append(
            locked.LockedRequirement(package.name, entry, pythons, index, package in walk.direct)
        )
    locked.add(found, lock.requires_python, toml, project, options)


class _Walk:
    def __init__(
        self, toml: TomlFile, packages: list[_Package], extras: Extras, platform: str
    ) -> None:
        self.pythons: dict[_Package, Pythons] = {}  # for which each package is needed
        self.direct: dict[_Package, set[str]] = {}  # with the extras that are asked of each
        self._where, self._platform = str(toml.path), platform
        self._by_name: dict[str, list[_Package]] = {}
        for package in packages:
            self._by_name.setdefault(package.name, []).append(package)
        # A workspace need not be a project itself.
        roots = [package for package in packages if package.folder == "."]
        self._roots = roots or [package for package in packages if package.folder]
        self._choices: list[str] = []
        self._waiting: deque[tuple[_Package, _Edge, Pythons]] = deque()
        self._followed: dict[tuple[_Package, str], Pythons] = {}
        for root in self._roots:
            self._start_at(root, extras)
        while self._waiting:
            self._follow(*self._waiting.popleft())

    def _start_at(self, root: _Package, extras: Extras) -> None:
        edges = list(root.dependencies)
        kinds = {"extra": root.optional_dependencies, "group": root.dev_dependencies}
        for kind, lists in kinds.items():
            for name in extras.among(lists):  # uv writes them normalised
                edges += lists.get(name, ())
                # How markers name an extra that conflicts with another.
                self._choices.append(f"{kind}-{len(root.name)}-{root.name}-{name}")
        self._waiting.extend((root, edge, ALL_PYTHONS) for edge in edges)

    def _follow(self, parent: _Package, edge: _Edge, pythons: Pythons) -> None:
        pythons &= markers.pythons_choosing(edge.marker, self._choices, self._platform, self._where)
        if not pythons:
            return
        package = self._target(edge)
        if package not in self._roots:
            self.pythons[package] = self.pythons.get(package, frozenset()) | pythons
        # A virtual project is never installed, so nothing else would bring what it needs.
        if parent in self._roots or "virtual" in parent.source:
            self.direct.setdefault(package, set()).update(edge.extra)
        for extra in ("", *edge.extra):
            before = self._followed.get((package, extra), frozenset())
            if pythons - before:
                self._followed[package, extra] = before | pythons
                edges = package.optional_dependencies.get(extra, ())
                if not extra:
                    edges = package.dependencies
                self._waiting.extend((package, further, pythons) for further in edges)

    def _target(self, edge: _Edge) -> _Package:
        for package in self._by_name.get(edge.name, ()):
            if edge.version in ("", package.version) and edge.source in ({}, package.source):
                return package
        raise BadInput(f"{self._where} needs {edge.name}, but does not list it", hint="run uv lock")


def _entry(package: _Package) -> TableEntry:
    source = package.source
    if "git" in source:  # ADDRESS?branch=NAME&subdirectory=FOLDER#COMMIT
        address, _, commit = source["git"].partition("#")
        address, _, query = address.partition("?")
        subdirectory = parse_qs(query).get("subdirectory", [""])[0]
        return TableEntry(git=address, rev=commit, subdirectory=subdirectory)
    if "url" in source:
        return TableEntry(url=source["url"], subdirectory=source.get("subdirectory", ""))
    if path := package.folder or source.get("directory") or source.get("path"):
        return TableEntry(path=path, editable="editable" in source)
    return locked.version_entry(package.version)
