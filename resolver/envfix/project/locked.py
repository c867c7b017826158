"""What other tools' locks have in common.

What a project names itself becomes a requirement at its locked version, and the rest only limits
versions. So a package that a moved pin no longer needs is not installed. Hashes are not taken
over: --relax could not move such pins, and torch is chosen for the target's GPU anyway.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envfix.base.errors import BadInput
from envfix.project import markers, requirement
from envfix.project.markers import Pythons
from envfix.project.model import Local, NamedIndex, Project, ReadOptions
from envfix.project.table_entry import TableEntry
from envfix.project.toml_file import TomlFile, lines_of_strings


@dataclass(frozen=True)
class LockedRequirement:
    name: str  # normalised
    entry: TableEntry  # its version, or its place
    pythons: Pythons
    index: NamedIndex | None = None  # the only one that it may come from
    is_direct: bool = False


def add(
    packages: Iterable[LockedRequirement],
    python: str,
    lock: TomlFile,
    project: Project,
    options: ReadOptions,
) -> None:
    """`python` is the lock's requires-python."""
    try:
        possible = markers.pythons_in(SpecifierSet(python))
    except InvalidSpecifier:
        raise BadInput(f"{lock.path}: {python[:80]!r} is not a range of Pythons") from None
    if python and not any(pin.text.startswith("python ") for pin in project.conda):
        project.conda.append(requirement.python_pin(python, lock.where((), "requires-python")))
    lines = lines_of_strings(lock.text, after="name = ")
    for package in packages:
        pythons = package.pythons & possible
        if not pythons or (package.name in options.come_with_torch and not package.is_direct):
            continue
        marker = "" if pythons == possible else markers.narrowed("", pythons)
        where = str(lock.path)
        if package.name in lines:
            where += f", line {lines[package.name]}"
        found = package.entry.as_requirement(package.name, marker, lock.path.parent, where, project)
        is_wanted = package.is_direct or package.name in options.always_required
        if isinstance(found, Local):
            project.local.append(found)
        elif is_wanted or package.index or package.entry.has_place:  # a limit names no source
            project.pypi.append(replace(found, index=package.index, has_source=bool(package.index)))
        else:
            project.constraints.append(found)


def as_declared(
    packages: list[LockedRequirement], declared: Project, platform: str, project: Project
) -> list[LockedRequirement]:
    """The packages of a lock that does not say which are direct, as the pyproject.toml has them.

    What else that file declares, such as its indexes, is added to `project`.
    """
    project.indexes = project.indexes.then(declared.indexes)
    project.first_index_wins |= declared.first_index_wins
    project.conda += declared.conda
    project.channels += declared.channels
    project.local += declared.local
    project.spellings |= declared.spellings
    direct = []
    for pin in declared.pypi:
        name = requirement.name_of(pin.text)
        versions = [package for package in packages if package.name == name]
        if not versions:  # the lock is older than the line, or is silent about this platform
            project.pypi.append(pin)
            continue
        parsed = requirement.pep508(pin.text, pin.where)
        pythons = markers.pythons_for(str(parsed.marker or ""), platform, pin.where)
        for package in versions:
            entry = replace(package.entry, extras=tuple(sorted(parsed.extras)))
            direct.append(
                LockedRequirement(name, entry, package.pythons & pythons, pin.index, is_direct=True)
            )
    names = {package.name for package in direct}
    return direct + [package for package in packages if package.name not in names]


def version_entry(version: str) -> TableEntry:
    return TableEntry(version=f"=={version}" if version else "")
