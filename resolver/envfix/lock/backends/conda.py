"""conda's indexes and solver, through py-rattler."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial

import rattler
from rattler import exceptions
from rattler.package import BuildString

from envfix.base.errors import BadInput, Unavailable
from envfix.base.progress import QUIET, Progress
from envfix.check.candidates import AvailableBuild
from envfix.lock.backends.gateway import ChannelReader
from envfix.lock.backends.matchspec import allows, match_spec, spec_name
from envfix.lock.model import CONDA_FORGE, LockedPackage, Solution
from envfix.network.rattler_report import RattlerReport
from envfix.packages.stack import Package, Stack, channel_name
from envfix.packages.versions import version


class Unsolvable(Exception):
    """Its text is the solver's reason, cut down to a line."""

    def __init__(
        self, reason: str, report: RattlerReport | None = None, names: Iterable[str] = ()
    ) -> None:
        super().__init__(reason)
        self.names = tuple(names)  # the packages that take part; the likeliest to move come first
        self.report = report  # where it is conda's solver that failed


class Index:
    """The channels of one request, for one platform."""

    def __init__(
        self,
        platform: str,
        channels: Sequence[str] = (),
        *,
        offline: bool = False,
        progress: Progress = QUIET,
    ) -> None:
        self.channels = tuple(dict.fromkeys([*channels, CONDA_FORGE]))
        self.offline = offline
        self._reader = ChannelReader(self.channels, platform, offline=offline, progress=progress)
        self._channels, self._subdirs = self._reader.channels, self._reader.subdirs
        self._pythons: dict[tuple[str, ...], set[int]] = {}
        self._outcomes: dict[Hashable, Solution | Unsolvable] = {}
        self._favoured: dict[Stack, list[rattler.RepoDataRecord]] = {}

    def accept_recent(self, seconds: float) -> None:
        self._reader.accept_recent(seconds)

    def records(self, *names: str) -> list[rattler.RepoDataRecord]:
        """From every channel, in the channels' order."""
        parts = self._reader.read(
            lambda gateway: gateway.query(self._channels, self._subdirs, names, recursive=False)
        )
        return [record for part in parts for record in part]

    def available(self, name: str, specs: Iterable[str] = ()) -> list[AvailableBuild]:
        """The builds that meet all `specs`. Like the solver, it reads one channel for a name."""
        records = self.records(name)
        wanted = [match_spec(spec) for spec in specs]
        return [
            AvailableBuild(
                Package(name, str(record.version), str(record.build), channel_name(record.url)),
                tegra=any("tegra" in spec for spec in record.depends),
            )
            for record in records
            if record.channel == records[0].channel and all(spec.matches(record) for spec in wanted)
        ]

    def python_minors(self, specs: tuple[str, ...]) -> set[int]:
        if specs not in self._pythons:
            versions = (
                build.package.version.split(".") for build in self.available("python", specs)
            )
            self._pythons[specs] = {int(parts[1]) for parts in versions if parts[0] == "3"}
        return self._pythons[specs]

    def _records_of(self, stack: Stack) -> list[rattler.RepoDataRecord]:
        """The stack's packages that the index still has, in the first channel with their name."""
        wanted = {package.name: package for package in stack.packages}
        first: dict[str, str | None] = {}
        found = {}
        for record in self.records(*wanted):
            name = record.name.normalized
            is_same = (str(record.build), str(record.version)) == (
                wanted[name].build,
                wanted[name].version,
            )
            if first.setdefault(name, record.channel) == record.channel and is_same:
                found[name] = record
        return list(found.values())

    def know(self, stack: Stack, records: Sequence[rattler.RepoDataRecord]) -> None:
        """The records of an installed stack. A solve near it can keep those that no channel has."""
        self._favoured[stack] = list(records)

    def solve(
        self,
        specs: Iterable[str],
        constraints: Iterable[str],
        virtual: Mapping[str, str],
        near: Stack | None = None,
    ) -> Solution:
        """The packages of `near` are kept wherever nothing demands others."""
        question = (tuple(specs), tuple(constraints), tuple(virtual.items()), near)
        if question not in self._outcomes:
            try:
                self._outcomes[question] = self._solve(question[0], question[1], virtual, near)
            except Unsolvable as problem:
                self._outcomes[question] = problem
        outcome = self._outcomes[question]
        if isinstance(outcome, Unsolvable):
            raise outcome
        return outcome

    def _solve(
        self,
        specs: Sequence[str],
        constraints: Sequence[str],
        virtual: Mapping[str, str],
        near: Stack | None,
    ) -> Solution:
        if near and near not in self._favoured:
            self._favoured[near] = self._records_of(near)
        solving = partial(
            rattler.solve,
            self._channels,
            [match_spec(spec) for spec in specs],
            platforms=self._subdirs,
            locked_packages=self._favoured[near] if near else None,
            constraints=[match_spec(spec) for spec in constraints],
            virtual_packages=[_virtual_package(name, value) for name, value in virtual.items()],
        )
        try:
            records = self._reader.read(lambda gateway: solving(gateway=gateway))
        except exceptions.SolverError as error:
            report = RattlerReport(error)
            raise Unsolvable(report.reason(), report, report.packages()) from None
        known = {record.url: record for record in self._favoured[near]} if near else {}
        by_name = {record.name.normalized: known.get(record.url, record) for record in records}
        ordered = rattler.PackageRecord.sort_topologically(
            [by_name[name] for name in sorted(by_name)]
        )
        packages = tuple(locked_package(by_name[record.name.normalized]) for record in ordered)
        return Solution(
            packages, sum(record.size or 0 for record in records), floors=_floors(records)
        )


def _floors(records: Sequence[rattler.RepoDataRecord]) -> dict[str, str]:
    specs = " ".join(spec for record in records for spec in (*record.depends, *record.constrains))
    names = {"glibc": "__glibc", "kernel": "__linux"}
    found = {part: re.findall(rf"{name} ?>=([0-9.]*[0-9])", specs) for part, name in names.items()}
    return {part: max(floors, key=version) for part, floors in found.items() if floors}


def locked_package(record: rattler.RepoDataRecord) -> LockedPackage:
    """An old conda noted only the MD5 of what it installed."""
    is_installed = isinstance(record, rattler.PrefixRecord)
    if not (record.sha256 and record.md5) and not (is_installed and (record.sha256 or record.md5)):
        raise Unavailable(
            f"the index lacks a hash for {record.file_name}", hint="index that channel again"
        )
    sha256, md5 = (digest.hex() if digest else None for digest in (record.sha256, record.md5))
    return LockedPackage(record.url, sha256, md5, tuple(record.depends))


def _virtual_package(name: str, value: str) -> rattler.GenericVirtualPackage:
    number, _, build = value.partition("=")
    return rattler.GenericVirtualPackage(
        rattler.PackageName(name), rattler.Version(number), BuildString(build or "0")
    )


class DeadEnds:
    """Finds builds that need something which does not exist, for far less than a solve costs.

    It never rules out a build that could work: conflicts and doubts are left to the solver.
    """

    def __init__(self, index: Index, glibc: str) -> None:
        self._index, self._glibc = index, glibc
        self._records: dict[str, list[rattler.RepoDataRecord]] = {}
        self._available: dict[str, bool] = {}

    def holds_for_all(self, packages: Iterable[Package]) -> bool:
        return not any(
            self._is_available(f"{package.name} =={package.version} {package.build}")
            for package in packages
        )

    def _is_available(self, spec: str) -> bool:
        if spec not in self._available:
            self._available[spec] = True  # what a cycle finds
            try:
                self._available[spec] = "[" in spec or self._search(spec)
            except (BadInput, RecursionError):
                return True
        return self._available[spec]

    def _search(self, spec: str) -> bool:
        name, wanted = spec_name(spec), match_spec(spec)
        if name.startswith("__"):
            return name != "__glibc" or allows(str(wanted.version or "*"), self._glibc)
        if name not in self._records:
            self._records[name] = self._index.records(name)
        matching = filter(wanted.matches, reversed(self._records[name]))
        return any(all(map(self._is_available, record.depends)) for record in matching)
