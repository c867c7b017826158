"""The files that spare an extension's compilation: conda-forge's, and its makers' wheels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import rattler

from envfix.check.candidates import Candidate
from envfix.knowledge.extensions import Extension
from envfix.lock.backends.makers_wheels import WheelQuery
from envfix.lock.backends.matchspec import spec_allows, spec_name
from envfix.lock.model import PypiPackage
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.packages.names import CONDA_TORCH
from envfix.packages.stack import Package
from envfix.project.model import NamedIndex

_RELEASES_TRIED = 2


class CondaBuild(NamedTuple):
    spec: str
    version: str
    python: str  # its series


class Prebuilt:
    """For one set of requirements."""

    def __init__(self, context: SolveContext, requirements: Requirements) -> None:
        self._context, self._requirements = context, requirements
        self._asked = {each.name: each for each in requirements.packages if not each.conda}
        # Hours of compiling outweigh a newer torch or Python, but not a project's own date.
        self._slow = [
            (extension, requirement)
            for requirement in self._asked.values()
            if (extension := context.db.extensions.named(requirement.name))
            if extension.takes_hours and not context.as_of and self.may_replace(extension.name)
        ]

    def may_replace(self, name: str) -> bool:
        """Not where the project asks for that very source."""
        asked = self._asked.get(name)
        if asked and asked.is_address:
            return False
        return name not in self._requirements.hashes and not self._context.pypi.is_bound(name)

    def count_lacking(self, candidate: Candidate) -> int:
        """The slow extensions that would have to be compiled for this torch."""
        return sum(not self._is_likely(*each, candidate) for each in self._slow)

    def count_lacking_for(self, candidate: Candidate, python: str) -> int:
        lacking = 0
        for extension, requirement in self._slow:
            if candidate.is_wheel:
                lacking += not self._version_with_wheel(extension, requirement, candidate, python)
            else:
                builds = self._conda_builds(extension, candidate)
                allowed = [each for each in builds if requirement.allows(each.version)]
                lacking += python not in {each.python for each in allowed}
        return lacking

    def pins_for_makers_wheels(self, candidate: Candidate, python: str) -> list[str]:
        """The newest release of a slow extension may have none for this torch, and an older one."""
        if not candidate.is_wheel or self._context.kept:
            return []
        return [
            f"{extension.name}=={number}"
            for extension, asked in self._slow
            if (number := self._version_with_wheel(extension, asked, candidate, python))
        ]

    def makers_pages(self, candidate: Candidate) -> dict[tuple[str, str], NamedIndex]:
        """Where uv is to find the extensions that no index has, under their names and markers."""
        pages = {}
        for asked in self._asked.values():
            extension = only_from_makers(self._context, asked)
            if extension and (page := self._context.pypi.makers.page(extension, candidate.build)):
                index = NamedIndex(page, f"envfix-{asked.name}", format="flat")
                pages[asked.name, asked.marker] = index
        return pages

    def conda_specs(self, source: PypiPackage, candidate: Candidate, python: str) -> list[str]:
        """Those that could take the place of a source archive, the best first."""
        extension, kept = self._context.db.extensions.named(source.name), self._context.kept
        if not extension or source.is_git or not self.may_replace(extension.name):
            return []
        if candidate.is_wheel or (kept and source.package in kept.staying):
            return []
        asked = None if self._context.as_of else self._asked.get(extension.name)
        specs = [
            each.spec
            for each in self._conda_builds(extension, candidate)
            if each.python == python
            if (asked.allows(each.version) if asked else each.version == source.version)
        ]
        staying = (
            [f"{each.name} =={each.version} {each.build}" for each in kept.staying] if kept else []
        )
        return sorted(specs, key=lambda spec: spec not in staying)

    def makers_wheel(
        self, source: PypiPackage, candidate: Candidate, python: str
    ) -> PypiPackage | None:
        """They are linked against PyTorch's own wheels, and need not load into conda's torch."""
        extension, makers = (
            self._context.db.extensions.named(source.name),
            self._context.pypi.makers,
        )
        if not extension or source.is_git or not candidate.is_wheel:
            return None
        if not self.may_replace(extension.name) or not self._context.target.gpus:
            return None
        address = makers.address(extension, WheelQuery(source.version, candidate.build, python))
        return makers.locked(extension, address) if address else None

    def _is_likely(self, extension: Extension, asked: Requirement, candidate: Candidate) -> bool:
        if not candidate.is_wheel:
            builds = self._conda_builds(extension, candidate)
            return any(asked.allows(each.version) for each in builds)
        return bool(self._versions_made_for(extension, asked, candidate))

    def _versions_made_for(
        self, extension: Extension, asked: Requirement, candidate: Candidate
    ) -> list[str]:
        """Those that the table expects to have wheels, the newest first."""
        if not self._context.pypi.makers.are_in_reach(extension):
            return []
        found = []
        for release in reversed(self._context.pypi.releases.of(asked.name)):
            number = str(release.version)
            torches = extension.release(number).wheels_for
            is_allowed = release.is_regular and asked.allows(number)
            if is_allowed and torches and candidate.build.version in torches:
                found.append(number)
        return found

    def _version_with_wheel(
        self, extension: Extension, asked: Requirement, candidate: Candidate, python: str
    ) -> str | None:
        for number in self._versions_made_for(extension, asked, candidate)[:_RELEASES_TRIED]:
            if self._context.pypi.makers.address(
                extension, WheelQuery(number, candidate.build, python)
            ):
                return number
        return None

    def _conda_builds(self, extension: Extension, candidate: Candidate) -> list[CondaBuild]:
        """The newest first."""
        records = self._context.index.records(extension.conda) if extension.conda else []
        records.sort(key=lambda record: (record.version, record.build_number), reverse=True)
        return [
            CondaBuild(
                f"{extension.conda} =={record.version} {record.build}", str(record.version), python
            )
            for record in records
            if _is_for(record, candidate) and (python := _python_of(record.depends))
        ]


def only_from_makers(context: SolveContext, asked: Requirement) -> Extension | None:
    """The extension, if its makers have a page of wheels and no index has it, as for pyg-lib."""
    extension = None if asked.conda or asked.is_address else context.db.extensions.named(asked.name)
    if not extension or not extension.wheels or not extension.wheels.page:
        return None
    is_absent = not context.pypi.is_bound(asked.name) and context.pypi.releases.is_absent(
        asked.name
    )
    return extension if is_absent else None


def _is_for(record: rattler.RepoDataRecord, candidate: Candidate) -> bool:
    """A build that names no torch is not known to be for this one."""
    cuda = candidate.build.toolkit
    if bool(cuda) != any("cuda" in text for text in (str(record.build), *record.depends)):
        return False
    of_torch = [spec for spec in record.depends if spec_name(spec) == CONDA_TORCH]
    of_cuda = [
        spec for spec in record.depends if spec_name(spec) in ("cuda-version", "cudatoolkit")
    ]
    if cuda and not all(spec_allows(spec, Package(spec_name(spec), cuda)) for spec in of_cuda):
        return False
    return bool(of_torch) and any(
        all(spec_allows(spec, torch) for spec in of_torch) for torch in candidate.packages
    )


def _python_of(depends: Sequence[str]) -> str | None:
    found = (re.match(r"python(?:_abi)? (?:>=)?(3\.[0-9]+)", spec) for spec in depends)
    return next((each[1] for each in found if each), None)


def objection_to_torch(context: SolveContext, candidate: Candidate, pin: Requirement) -> str | None:
    """Known without a solve, for a pin of one release and for an extension that no index has."""
    if not pin.marker and (absent := only_from_makers(context, pin)):
        if not candidate.is_wheel:
            return f"{pin.name} is not on PyPI, and its makers build only for PyTorch's own wheels"
        if not context.pypi.makers.page(absent, candidate.build):
            return f"{pin.name} is not on PyPI, and no wheel of its makers was found for this torch"
    extension = None if pin.conda else context.db.extensions.named(pin.name)
    exact = [each.version for each in pin.specifiers if each.operator == "=="] if extension else []
    if not extension or len(exact) != 1 or "*" in exact[0] or pin.marker:
        return None
    torches = extension.release(exact[0]).torch
    return None if candidate.build.version in torches else f"{pin.text} needs torch {torches}"
