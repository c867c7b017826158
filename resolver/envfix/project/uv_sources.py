"""What uv keeps in a pyproject.toml about where packages come from: sources, indexes, members."""

import glob
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envfix.base import records, toml
from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.network.sites import Indexes
from envfix.packages.stack import normalised
from envfix.project import requirement
from envfix.project.markers import ALL_PYTHONS, Pythons, pythons_for
from envfix.project.model import NamedIndex, Project


@dataclass(frozen=True)
class UvSource:
    """An entry of [tool.uv.sources]. A key that is not listed here is refused."""

    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    url: str | None = None
    subdirectory: str | None = None
    path: str | None = None
    editable: bool | None = None
    package: bool | None = None
    workspace: bool | None = None
    index: str | None = None
    marker: str = ""
    extra: str | None = None
    group: str | None = None

    @property
    def address(self) -> str | None:
        address = self.url
        if self.git:
            address = f"git+{self.git.removeprefix('git+')}"
            if reference := self.rev or self.tag or self.branch:
                address += f"@{reference}"
        if address and self.subdirectory:
            separator = "&" if "#" in address else "#"
            address += f"{separator}subdirectory={self.subdirectory}"
        return address


@dataclass(frozen=True)
class _Workspace:
    members: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Settings:
    """[tool.uv] of one file."""

    path: Path
    sources: dict[str, Any] = field(default_factory=dict)  # under normalised names, unchecked
    indexes: tuple[NamedIndex, ...] = ()
    workspace: _Workspace | None = None


class Workspaces:
    """Finds the members of workspaces, once for each."""

    def __init__(self) -> None:
        self._roots: dict[Path, _Settings] = {}
        self._members: dict[Path, dict[str, Path]] = {}

    def root_of(self, own: _Settings) -> _Settings:
        """As in uv, only the nearest pyproject.toml above a project can claim it as a member."""
        if own.workspace:
            return own
        folder = _folder(own.path)
        for above in folder.parents:
            path = above / "pyproject.toml"
            if os.path.isfile(path):
                if path not in self._roots:
                    self._roots[path] = _settings(_document(path), path)
                if folder in self.members(self._roots[path]).values():
                    return self._roots[path]
                break
        return own

    def members(self, root: _Settings) -> dict[str, Path]:
        """Their folders, under their names."""
        if root.workspace is None:
            return {}
        folder = _folder(root.path)
        if folder not in self._members:
            included = _matching(root.workspace.members, root.path)
            excluded = _matching(root.workspace.exclude, root.path)
            members = {}
            for member in sorted({folder} | (included - excluded)):
                path = member / "pyproject.toml"
                if os.path.isfile(path) and (
                    name := _table(_document(path), "project").get("name")
                ):
                    members[normalised(str(name))] = member
            self._members[folder] = members
        return self._members[folder]


class UvSources:
    """Those of one project. A member of a workspace has its root's too, below its own."""

    def __init__(self, document: dict[str, Any], path: Path, workspaces: Workspaces) -> None:
        self._own = _settings(document, path)
        self._root = workspaces.root_of(self._own)
        self._members = workspaces.members(self._root)
        self._files = [self._own]
        if self._root is not self._own:
            self._files.append(self._root)

    def covers(self, name: str) -> bool:
        return normalised(name) in self._members or self._file_for(name) is not None

    def of(
        self, name: str, extras: Collection[str], platform: str, where: str
    ) -> list[tuple[UvSource | None, Pythons]]:
        """Each source with the Pythons that it serves. None stands for the usual indexes."""
        settings = self._file_for(name)
        if settings is None:
            if normalised(name) in self._members:
                hint = f"add {name} = {{ workspace = true }} to [tool.uv.sources]"
                raise BadInput(f"{where}: the workspace member {name} has no source", hint=hint)
            return [(None, ALL_PYTHONS)]
        chosen: list[tuple[UvSource | None, Pythons]] = []
        left = ALL_PYTHONS
        for source in _sources(settings, name):
            only_for = source.extra or source.group
            if only_for and normalised(only_for) not in extras:
                continue
            pythons = pythons_for(source.marker, platform, where, extras)
            if pythons - left:
                hint = "give them markers that exclude each other, or choose fewer extras"
                raise BadInput(f"{where}: two sources of {name} apply at once", hint=hint)
            chosen.append((source, pythons))
            left -= pythons
        return [*chosen, (None, left)]

    def path_of(self, name: str, source: UvSource, where: str, project: Project) -> Path:
        settings = self._file_for(name)
        assert settings is not None
        folder = _folder(settings.path)
        if source.path is not None:
            return requirement.absolute(source.path.removeprefix("file://"), folder, project)
        if normalised(name) not in self._members:
            raise BadInput(
                f"{where}: the source of {name} is the workspace, which has no such member",
                hint="see `members` in [tool.uv.workspace]",
            )
        member = os.path.relpath(self._members[normalised(name)], folder)
        return requirement.absolute(member, folder, project)

    def index_of(self, name: str, source: UvSource, where: str, project: Project) -> NamedIndex:
        for settings in self._files:
            for index in settings.indexes:
                if index.name == source.index:
                    return _located(index, settings.path, project)
        raise BadInput(
            f"{where}: the source of {name} is the index {source.index}, which is not defined",
            hint="define it in a [[tool.uv.index]] table",
        )

    def add_indexes(self, project: Project) -> None:
        """Adds those that serve all packages."""
        indexes = [
            _located(index, settings.path, project)
            for settings in self._files
            for index in settings.indexes
            if not index.explicit
        ]
        if not indexes:
            return
        simple = [index for index in indexes if index.format != "flat"]
        defaults = [_with_name(index) for index in simple if index.default]
        added = Indexes(
            default=next(iter(defaults), None),
            extra=tuple(_with_name(index) for index in simple if not index.default),
            find_links=tuple(index.url for index in indexes if index.format == "flat"),
        )
        project.indexes = project.indexes.then(added)
        project.first_index_wins = True

    def _file_for(self, name: str) -> _Settings | None:
        return next((each for each in self._files if normalised(name) in each.sources), None)


def _settings(document: dict[str, Any], path: Path) -> _Settings:
    table = _table(_table(document, "tool"), "uv")
    sources, indexes = table.get("sources", {}), table.get("index", [])
    try:
        if not isinstance(sources, dict):
            raise ValueError("sources: expected a table")
        if not isinstance(indexes, list):
            raise ValueError("index: expected tables, each headed [[tool.uv.index]]")
        by_name = {normalised(name): entry for name, entry in sources.items()}
        if len(by_name) < len(sources):
            raise ValueError("sources: a package is listed twice, in different spellings")
        workspace = None
        if "workspace" in table:
            workspace = records.load(_Workspace, table["workspace"], ignore_unknown=True)
        named = tuple(records.load(NamedIndex, index, ignore_unknown=True) for index in indexes)
    except ValueError as error:
        raise BadInput(f"{path}: [tool.uv]: {error}") from None
    return _Settings(path, by_name, named, workspace)


def _sources(settings: _Settings, name: str) -> list[UvSource]:
    entries = settings.sources[normalised(name)]
    if not isinstance(entries, list):
        entries = [entries]
    try:
        sources = [records.load(UvSource, entry) for entry in entries]
        for source in sources:
            kinds = (source.git, source.url, source.path, source.workspace, source.index)
            if sum(map(bool, kinds)) != 1:
                raise ValueError("expected one of git, url, path, index and workspace = true")
            if source.address and "://" not in source.address:
                raise ValueError("expected an address that starts with its scheme")
    except ValueError as error:
        raise BadInput(f"{settings.path}: cannot follow the source of {name}: {error}") from None
    return sources


def _located(index: NamedIndex, path: Path, project: Project) -> NamedIndex:
    if "://" in index.url:
        return index
    return replace(index, url=str(requirement.absolute(index.url, path.parent, project)))


def _with_name(index: NamedIndex) -> str:
    """uv finds a server's credentials under the name of its index."""
    if index.name and "://" in index.url:
        return f"{index.name}={index.url}"
    return index.url


def _matching(patterns: tuple[str, ...], path: Path) -> set[Path]:
    folder = _folder(path)
    return {
        Path(os.path.abspath(folder / found))
        for pattern in set(patterns)
        for found in glob.glob(pattern, root_dir=folder, recursive=True)
    }


def _folder(path: Path) -> Path:
    return Path(os.path.abspath(path.parent))


def _document(path: Path) -> dict[str, Any]:
    try:
        return toml.loads(read_input(path, "pyproject.toml"))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: {error}") from None


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}
