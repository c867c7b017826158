"""Which Python to solve a candidate with."""

import re
from collections.abc import Collection
from datetime import date, timedelta
from typing import NamedTuple

from envfix.check.candidates import Candidate
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.packages.versions import major_minor
from envfix.project import markers


class PythonOption(NamedTuple):
    series: str  # such as 3.12
    pins_without_wheels: int


class Pythons:
    """For one set of requirements."""

    def __init__(self, context: SolveContext, requirements: Requirements) -> None:
        self._context, self._requirements = context, requirements
        self._pins = [
            package
            for package in requirements.packages
            if package.is_pinned and not package.conda
            if package.name not in context.db.torch_family
        ]
        self._lacking: dict[str, list[Requirement]] = {}

    def options(self, candidate: Candidate) -> list[PythonOption]:
        """Best first: the kept one, one that the pins have wheels for, that of the date or of the
        near stack, the newest."""
        context = self._context
        minors = possible_minors(context, self._requirements, candidate)
        kept_series = f"3.{context.kept_python}"
        options = [
            PythonOption(f"3.{minor}", len(self.without_wheels(f"3.{minor}")))
            for minor in sorted(minors, key=lambda minor: self._distance(candidate, minor))
        ]
        return sorted(
            options, key=lambda option: (option.series != kept_series, option.pins_without_wheels)
        )

    def of_its_time(self) -> str | None:
        """The best for a dated project, whatever the torch."""
        minors = self._context.index.python_minors(_python_specs(self._context, self._requirements))
        oldest = self._context.db.ecosystem.oldest_usual_python_minor
        usual = [minor for minor in minors if minor >= oldest]
        by_date = [f"3.{minor}" for minor in sorted(usual, key=self._from_date)]
        return min(by_date, key=lambda series: len(self.without_wheels(series)), default=None)

    def without_wheels(self, series: str) -> list[Requirement]:
        """The pins that this Python could install only with a compiler, or not at all."""
        if series not in self._lacking:
            self._context.pypi.releases.read_ahead(pin.name for pin in self._pins)
            hashes = self._requirements.hashes
            self._lacking[series] = [
                pin
                for pin in self._pins
                if not is_ready(self._context, pin, series, hashes.get(pin.name, ()))
            ]
        return self._lacking[series]

    def _distance(self, candidate: Candidate, minor: int) -> tuple[int, int]:
        context = self._context
        if context.as_of:
            return self._from_date(minor)
        if context.near and candidate.is_near:
            return minor != major_minor(context.near.named("python")[0].version)[1], -minor
        return 0, -minor

    def _from_date(self, minor: int) -> tuple[int, int]:
        ecosystem = self._context.db.ecosystem
        lag = timedelta(days=ecosystem.days_until_python_has_wheels)
        by_then = ((self._context.as_of or date.today()) - lag).isoformat()
        released = self._context.db.releases.python_released
        minors = [major_minor(series)[1] for series, day in released.items() if day <= by_then]
        return abs(minor - max([*minors, ecosystem.oldest_usual_python_minor])), -minor


def possible_minors(
    context: SolveContext, requirements: Requirements, candidate: Candidate
) -> set[int]:
    """The minor versions of Python 3 that both the request and the candidate allow."""
    allowed = context.index.python_minors(_python_specs(context, requirements))
    return allowed & _minors_of(context, candidate)


def _python_specs(context: SolveContext, requirements: Requirements) -> tuple[str, ...]:
    asked = (each.text for each in requirements.packages if each.conda and each.name == "python")
    return (*asked, *context.python_limits)


def _minors_of(context: SolveContext, candidate: Candidate) -> set[int]:
    """The minor versions of Python 3 that the candidate is built for."""
    if not candidate.is_wheel:
        tags = (re.search("py3([0-9]+)", package.build or "") for package in candidate.packages)
        return {int(tag[1]) for tag in tags if tag}
    series = major_minor(candidate.build.version)
    release = context.db.releases.of(candidate.build.version)
    oldest = major_minor(release.oldest_python)[1] if release else 0
    likely = set(range(oldest, oldest + context.db.ecosystem.pythons_per_torch))
    if not context.request.project:  # then nothing else would make it read PyPI's pages
        return likely
    releases = context.pypi.releases
    listed = [each for each in releases.of("torch") if each.version.release[:2] == series]
    published = {
        minor for minor in likely if any(releases.wheels(each, f"3.{minor}") for each in listed)
    }
    return published or likely


def is_ready(
    context: SolveContext, pin: Requirement, python: str, hashes: Collection[str] = ()
) -> bool:
    """Whether this series of Python can install it without a compiler. In doubt, it can."""
    if pin.conda:
        releases = context.conda_releases.for_python(pin.name, python)
        return any(pin.allows(release.version) for release in releases)
    if pin.is_address or not markers.holds(pin.marker, python, context.target.platform):
        return True
    known = context.pypi.releases
    matching = known.matching(pin.name, pin.specifiers)
    if hashes and any(release.has_wheels for release in matching):
        return any(known.wheels(release, python, hashes) for release in matching)
    if not known.of(pin.name):
        return True
    return any(known.ready_files(pin.name, release, python) for release in matching)
