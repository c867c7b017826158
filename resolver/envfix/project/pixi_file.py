"""pixi.toml, and the same tables below [tool.pixi] in a pyproject.toml."""

import re
from dataclasses import dataclass, replace
from typing import Any

from envfix.base.errors import BadInput
from envfix.network.sites import Indexes
from envfix.packages.stack import normalised
from envfix.project import markers, requirement
from envfix.project.model import Extras, Pin, Project
from envfix.project.table_entry import TableEntry
from envfix.project.toml_file import TomlFile

Keys = tuple[str, ...]

_CONDA_TABLES = ("build-dependencies", "host-dependencies", "dependencies")


@dataclass(frozen=True)
class _Channel:
    channel: str
    priority: int = 0


@dataclass(frozen=True)
class _Feature:
    channels: tuple[str | _Channel, ...] = ()
    platforms: tuple[Any, ...] = ()


@dataclass(frozen=True)
class _Environment:
    features: tuple[str, ...] = ()
    no_default_feature: bool = False


@dataclass(frozen=True)
class _CondaEntry:
    version: str = "*"
    build: str = ""
    channel: str = ""
    path: str = ""
    git: str = ""
    url: str = ""


@dataclass(frozen=True)
class _PypiEntry(TableEntry):
    index: str = ""
    env_markers: str = ""


@dataclass(frozen=True)
class _PypiOptions:
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[dict[str, str], ...] = ()
    index_strategy: str = "first-index"


def read(toml: TomlFile, project: Project, extras: Extras, platform: str) -> None:
    """Of a pixi.toml."""
    reader = PixiReader(toml, (), project, platform)
    reader.add(reader.choose(extras))


class PixiReader:
    """`root` holds the keys below which pixi's tables stand."""

    def __init__(self, toml: TomlFile, root: Keys, project: Project, platform: str) -> None:
        self._toml, self._root, self._project, self._platform = toml, root, project, platform
        self._has_default_feature = True

    def choose(self, extras: Extras) -> list[str]:
        """The features of the default environment, and those that --extra names.

        An environment that --extra names takes the default one's place.
        """
        environments = {
            normalised(name): entry
            for name, entry in self._toml.table(*self._root, "environments").items()
        }
        named = extras.among(environments)
        features = extras.among(self._toml.table(*self._root, "feature"))
        for name in named or ["default"]:
            entry = environments.get(name, [])
            if isinstance(entry, list):
                entry = {"features": entry}
            environment = self._toml.record(_Environment, entry, f"the environment {name}")
            features += map(normalised, environment.features)
            if environment.no_default_feature:
                self._has_default_feature = False
        return list(dict.fromkeys(features))

    def add(self, features: list[str]) -> None:
        tables = [
            (*self._root, "feature", name)
            for name in self._toml.table(*self._root, "feature")
            if normalised(name) in features
        ]
        # A feature's channels go before the workspace's, whose table used to be named [project].
        for keys in (*tables, (*self._root, "workspace"), (*self._root, "project")):
            self._add_channels(keys)
        if self._has_default_feature:
            tables.insert(0, self._root)
        for keys in tables:
            for name, (table, entry) in self._entries(keys, _CONDA_TABLES).items():
                self._add_conda(name, entry, self._toml.where(table, name))
            for name, (table, entry) in self._entries(keys, ("pypi-dependencies",)).items():
                self._add_pypi(name, entry, self._toml.where(table, name))
            self._add_indexes(keys)
            if "cuda" in self._toml.table(*keys, "system-requirements"):
                where = self._toml.where((*keys, "system-requirements"), "cuda")
                self._project.notices.append(f"{where}: the target's driver decides the CUDA")
        self._add_indexes((*self._root, "workspace"))

    def _entries(self, feature: Keys, kinds: Keys) -> dict[str, tuple[Keys, Any]]:
        """Each package's entry, with its table. That of the most specific target wins."""
        entries = {}
        targets = [(), *(("target", name) for name in ("unix", "linux", self._platform))]
        for target in targets:
            for kind in kinds:
                table = (*feature, *target, kind)
                for name, entry in self._toml.table(*table).items():
                    if isinstance(entry, str):
                        entry = {"version": entry}
                    entries[name] = table, entry
        return entries

    def _add_channels(self, keys: Keys) -> None:
        feature = self._toml.record(_Feature, self._toml.table(*keys), ".".join(keys))
        if feature.platforms and self._platform not in str(feature.platforms):
            where = self._toml.where(keys, "platforms")
            self._project.notices.append(f"{where}: {self._platform} is not among the platforms")
        channels = [_Channel(each) if isinstance(each, str) else each for each in feature.channels]
        for channel in sorted(channels, key=lambda each: -each.priority):
            if channel.channel not in self._project.channels:
                self._project.channels.append(channel.channel)

    def _add_conda(self, name: str, data: object, where: str) -> None:
        entry = self._toml.record(_CondaEntry, data, name)
        if entry.path or entry.git or entry.url:
            self._project.notices.append(f"{where}: {name} is left out: it is from no channel")
            return
        versions = "".join(entry.version.split())
        text = f"{name} {versions}".removesuffix(" *")
        if entry.build and re.fullmatch(r"(==)?[\w.*]+", versions):
            text = f"{name}={versions.lstrip('=')}={entry.build}"  # as conda exports it
        elif entry.build:
            self._project.notices.append(f"{where}: the build string of {name} is dropped")
        if entry.channel:
            text = f"{entry.channel}::{text}"
        requirement.check_length(text, where)
        if not text.isprintable():
            raise BadInput(f"{where}: {text[:80]!r} is not a package spec")
        self._project.conda.append(Pin(text, where))

    def _add_pypi(self, name: str, data: object, where: str) -> None:
        entry = self._toml.record(_PypiEntry, data, name)
        if not markers.pythons_for(entry.env_markers, self._platform, where):
            return
        if entry.version.strip() == "*":
            entry = replace(entry, version="")
        elif entry.version[:1].isdigit():
            entry = replace(entry, version=f"=={entry.version}")
        folder = self._toml.path.parent
        found = entry.as_requirement(name, entry.env_markers, folder, where, self._project)
        if isinstance(found, Pin) and entry.index:
            found = replace(found, index=requirement.index_at(entry.index), has_source=True)
        requirement.add(found, self._project)

    def _add_indexes(self, keys: Keys) -> None:
        table = self._toml.table(*keys, "pypi-options")
        options = self._toml.record(_PypiOptions, table, "pypi-options")
        links = [link["url"] for link in options.find_links if "url" in link]
        links += [
            str(requirement.absolute(link["path"], self._toml.path.parent, self._project))
            for link in options.find_links
            if "path" in link
        ]
        added = Indexes(options.index_url, options.extra_index_urls, tuple(links))
        self._project.indexes = self._project.indexes.then(added)
        if options.extra_index_urls and options.index_strategy == "first-index":
            self._project.first_index_wins = True
