"""The order in which the builds of torch are tried for one request."""

from functools import cached_property

from envfix.lock.candidates import (
    A_YEAR,
    Candidate,
    Preference,
    preference,
    release_day,
    releases_between,
)
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.keep_torch import KeptTorch
from envfix.lock.solve.requirements import Requirements
from envfix.lock.solve.torch_of_its_time import torch_of_its_time
from envfix.packages.accelerator import Cuda
from envfix.packages.versions import major_minor

_OF_ONE_TIME = 2  # releases of torch


class Ranking:
    def __init__(self, context: SolveContext, requirements: Requirements) -> None:
        self._context, self._requirements = context, requirements
        self.kept_torch = KeptTorch.of(context, requirements)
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
