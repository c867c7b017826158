"""poetry.lock, read together with the pyproject.toml beside it."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

from envfix.base.errors import BadInput
from envfix.packages.stack import normalised
from envfix.project import locked, markers, pyproject_file, requirement
from envfix.project.model import Extras, Project, ReadOptions
from envfix.project.table_entry import TableEntry
from envfix.project.toml_file import TomlFile


@dataclass(frozen=True)
class _Source:
    type: str = ""
    url: str = ""
    resolved_reference: str = ""
    reference: str = ""
    subdirectory: str = ""


@dataclass(frozen=True)
class _Package:
    name: str
    version: str
    source: _Source = _Source()
    markers: str | dict[str, str] = ""  # or one for each group; older locks have none
    dependencies: dict[str, Any] | None = None


@dataclass(frozen=True)
class _Lock:
    package: tuple[_Package, ...]


def read(toml: TomlFile, project: Project, extras: Extras, options: ReadOptions) -> None:
    beside = toml.path.with_name("pyproject.toml")
    if not os.path.isfile(beside):
        raise BadInput(f"{toml.path} cannot be read without the pyproject.toml that belongs to it")
    declared = Project()
    pyproject_file.read(beside, declared, extras, options)
    project.notices += declared.notices
    listed = toml.record(_Lock, toml.document, "not a lock of Poetry").package
    needed = _needed(listed, {requirement.name_of(pin.text) for pin in declared.pypi})
    counts = Counter(package.name for package in listed)
    packages = []
    for package in listed:
        name, marker = normalised(package.name), package.markers
        if isinstance(marker, dict):
            marker = marker.get("main", "")
        # An older lock does not say which of a package's several versions is for which platform.
        is_ambiguous = counts[package.name] > 1 and not marker
        if name not in needed or is_ambiguous or package.source.type in ("directory", "file"):
            continue
        if pythons := markers.pythons_choosing(
            marker, extras.asked, options.platform, str(toml.path)
        ):
            packages.append(locked.LockedRequirement(name, _entry(package), pythons))
    locked.add(
        locked.as_declared(packages, declared, options.platform, project),
        "",
        toml,
        project,
        options,
    )


def _needed(packages: tuple[_Package, ...], direct: set[str]) -> set[str]:
    """Without the packages of groups that were not chosen."""
    needs: dict[str, list[str]] = {}
    for package in packages:
        needs.setdefault(normalised(package.name), []).extend(package.dependencies or ())
    found, waiting = set(direct), list(direct)
    while waiting:
        further = set(map(normalised, needs.get(waiting.pop(), ()))) - found
        found |= further
        waiting += further
    return found


def _entry(package: _Package) -> TableEntry:
    source = package.source
    if source.type == "git":
        commit = source.resolved_reference or source.reference
        return TableEntry(git=source.url, rev=commit, subdirectory=source.subdirectory)
    if source.type == "url":
        return TableEntry(url=source.url, subdirectory=source.subdirectory)
    return locked.version_entry(package.version)
