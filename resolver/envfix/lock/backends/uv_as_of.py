"""The date that uv solves for, and the packages that must be later than that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from envfix.knowledge.ecosystem import Ecosystem
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.backends.uv_request import UvRequest
from envfix.network import uv

_FAR_OLDER = timedelta(days=90)
_FIRST_STEP = timedelta(days=120)


@dataclass(frozen=True)
class Cutoff:
    day: date
    later: Mapping[str, date | None] = field(default_factory=dict)  # None for no limit at all

    @classmethod
    def on(cls, day: date, ecosystem: Ecosystem) -> "Cutoff":
        tools = dict.fromkeys(ecosystem.dated_build_tools, max(day, ecosystem.build_tools_day))
        return cls(day, tools).without(ecosystem.never_dated_pypi)

    def of(self, name: str) -> date | None:
        return self.later.get(name, self.day)

    def without(self, names: Iterable[str]) -> "Cutoff":
        """With no limit for these packages."""
        return replace(self, later={**self.later, **dict.fromkeys(names)})

    def admitting(self, name: str, day: date | None) -> "Cutoff":
        current = self.of(name)
        if current is None or (day is not None and day <= current):
            return self
        return replace(self, later={**self.later, name: day})

    def admitting_version(
        self, name: str, number: str, releases: PypiReleases, python: str
    ) -> "Cutoff":
        for release in releases.of(name):
            if release.version == Version(number):
                day = releases.ready_since(name, release, python)
                return self.admitting(name, day) if day else self
        return self

    def options(self) -> list[str]:
        options = [f"--exclude-newer={_end_of(self.day)}"]
        for name, day in sorted(self.later.items()):
            options.append(f"--exclude-newer-package={name}={_end_of(day) if day else 'false'}")
        return options

    def passed_over(
        self, request: UvRequest, picks: Mapping[str, str], releases: PypiReleases
    ) -> list[str]:
        """Pins of the requirements' versions of the day, where the picks are far older."""
        pins = []
        for line in request.requirements:
            try:
                wanted = Pep508(line)
            except InvalidRequirement:  # a path or an address
                continue
            name, day = wanted.name, self.of(wanted.name)
            if not day or name not in picks or name in request.preferred:
                continue
            uploads = {
                release: release.uploaded
                for release in releases.matching(name, wanted.specifier)
                if release.version >= Version(picks[name]) and release.is_regular
                if release.uploaded and release.uploaded <= day
            }
            ready = [each for each in uploads if releases.ready_files(name, each, request.python)]
            if ready and uploads[ready[-1]] - uploads[ready[0]] > _FAR_OLDER:
                pins.append(f"{name}=={ready[-1].version}")
        return pins

    def past(
        self, refusal: uv.UvError, names: Iterable[str], releases: PypiReleases, python: str
    ) -> "Cutoff":
        """Later for those of these packages that have later versions."""
        names = [name for name in names if self.of(name)]
        releases.read_ahead(names)
        cutoff = self
        for name in names:
            cutoff = cutoff._later_for(name, refusal.demands_on(name), releases, python)
        return cutoff

    def _later_for(
        self, name: str, demands: list[str], releases: PypiReleases, python: str
    ) -> "Cutoff":
        current = self.of(name)
        known = releases.of(name)
        if current is None or not known or releases.is_private(name):
            return self.without([name])
        days = {}  # when each release became ready for this Python
        for release in known:
            if day := releases.ready_since(name, release, python):
                days[release] = day
        for wanted in _specifiers(demands):
            fitting = [
                day
                for release, day in days.items()
                if wanted.contains(release.version, True)
                and (release.is_regular or str(wanted) == f"=={release.version}")
            ]
            if fitting and min(fitting) > current:
                return self.admitting(name, min(fitting))
        # It has releases by now, but none of them fits. Steps that double find a later one soon.
        newer = [day for day in days.values() if day > current]
        if not newer:
            return self
        return self.admitting(name, max(min(newer), current + max(_FIRST_STEP, current - self.day)))


def _specifiers(demands: list[str]) -> list[SpecifierSet]:
    specifiers = []
    for text in (*demands, ""):
        try:
            specifiers.append(SpecifierSet(text))
        except InvalidSpecifier:
            continue
    return specifiers


def _end_of(day: date) -> str:
    """uv would read a bare date in this machine's time zone."""
    return f"{day.isoformat()}T23:59:59Z"
