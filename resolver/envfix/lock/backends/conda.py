"""The package index and the solver."""

import asyncio
import contextlib
import re
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import rattler
from rattler import exceptions
from rattler.package import BuildString

from envfix import network
from envfix.errors import Unavailable
from envfix.lock.backends.gateway import open_gateway, places
from envfix.lock.backends.matchspec import allows as allows
from envfix.lock.backends.matchspec import match_spec
from envfix.lock.backends.matchspec import spec_name as spec_name
from envfix.lock.model import CONDA_FORGE, AvailableBuild, LockedPackage, Solution
from envfix.stack.model import Package, Stack, channel_name
from envfix.text import redact
from envfix.versions import version

T = TypeVar("T")


class Unsolvable(Exception):
    """Its text is the solver's reason, cut down to a line."""

    def __init__(self, reason: str, report: str = "") -> None:
        super().__init__(reason)
        self.report = report  # in full, where the PyPI half failed


class Index:
    def __init__(self, platform: str, channels: Sequence[str] = (), *, offline: bool = False) -> None:
        self.channels = tuple(dict.fromkeys([*channels, CONDA_FORGE]))
        self._channels, self._subdirs = places(self.channels, platform)
        self._gateway, self._fetching = open_gateway(offline=offline)
        self.offline = offline
        self._pythons: dict[tuple[str, ...], set[int]] = {}
        self._favoured: dict[Stack, list[rattler.RepoDataRecord]] = {}

    def records(self, *names: str) -> list[rattler.RepoDataRecord]:
        """From every channel, in the channels' order."""
        query = self._gateway.query(self._channels, self._subdirs, names, recursive=False)
        return [record for part in self._run(query) for record in part]

    def offers(self, name: str, specs: Iterable[str] = ()) -> list[AvailableBuild]:
        """The builds of `name` that meet all `specs`, from the first channel that has it, as the solver sees them."""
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
            versions = (offer.package.version.split(".") for offer in self.offers("python", specs))
            self._pythons[specs] = {int(parts[1]) for parts in versions if parts[0] == "3"}
        return self._pythons[specs]

    def _records_of(self, stack: Stack) -> list[rattler.RepoDataRecord]:
        """Those of the stack's packages that the index still has, each from the first channel with its name."""
        wanted = {package.name: package for package in stack.packages}
        first: dict[str, str | None] = {}
        found = {}
        for record in self.records(*wanted):
            name = record.name.normalized
            is_same = (str(record.build), str(record.version)) == (wanted[name].build, wanted[name].version)
            if first.setdefault(name, record.channel) == record.channel and is_same:
                found[name] = record
        return list(found.values())

    def solve(
        self, specs: Iterable[str], constraints: Iterable[str], virtual: Mapping[str, str], near: Stack | None = None
    ) -> Solution:
        """The packages of `near` are kept wherever nothing demands others."""
        if near and near not in self._favoured:
            self._favoured[near] = self._records_of(near)
        solving = rattler.solve(
            self._channels,
            [match_spec(spec) for spec in specs],
            gateway=self._gateway,
            platforms=self._subdirs,
            locked_packages=self._favoured[near] if near else None,
            constraints=[match_spec(spec) for spec in constraints],
            virtual_packages=[
                rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(value), BuildString("0"))
                for name, value in virtual.items()
            ],
        )
        try:
            records = self._run(solving)
        except exceptions.SolverError as error:
            raise Unsolvable(_reason(str(error))) from None
        by_name = {record.name.normalized: record for record in records}
        ordered = rattler.PackageRecord.sort_topologically([by_name[name] for name in sorted(by_name)])
        packages = tuple(_locked(by_name[record.name.normalized]) for record in ordered)
        return Solution(packages, sum(record.size or 0 for record in records), floors=_floors(records))

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            with contextlib.closing(work):
                if self._fetching:
                    self._fetching.result()
                return asyncio.run(work)
        except (exceptions.GatewayError, exceptions.FetchRepoDataError, exceptions.CacheDirError, OSError) as error:
            where = ", ".join(redact(channel.base_url) for channel in self._channels)
            if self.offline:
                raise Unavailable(
                    f"the index of {where} is not in the cache", hint="run once without --offline"
                ) from None
            hint = "check the network and any proxy; --offline uses the index from an earlier run"
            raise Unavailable(
                f"cannot read the index of {where}", details=[network.root_cause(error)], hint=hint
            ) from None


def _floors(records: Sequence[rattler.RepoDataRecord]) -> dict[str, str]:
    specs = " ".join(spec for record in records for spec in (*record.depends, *record.constrains))
    names = {"glibc": "__glibc", "kernel": "__linux"}
    found = {part: re.findall(rf"{name} ?>=([0-9.]*[0-9])", specs) for part, name in names.items()}
    return {part: max(floors, key=version) for part, floors in found.items() if floors}


def _locked(record: rattler.RepoDataRecord) -> LockedPackage:
    if not record.sha256 or not record.md5:
        raise Unavailable(f"the index lacks a hash for {record.file_name}", hint="index that channel again")
    return LockedPackage(record.url, record.sha256.hex(), record.md5.hex(), tuple(record.depends))


def _reason(report: str) -> str:
    """The solver draws a tree of everything it tried. What is missing outright says most; then what clashes."""
    lines = [line.strip(" │├└─") for line in report.splitlines()]
    missing = re.findall(
        r"─ (.+), for which no candidates were found|No candidates were found for (.+?)\.?$", report, re.M
    )
    if missing:
        names = sorted({"".join(groups) for groups in missing}, key=lambda name: (not name.startswith("__"), name))
        return f"nothing provides {names[0]}"
    clashes = [line for line in lines if "conflicts with" in line or "cannot be installed because" in line]
    specs = [re.sub(r"^the constraint |(,? which| cannot be| conflicts).*| \(.*", "", line)[:80] for line in clashes]
    short = list(dict.fromkeys(spec for spec in specs if spec and "^" not in spec))
    return f"conflict over {', '.join(short[-3:])}" if short else "its dependencies conflict"
