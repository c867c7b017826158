"""pyproject.toml: the [project] table, with each requirement taken from its source."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envfix import records, toml
from envfix.errors import BadInput
from envfix.files import read_input
from envfix.stack.model import normalised
from envfix.stack.project import pip_file, requirement
from envfix.stack.project.markers import ALL_PYTHONS, Pythons, narrowed, pythons_for
from envfix.stack.project.model import Local, Pin, Project
from envfix.stack.project.uv_sources import Source, Sources, Workspaces
from envfix.text import join_names

_STRING = re.compile(r""""((?:[^"\\]|\\.)*)"?|'([^']*)'?|#.*""")


@dataclass(frozen=True)
class _Table:
    name: str = ""
    requires_python: str | None = None
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dynamic: tuple[str, ...] = ()


def read(path: Path, project: Project, extras: Sequence[str], platform: str = "linux-64") -> None:
    """Adds to `project` the file's Python version, its dependencies and those of `extras`."""
    file = _File(path, project, platform, Workspaces())
    if file.table is None:
        raise BadInput(
            f"{path}: it has no [project] table; for Poetry, give what `poetry export` writes"
        )
    if "dependencies" in file.table.dynamic:
        raise BadInput(
            f"{path}: its dependencies are dynamic",
            hint="give the file that they are read from with -f",
        )
    if file.table.requires_python:
        versions = file.table.requires_python.replace(" ", "")
        project.conda.append(Pin(f"python {versions}", file.where(file.table.requires_python)))
    file.sources.add_indexes(project)
    for entry, pythons in file.entries(extras, ALL_PYTHONS).items():
        for found in file.from_sources(entry, pythons):
            requirement.add(found, project)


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
        if not pythons or not os.path.isfile(path):
            continue
        file = _File(path, project, platform, workspaces)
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
    def __init__(self, path: Path, project: Project, platform: str, workspaces: Workspaces) -> None:
        self._path, self._project, self._platform = path, project, platform
        text = _without_prompts(read_input(path, "pyproject.toml"))
        document, self.table = _parse(text, path)
        self.sources = Sources(document, path, workspaces)
        self.optional: dict[str, tuple[str, ...]] = {}
        if self.table:
            for name, entries in self.table.optional_dependencies.items():
                self.optional[normalised(name)] = entries
        self._lines = _lines_of_strings(text)
        self._chosen: dict[str, Pythons] = {}  # extras, with the Pythons that they are wanted for

    def where(self, string: str) -> str:
        return f"{self._path}, line {self._lines.get(string, 1)}"

    def entries(self, extras: Sequence[str], pythons: Pythons) -> dict[str, Pythons]:
        """Those that name other packages. One that names the project stands for its extras."""
        if self.table is None:
            return {}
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

    def _from_source(self, entry: str, source: Source | None, pythons: Pythons) -> Pin | Local:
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


def _check_installable(path: Path, source: Source, subject: str) -> None:
    if source.package is False:
        raise BadInput(
            f"{subject} has `package = false`, which envfix cannot follow",
            hint=f"remove the dependency, and add -f {path / 'pyproject.toml'}",
        )
    if not any(map(os.path.isfile, (path, path / "pyproject.toml", path / "setup.py"))):
        raise BadInput(f"{subject} is {path}, which is neither a file nor a Python project")


def _without_prompts(text: str) -> str:
    """Pasted prompts are blanked, so that the other lines keep their numbers."""
    lines = text.splitlines()
    for index, line in enumerate(lines):
        if pip_file.PROMPT.fullmatch(line):
            lines[index] = ""
    return "\n".join(lines)


def _parse(text: str, path: Path) -> tuple[dict[str, Any], _Table | None]:
    """The whole document, and its [project] table."""
    try:
        document = toml.loads(text)
        if not isinstance(document.get("project"), dict):
            return document, None
        keys = {key.lower().replace("-", "_"): value for key, value in document["project"].items()}
        return document, records.load(_Table, keys, ignore_unknown=True)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: {error}") from None


def _lines_of_strings(text: str) -> dict[str, int]:
    """The line in which each string first stands. The TOML parser keeps no positions."""
    lines: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        for basic, literal in _STRING.findall(line):
            lines.setdefault(literal or basic.replace('\\"', '"'), number)
    return lines


def _name_and_extras(entry: str) -> re.Match[str]:
    parts = re.match(r"\s*(?P<name>[\w.-]*)\s*(?:\[(?P<extras>.*?)\])?", entry)
    assert parts is not None  # every part of the pattern is optional
    return parts


def _names(extras: str) -> list[str]:
    return [normalised(name.strip()) for name in extras.split(",") if name.strip()]
