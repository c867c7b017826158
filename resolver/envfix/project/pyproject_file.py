"""pyproject.toml and setup.py: a project's requirements, each taken from its source."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.base.text import join_names, redact
from envfix.packages.stack import normalised
from envfix.project import build_backend, pixi_file, poetry_file, requirement
from envfix.project.build_backend import BuildSystem, Metadata
from envfix.project.markers import ALL_PYTHONS, Pythons, narrowed, pythons_for
from envfix.project.model import Extras, Local, Pin, Project, ReadOptions
from envfix.project.toml_file import TomlFile, lines_of_strings
from envfix.project.uv_sources import UvSource, UvSources, Workspaces

_NOT_FOLLOWED = {
    "override-dependencies": "every package's own requirements count",
    "exclude-newer": "--as-of DATE does the like",
}


@dataclass(frozen=True)
class _Table:
    name: str = ""
    requires_python: str | None = None
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dynamic: tuple[str, ...] = ()


@dataclass(frozen=True)
class _UvTable:
    constraint_dependencies: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Include:
    include_group: str


def read(path: Path, project: Project, extras: Extras, options: ReadOptions) -> None:
    """Adds to `project` the file's Python version, its dependencies and those of `extras`."""
    toml = TomlFile(path, options.edited[path]) if path in options.edited else TomlFile.read(path)
    platform = options.platform
    file = _File(toml, project, platform, Workspaces())
    poetry = poetry_file.PoetryReader(toml, project, platform)
    pixi = pixi_file.PixiReader(toml, ("tool", "pixi"), project, platform)
    is_poetrys = poetry_file.lists_dependencies(toml) and not file.table.dependencies
    if "project" in toml.document:
        wants_dynamic_extras = extras.asked and "optional-dependencies" in file.table.dynamic
        is_dynamic = "dependencies" in file.table.dynamic or wants_dynamic_extras
    else:
        is_dynamic = leaves_it_to_setup(toml)
    if is_dynamic and not is_poetrys:
        file.ask_backend(path, options)

    first_conda, first_pypi = len(project.conda), len(project.pypi)
    features = pixi.choose(extras)
    file.add(extras, features)
    file.add_uv_settings()
    if is_poetrys:
        poetry.add_main(extras)
    else:
        poetry.add_sources_to(first_pypi, extras)
    poetry.add_groups(extras)
    poetry.add_python()
    poetry.add_indexes()
    pixi.add(features)
    # As in pixi, a package that is listed for conda too comes from conda.
    of_conda = {requirement.name_of(pin.text) for pin in project.conda[first_conda:]}
    project.pypi[first_pypi:] = [
        pin for pin in project.pypi[first_pypi:] if requirement.name_of(pin.text) not in of_conda
    ]


def read_setup(path: Path, project: Project, extras: Extras, options: ReadOptions) -> None:
    """The same for setup.py or setup.cfg. A pyproject.toml beside them has a say too."""
    read_input(path, "project file")  # for its errors
    beside = path.with_name("pyproject.toml")
    toml = TomlFile.read(beside) if os.path.isfile(beside) else TomlFile(beside, "")
    file = _File(toml, project, options.platform, Workspaces())
    if path.suffix.lower() == ".py" or _has_setup(path.parent):
        file.ask_backend(path, options)
    file.add(extras)


def leaves_it_to_setup(toml: TomlFile) -> bool:
    """Whether it has no list of its own, and a setup.py or setup.cfg stands beside it."""
    has_list = (
        toml.table("project") or toml.table("tool", "pixi") or poetry_file.lists_dependencies(toml)
    )
    return not has_list and _has_setup(toml.path.parent)


def _has_setup(folder: Path) -> bool:
    """Most setup.cfg files hold only the settings of linters."""
    if os.path.isfile(folder / "setup.py"):
        return True
    settings = folder / "setup.cfg"
    return os.path.isfile(settings) and "[options" in read_input(settings, "project file")


def add_sources_of_locals(project: Project, platform: str) -> None:
    """Adds what local projects take from a folder, or from an index of their own.

    uv follows these sources by itself, but a lock installs only the folders that it lists, and
    conda's package of the same name must not take their place.
    """
    workspaces = Workspaces()
    seen = set(project.local)
    for local in project.local:  # grows as local projects name further ones
        path = local.path / "pyproject.toml"
        pythons = pythons_for(local.marker, platform, local.where)
        if not pythons or local.is_own or not os.path.isfile(path):
            continue
        file = _File(TomlFile.read(path), project, platform, workspaces)
        extras = [extra for extra in _names(local.extras.strip("[]")) if extra in file.optional]
        for entry, wanted in file.entries(extras, pythons).items():
            if not file.sources.covers(_name_and_extras(entry)["name"]):
                continue
            for found in file.from_sources(entry, wanted, uv_reads_it=True):
                if isinstance(found, Pin) and found.index:
                    project.pypi.append(found)
                elif isinstance(found, Local) and found not in seen:
                    seen.add(found)
                    project.local.append(found)


class _File:
    def __init__(
        self, toml: TomlFile, project: Project, platform: str, workspaces: Workspaces
    ) -> None:
        self._toml, self._path, self._project, self._platform = toml, toml.path, project, platform
        self.table = toml.record(_Table, toml.table("project"), "[project]")
        self.sources = UvSources(toml.document, toml.path, workspaces)
        self.optional = {
            normalised(name): entries for name, entries in self.table.optional_dependencies.items()
        }
        self._lines = lines_of_strings(toml.text)
        self._chosen: dict[str, Pythons] = {}  # extras, with the Pythons that they are wanted for

    def where(self, string: str) -> str:
        if string in self._lines:
            return f"{self._path}, line {self._lines[string]}"
        return str(self._path)

    def ask_backend(self, path: Path, options: ReadOptions) -> None:
        """Puts what the build back end says of `path` in the place of the [project] table."""
        system = self._toml.record(BuildSystem, self._toml.table("build-system"), "[build-system]")
        metadata = build_backend.metadata_of(path, system, options)
        self._path, self._lines = path, lines_of_strings(read_input(path, "project file"))
        dependencies, self.optional = _by_extra(metadata, self._platform, str(path))
        self.table = _Table(metadata.name, metadata.requires_python, dependencies)
        if metadata.stand_ins:
            self._project.notices.append(
                f"{path} was read with stand-ins for what setup.py imports:"
                f" {join_names(metadata.stand_ins, 8)}"
            )
        for command in metadata.installs:
            self._project.notices.append(
                f"{path} was read without running its `{redact(command)[:120]}`"
            )
        if metadata.links:
            self._project.notices.append(f"{path}: dependency_links are ignored, as pip does")

    def add(self, extras: Extras, features: Sequence[str] = ()) -> None:
        """Adds all that the file asks for. To pixi, extras and groups are `features` too."""
        if versions := self.table.requires_python:
            self._project.conda.append(requirement.python_pin(versions, self.where(versions)))
        self.sources.add_indexes(self._project)
        offered = [*self.optional, *map(normalised, self._toml.table("dependency-groups"))]
        chosen = [*extras.among(offered), *(name for name in features if name in offered)]
        if chosen:
            self._add_groups()
        for entry, pythons in self.entries(chosen, ALL_PYTHONS).items():
            for found in self.from_sources(entry, pythons):
                requirement.add(found, self._project)

    def add_uv_settings(self) -> None:
        table = self._toml.table("tool", "uv")
        known = {key: table[key] for key in ("constraint-dependencies",) if key in table}
        for text in self._toml.record(_UvTable, known, "[tool.uv]").constraint_dependencies:
            requirement.pep508(text, self.where(text))  # for its error
            self._project.constraints.append(Pin(text, self.where(text)))
        for key, way in _NOT_FOLLOWED.items():
            if key in table:
                self._project.notices.append(f"{self._toml.path}: uv's {key} is ignored; {way}")

    def _add_groups(self) -> None:
        """A dependency group (PEP 735) is chosen like an extra, and so is one that it includes."""
        for name, items in self._toml.table("dependency-groups").items():
            if not isinstance(items, list):
                raise BadInput(f"{self._toml.path}: the group {name}: expected a list")
            entries = list(self.optional.get(normalised(name), ()))
            for item in items:
                if not isinstance(item, str):
                    included = self._toml.record(_Include, item, f"the group {name}").include_group
                    item = f"{self.table.name or 'self'}[{included}]"
                entries.append(item)
            self.optional[normalised(name)] = tuple(entries)

    def entries(self, extras: Sequence[str], pythons: Pythons) -> dict[str, Pythons]:
        """Those that name other packages. One that names the project stands for its extras."""
        own_name = self.table.name or "self"
        asked = [*self.table.dependencies, *(f"{own_name}[{extra}]" for extra in extras)]
        waiting = deque((entry, pythons) for entry in asked)
        found: dict[str, Pythons] = {}
        while waiting:
            entry, wanted = waiting.popleft()
            parts = _name_and_extras(entry)
            if normalised(parts["name"]) != normalised(own_name):
                found[entry] = found.get(entry, frozenset()) | wanted
                continue
            wanted &= pythons_for(
                entry.partition(";")[2].strip(), self._platform, self.where(entry)
            )
            for extra in _names(parts["extras"] or ""):
                if extra not in self.optional:
                    hint = f"it has {join_names(self.optional) or 'none'}"
                    raise BadInput(f"{self._path} has no extra {extra}", hint=hint)
                before = self._chosen.get(extra, frozenset())
                if wanted - before:
                    self._chosen[extra] = before | wanted
                    waiting.extend((further, wanted) for further in self.optional[extra])
        return found

    def from_sources(
        self, entry: str, wanted: Pythons, *, uv_reads_it: bool = False
    ) -> Iterator[Pin | Local]:
        """The entry, once for each source that serves some of these Pythons."""
        name, where = _name_and_extras(entry)["name"], self.where(entry)
        for source, served in self.sources.of(name, self._chosen, self._platform, where):
            if uv_reads_it and source and source.package is False:
                continue  # uv finds its dependencies, and the folder itself is not installed
            pythons = wanted & served
            if source is None and pythons == ALL_PYTHONS:
                yield requirement.parse(entry, self._path.parent, where, self._project)
            elif pythons:
                yield self._from_source(entry, source, pythons)

    def _from_source(self, entry: str, source: UvSource | None, pythons: Pythons) -> Pin | Local:
        where, project = self.where(entry), self._project
        parsed = requirement.pep508(entry, where)
        marker = narrowed(str(parsed.marker or ""), pythons)
        parsed.marker = None
        suffix = f" ; {marker}" if marker else ""
        if source is None:
            return requirement.parse(f"{parsed}{suffix}", self._path.parent, where, project)
        if source.index:
            parsed.url = None
            index = self.sources.index_of(parsed.name, source, where, project)
            return Pin(f"{parsed}{suffix}", where, index=index, has_source=True)
        parts = _name_and_extras(entry)
        if source.address:
            text = f"{parts[0].strip()} @ {source.address}{suffix}"
            found = requirement.parse(text, self._path.parent, where, project)
            if isinstance(found, Pin):
                return replace(found, has_source=True)
            return found
        path = self.sources.path_of(parsed.name, source, where, project)
        if pythons_for(marker, self._platform, where):
            _check_installable(path, source, f"{where}: the source of {parsed.name}")
        editable = source.editable
        if editable is None:
            editable = bool(source.workspace)
        extras = f"[{parts['extras']}]" if parts["extras"] else ""
        return Local(path, editable, extras=extras, marker=marker, where=where)


def _check_installable(path: Path, source: UvSource, subject: str) -> None:
    if source.package is False:
        raise BadInput(
            f"{subject} has `package = false`, which envfix cannot follow",
            hint=f"remove the dependency, and add -f {path / 'pyproject.toml'}",
        )
    if not any(map(os.path.isfile, (path, path / "pyproject.toml", path / "setup.py"))):
        raise BadInput(f"{subject} is {path}, which is neither a file nor a Python project")


def _by_extra(
    metadata: Metadata, platform: str, where: str
) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
    """The requirements that always hold, and those of each extra."""
    lists: dict[str, list[str]] = {"": []}
    for key, entries in metadata.extras.items():
        name, _, marker = key.partition(":")  # setuptools' older way to write a marker
        pythons = pythons_for(marker, platform, where)
        listed = lists.setdefault(normalised(name), [])
        if pythons == ALL_PYTHONS:
            listed += entries
        elif pythons:
            listed += [_for_pythons(entry, pythons, where) for entry in entries]
    for entry in metadata.dependencies:
        if not re.search(r";.*\bextra\b", entry):
            lists[""].append(entry)
            continue
        parsed = requirement.pep508(entry, where)  # a wheel's metadata names the extra in a marker
        marker, parsed.marker = str(parsed.marker or ""), None
        for name, listed in lists.items():
            if pythons := pythons_for(marker, platform, where, [name]):
                listed.append(_for_pythons(str(parsed), pythons, where))
    return tuple(lists.pop("")), {name: tuple(listed) for name, listed in lists.items()}


def _for_pythons(entry: str, pythons: Pythons, where: str) -> str:
    parsed = requirement.pep508(entry, where)
    marker, parsed.marker = narrowed(str(parsed.marker or ""), pythons), None
    return requirement.with_marker(str(parsed), marker)


def _name_and_extras(entry: str) -> re.Match[str]:
    parts = re.match(r"\s*(?P<name>[\w.-]*)\s*(?:\[(?P<extras>.*?)\])?", entry)
    assert parts is not None  # every part of the pattern is optional
    return parts


def _names(extras: str) -> list[str]:
    return [normalised(name.strip()) for name in extras.split(",") if name.strip()]
