"""pylock.toml and pylock.NAME.toml (PEP 751)."""

import os
from dataclasses import dataclass, replace
from typing import Any

from envfix.base.errors import BadInput
from envfix.packages.stack import normalised
from envfix.project import locked, markers, pyproject_file
from envfix.project.model import Extras, Project, ReadOptions
from envfix.project.table_entry import TableEntry
from envfix.project.toml_file import TomlFile


@dataclass(frozen=True)
class _Lock:
    lock_version: str
    requires_python: str = ""
    extras: tuple[str, ...] = ()
    dependency_groups: tuple[str, ...] = ()
    default_groups: tuple[str, ...] = ()
    packages: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class _Package:
    name: str
    version: str = ""
    marker: str = ""
    vcs: dict[str, Any] | None = None
    directory: dict[str, Any] | None = None
    archive: dict[str, Any] | None = None


@dataclass(frozen=True)
class _Place:
    url: str = ""
    path: str = ""
    commit_id: str = ""
    subdirectory: str = ""
    editable: bool = False


def read(toml: TomlFile, project: Project, extras: Extras, options: ReadOptions) -> None:
    lock = toml.record(_Lock, toml.document, "not a pylock file")
    if lock.lock_version.partition(".")[0] != "1":
        raise BadInput(f"{toml.path} has format {lock.lock_version}, which envfix does not know")
    chosen = [*extras.among([*lock.extras, *lock.dependency_groups]), *lock.default_groups]
    packages = []
    for data in lock.packages:
        package = toml.record(_Package, data, "[[packages]]")
        pythons = markers.pythons_choosing(package.marker, chosen, options.platform, str(toml.path))
        entry = _entry(package, toml)
        # As with a pyproject.toml, the project itself is not installed.
        if pythons and not (entry.path and os.path.normpath(entry.path) == "."):
            packages.append(locked.LockedRequirement(normalised(package.name), entry, pythons))

    # The format does not say which packages the project names itself. A lock with a name of its
    # own is for some other purpose than running the project.
    declared = Project()
    beside = toml.path.with_name("pyproject.toml")
    if toml.path.name.lower() == "pylock.toml" and os.path.isfile(beside):
        pyproject_file.read(beside, declared, extras, options)
    if declared.pypi:
        packages = list(locked.as_declared(packages, declared, options.platform, project))
    else:
        packages = [replace(package, is_direct=True) for package in packages]
    project.notices += declared.notices
    locked.add(packages, lock.requires_python, toml, project, options)


def _entry(package: _Package, toml: TomlFile) -> TableEntry:
    data = package.vcs or package.directory or package.archive
    if not data:
        return locked.version_entry(package.version)
    place = toml.record(_Place, data, package.name)
    if package.vcs and place.url:
        return TableEntry(git=place.url, rev=place.commit_id, subdirectory=place.subdirectory)
    if place.url:
        return TableEntry(url=place.url, subdirectory=place.subdirectory)
    path = os.path.normpath(os.path.join(place.path, place.subdirectory))
    return TableEntry(path=path, editable=place.editable)
