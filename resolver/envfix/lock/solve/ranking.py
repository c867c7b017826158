"""The order in which the builds of torch are tried for one request."""

from dataclasses import dataclass, replace
from functools import cached_property

from envfix.check.candidates import (
    A_YEAR,
    Candidate,
    Preference,
    preference,
    release_day,
    releases_between,
)
from envfix.check.fit import build_in
from envfix.knowledge.builds import TorchBuild
from envfix.lock.previous import PreviousLock
from envfix.lock.solve.as_of import torch_of_its_time
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.pythons import possible_minors
from envfix.lock.solve.requirements import Requirements
from envfix.packages.accelerator import CPU, UNKNOWN, Cuda
from envfix.packages.stack import PYPI, Package
from envfix.packages.versions import major_minor

_OF_ONE_TIME = 2  # releases of torch


class Ranking:
    def __init__(self, context: SolveContext, requirements: Requirements) -> None:
        self._context, self._requirements = context, requirements
        self.kept_torch = _KeptTorch.of(context, requirements)
        self._floor = (0, 0)

    @cached_property
    def _torch_of_its_time(self) -> str | None:
        return None if self.kept_torch else torch_of_its_time(self._context, self._requirements)

    @cached_property
    def _leaves_torch_open(self) -> bool:
        names_a_cuda = isinstance(self._requirements.accelerator, Cuda)
        return not (self.kept_torch or self._torch_of_its_time or names_a_cuda)

    def favours_conda(self, candidate: Candidate) -> bool:
        """Whether this is a build of conda's that goes before a wheel up to a year newer."""
        return (
            self._leaves_torch_open
            and not (candidate.is_wheel or self._context.latest)
            and major_minor(candidate.build.version) >= self._floor
        )

    def hold_at(self, candidate: Candidate) -> None:
        """Another package is in the way of this release, so conda's older ones lose their lead."""
        self._floor = major_minor(candidate.build.version)

    def preference(self, candidate: Candidate) -> Preference:
        context, wanted = self._context, self._requirements.accelerator
        usual = preference(context.db, candidate, wanted, is_dated=bool(context.as_of))
        if self.kept_torch:
            return self.kept_torch.preference(candidate, usual)
        if self._torch_of_its_time:
            distance = releases_between(self._torch_of_its_time, candidate.build.version)
            return usual._replace(is_of_its_time=distance <= _OF_ONE_TIME, timeliness=-distance)
        if self._leaves_torch_open:
            day = release_day(context.db, candidate.build) + A_YEAR * self.favours_conda(candidate)
            is_the_sites = candidate.is_near and context.near_is_the_sites
            return usual._replace(is_the_sites=is_the_sites, timeliness=day)
        return usual


@dataclass(frozen=True)
class _KeptTorch:
    """Which candidate holds an earlier lock's torch, and which come closest to it."""

    context: SolveContext
    requirements: Requirements
    kept: PreviousLock
    package: Package
    build: TorchBuild

    @classmethod
    def of(cls, context: SolveContext, requirements: Requirements) -> "_KeptTorch | None":
        kept = context.kept
        if kept is None or kept.torch is None:
            return None
        build = build_in(context.db, kept.stack, kept.lock.platform)
        return cls(context, requirements, kept, kept.torch, build) if build else None

    def marked(self, candidate: Candidate) -> Candidate:
        return replace(candidate, is_kept=self._is_in(candidate) and self._may_stay())

    def preference(self, candidate: Candidate, usual: Preference) -> Preference:
        minors = possible_minors(self.context, self.requirements, candidate)
        has_same_source = self._has_same_source(candidate)
        has_same_python = self.context.kept_python in minors
        if self.kept.moves("torch"):
            return usual._replace(
                is_from_kept_source=has_same_source, has_kept_python=has_same_python
            )
        # The nearest release is taken. Keeping the source or the Python is worth a year each.
        db = self.context.db
        days_apart = abs(release_day(db, candidate.build) - release_day(db, self.build))
        is_same_accelerator = candidate.build.accelerator == self.build.accelerator
        is_same_series = major_minor(candidate.build.version) == major_minor(self.build.version)
        agrees = self.kept.across_sources and is_same_series
        return usual._replace(
            timeliness=A_YEAR * (has_same_source + has_same_python + 3 * agrees) - days_apart,
            closeness_to_kept=self._closeness(candidate),
            has_kept_accelerator=is_same_accelerator and self._may_stay(),
        )

    def _may_stay(self) -> bool:
        """Not if the user now asks for something else, even though this build would still run."""
        meta, accelerator = self.kept.lock.meta, self.build.accelerator
        if self.kept.moves("torch"):
            return False
        if meta.request == self.context.request.as_text():
            return True
        is_now_for_cpu = not self.context.target.gpus and meta.needs_driver is not None
        wanted = CPU if is_now_for_cpu else self.requirements.accelerator
        return wanted in (UNKNOWN, accelerator)

    def _is_in(self, candidate: Candidate) -> bool:
        if not self._has_same_source(candidate):
            return False
        if candidate.is_wheel:  # such a candidate stands for all patch releases of its series
            is_same_series = major_minor(candidate.build.version) == major_minor(self.build.version)
            return is_same_series and candidate.build.accelerator == self.build.accelerator
        wanted = (self.package.version, self.package.build)
        return any((each.version, each.build) == wanted for each in candidate.packages)

    def _has_same_source(self, candidate: Candidate) -> bool:
        return candidate.is_wheel == (self.package.origin == PYPI)

    def _closeness(self, candidate: Candidate) -> tuple[int, ...]:
        """Greater is closer. Of two that are as close, the usual order takes the newer."""
        is_same = candidate.build.version == self.build.version
        return -releases_between(self.build.version, candidate.build.version), is_same
