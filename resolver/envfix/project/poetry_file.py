"""The [tool.poetry] table of a pyproject.toml."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from envfix.base.errors import BadInput
from envfix.network.sites import Indexes
from envfix.packages.stack import normalised
from envfix.project import markers, requirement
from envfix.project.model import Extras, NamedIndex, Pin, Project
from envfix.project.table_entry import TableEntry
from envfix.project.toml_file import TomlFile

_POETRY = ("tool", "poetry")
_MAIN = (*_POETRY, "dependencies")
_TERM = re.compile(r"(\^|~=|~|===|==|=|!=|<=|>=|<|>)?\s*v?([\w.*+!-]+)[\s,]*")


@dataclass(frozen=True)
class _Dependency(TableEntry):
    python: str = ""
    platform: str = ""
    markers: str = ""
    optional: bool = False
    develop: bool = False
    source: str = ""


@dataclass(frozen=True)
class _Source:
    name: str
    url: str = ""  # only the public index has none
    priority: Literal["default", "primary", "secondary", "supplemental", "explicit"] = "primary"
    secondary: bool = False


@dataclass(frozen=True)
class _Group:
    include_groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Settings:
    source: tuple[_Source, ...] = ()
    extras: dict[str, tuple[str, ...]] | None = None


def lists_dependencies(toml: TomlFile) -> bool:
    return bool(toml.table(*_MAIN))


class PoetryReader:
    def __init__(self, toml: TomlFile, project: Project, platform: str) -> None:
        self._toml, self._project, self._platform = toml, project, platform
        self._settings = toml.record(_Settings, toml.table(*_POETRY), "[tool.poetry]")

    def add_main(self, extras: Extras) -> None:
        """Adds the dependencies, and the optional ones that the chosen extras name."""
        listed = {normalised(name): names for name, names in (self._settings.extras or {}).items()}
        chosen = [name for extra in extras.among(listed) for name in listed[extra]]
        wanted = set(map(requirement.name_of, chosen))
        for name, dependency, where in self._dependencies(_MAIN):
            if not dependency.optional or normalised(name) in wanted:
                self._add(name, dependency, where, extras)

    def add_sources_to(self, first: int, extras: Extras) -> None:
        """Beside a [project] table's list, Poetry's only says where the packages come from.

        `first` is the place in `project.pypi` at which that list starts.
        """
        pins = self._project.pypi
        listed = {requirement.name_of(pin.text): pin for pin in pins[first:]}
        for name, dependency, where in self._dependencies(_MAIN):
            pin = listed.get(normalised(name))
            if pin is None or not (dependency.source or dependency.has_place):
                continue
            if self._marker(dependency, where, extras) is None:
                continue
            if pin in pins:
                pins.remove(pin)
            parsed = requirement.pep508(pin.text, pin.where)
            merged = replace(
                dependency,
                version=dependency.version or str(parsed.specifier),
                extras=(*dependency.extras, *sorted(parsed.extras)),
                markers=dependency.markers or str(parsed.marker or ""),
            )
            self._add(name, merged, where, extras)

    def add_groups(self, extras: Extras) -> None:
        groups = {normalised(name): name for name in self._toml.table(*_POETRY, "group")}
        if self._toml.table(*_POETRY, "dev-dependencies"):  # the older spelling
            groups.setdefault("dev", "dev")
        chosen = extras.among(groups)
        for group in chosen:  # grows as groups include others
            keys = (*_POETRY, "group", groups[group])
            tables: list[tuple[str, ...]] = [(*keys, "dependencies")]
            if group == "dev":
                tables.append((*_POETRY, "dev-dependencies"))
            for table in tables:
                for name, dependency, where in self._dependencies(table):
                    self._add(name, dependency, where, extras)
            settings = self._toml.record(_Group, self._toml.table(*keys), f"the group {group}")
            for included in map(normalised, settings.include_groups):
                if included not in groups:
                    raise BadInput(f"{self._toml.path} has no group {included}")
                if included not in chosen:
                    chosen.append(included)

    def add_python(self) -> None:
        constraint = self._toml.table(*_MAIN).get("python")
        if constraint is None:
            return
        where = self._toml.where(_MAIN, "python")
        options = alternatives(str(constraint), where)
        if all(options):
            # People write python = "3.9" for any of its patches.
            options = [re.sub(r"^==([0-9]+\.[0-9]+)$", r"\1.*", option) for option in options]
            self._project.conda.append(requirement.python_pin("|".join(options), where))

    def add_indexes(self) -> None:
        """Adds those that serve all packages."""
        for source in self._settings.source:
            if source.url and source.priority != "explicit":
                self._project.indexes = self._project.indexes.then(Indexes(extra=(source.url,)))
                if source.priority in ("primary", "default") and not source.secondary:
                    self._project.first_index_wins = True

    def _dependencies(self, table: tuple[str, ...]) -> Iterator[tuple[str, _Dependency, str]]:
        """A package with several constraints comes once for each."""
        for name, value in self._toml.table(*table).items():
            if name.lower() == "python":
                continue
            for entry in value if isinstance(value, list) else [value]:
                if isinstance(entry, str):
                    entry = {"version": entry}
                dependency = self._toml.record(_Dependency, entry, name)
                yield name, dependency, self._toml.where(table, name)

    def _add(self, name: str, dependency: _Dependency, where: str, extras: Extras) -> None:
        marker = self._marker(dependency, where, extras)
        if marker is None:
            return
        *others, versions = alternatives(dependency.version, where)
        if others:  # which PEP 508 cannot say
            self._project.notices.append(f"{where}: of the alternatives, {name}{versions} is used")
        entry = replace(dependency, version=versions, editable=dependency.develop)
        found = entry.as_requirement(name, marker, self._toml.path.parent, where, self._project)
        if isinstance(found, Pin) and dependency.source and not dependency.has_place:
            index = self._index(dependency.source, where)
            found = replace(found, index=index, has_source=bool(index))
        requirement.add(found, self._project)

    def _marker(self, dependency: _Dependency, where: str, extras: Extras) -> str | None:
        """None if the entry is not for this platform, or for other extras."""
        if dependency.platform and not _is_for_linux(dependency.platform):
            return None
        pythons = markers.pythons_choosing(dependency.markers, extras.asked, self._platform, where)
        options = alternatives(dependency.python, where)
        pythons &= frozenset().union(*(markers.pythons_in(SpecifierSet(each)) for each in options))
        if not pythons:
            return None
        return markers.narrowed("", pythons)

    def _index(self, name: str, where: str) -> NamedIndex | None:
        """None for the public one."""
        if name.lower() == "pypi":
            return None
        for source in self._settings.source:
            if source.name.lower() == name.lower() and source.url:
                return NamedIndex(source.url, re.sub(r"[^\w.-]", "-", source.name), explicit=True)
        raise BadInput(
            f"{where}: the source {name} is not defined",
            hint="define it in a [[tool.poetry.source]] table",
        )


def _is_for_linux(platforms: str) -> bool:
    """As in "linux", "linux || darwin" and "!=win32"."""
    if platforms.startswith("!="):
        return "linux" not in platforms
    return "linux" in platforms or platforms == "*"


def alternatives(constraint: str, where: str) -> list[str]:
    """One for each side of a `||`. An empty one allows any version."""
    try:
        return [_specifiers(part.strip()) for part in re.split(r"\|\|?", constraint)]
    except (InvalidSpecifier, InvalidVersion):
        raise BadInput(f"{where}: {constraint[:80]!r} is not a version constraint") from None


def _specifiers(text: str) -> str:
    if _TERM.sub("", text):
        raise InvalidSpecifier(text)
    terms = ",".join(
        _term(operator, number) for operator, number in _TERM.findall(text) if number != "*"
    )
    SpecifierSet(terms)
    return terms


def _term(operator: str, number: str) -> str:
    number = re.sub(r"(\.[xX*])+$", ".*", number)
    if operator in ("", "=", "=="):
        return f"=={number}"
    if operator == "!=":
        return f"!={number}"
    number = number.removesuffix(".*")
    if operator == "===":
        return operator + number
    version = Version(number)
    release = version.release
    if operator == "^":  # the first part that is not zero stays
        fixed = next((index for index, part in enumerate(release) if part), len(release) - 1)
    elif operator == "~" or (operator == "~=" and len(release) == 1):
        fixed = min(1, len(release) - 1)
    else:
        return operator + version.public  # PEP 440 has no ranges of builds such as +cu118
    limit = ".".join(map(str, (*release[:fixed], release[fixed] + 1)))
    return f">={version.public},<{limit}"
