"""The torch and Python to move a project's pins around: those nearest to what it asks for."""

from dataclasses import dataclass
from typing import NamedTuple

from envfix.check.candidates import (
    Candidate,
    Preference,
    candidates,
    releases_between,
)
from envfix.knowledge.conditions import Situation, matches
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.pythons import PythonOption, Pythons
from envfix.lock.solve.ranking import Ranking
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.lock.solve.torches import (
    available_torches,
    has_a_version_in,
    is_beyond_the_tables,
    pins_allow,
    suits_companion,
    versions_of,
)
from envfix.packages.names import CONDA_TORCH
from envfix.packages.stack import Package, Stack
from envfix.packages.versions import major_minor

_PYTHONS_EACH = 2
_FAR = 1000
_ALL_MINORS = range(20)


@dataclass(frozen=True, eq=False)
class TorchAndPython:
    candidate: Candidate
    python: str  # its series

    def __str__(self) -> str:
        return f"{self.candidate} with Python {self.python}"


class _Nearness(NamedTuple):
    """Greater is better, and an earlier field outweighs all later."""

    is_kept: bool
    gpus_covered: int
    to_torch_pins: int
    to_python_pins: int
    meets_family_pins: bool
    pins_with_wheels: int
    python_rank: int
    usual: Preference


def nearest_pairs(context: SolveContext, requirements: Requirements) -> list[TorchAndPython]:
    """The nearest first. All have kernels for the target's GPUs."""
    return _Pairs(context, requirements).best_first()


class _Pairs:
    def __init__(self, context: SolveContext, requirements: Requirements) -> None:
        self._context, self._requirements = context, requirements
        family, packages = context.db.torch_family, requirements.packages
        self._family_pins = [each for each in packages if each.name in family and each.is_pinned]
        self._python_pins = [each for each in packages if each.conda and each.name == "python"]
        self._free = requirements.with_packages(
            each.loosened() if each in (*self._family_pins, *self._python_pins) else each
            for each in packages
        )
        self._allowed_minors = [
            minor
            for minor in _ALL_MINORS
            if all(pin.allows_python(f"3.{minor}") for pin in self._python_pins)
        ]
        self._wanted_torches = self._find_wanted_torches()
        self._pythons = Pythons(context, self._free)
        has_one_torch = len(self._wanted_torches) == 1
        self._ranking = Ranking(context, requirements if has_one_torch else self._free)

    def best_first(self) -> list[TorchAndPython]:
        context = self._context
        ranked = {}
        for candidate in candidates(
            context.db, available_torches(context, self._free), context.target
        ):
            if candidate.objection or candidate.needs_ptx:
                continue
            if kept_torch := self._ranking.kept_torch:
                candidate = kept_torch.marked(candidate)
            options = self._pythons.options(candidate)
            options.sort(key=self._python_order)
            for rank, option in enumerate(options[:_PYTHONS_EACH]):
                ranked[TorchAndPython(candidate, option.series)] = self._nearness(
                    candidate, option, rank
                )
        return sorted(ranked, key=ranked.__getitem__, reverse=True)

    def _python_order(self, option: PythonOption) -> tuple[int, bool, int, bool]:
        """A pair's Python is given, so no later solve could escape an advisory about it."""
        context = self._context
        python = Stack((Package("python", f"{option.series}.99"),))
        has_bug = any(
            each.steers for each in matches(context.db, Situation(stack=python), "python")
        )
        is_new = option.series != f"3.{context.kept_python}"
        return self._from_python_pins(option.series), is_new, option.pins_without_wheels, has_bug

    def _nearness(self, candidate: Candidate, python: PythonOption, rank: int) -> _Nearness:
        context = self._context
        from_torch, from_python = (
            self._from_torch_pins(candidate),
            self._from_python_pins(python.series),
        )
        is_kept = candidate.is_kept and context.kept is not None
        if context.kept and is_kept:
            is_kept = python.series == f"3.{context.kept_python}"
            moves_a_pin = from_torch or (from_python and not context.python_limits)
            is_kept &= not moves_a_pin or context.kept.is_relaxed(context.request)
        return _Nearness(
            is_kept=is_kept,
            gpus_covered=len(candidate.target.capabilities),
            to_torch_pins=-from_torch,
            to_python_pins=-from_python,
            meets_family_pins=all(meets(context, candidate, pin) for pin in self._family_pins),
            pins_with_wheels=-python.pins_without_wheels,
            python_rank=-rank,
            usual=self._ranking.preference(candidate),
        )

    def _from_torch_pins(self, candidate: Candidate) -> int:
        number = candidate.build.version
        return min((releases_between(number, each) for each in self._wanted_torches), default=0)

    def _find_wanted_torches(self) -> list[str]:
        """Without a pin of torch, one of torchvision or the like tells as much."""
        releases = self._context.db.releases.releases
        pins = [pin for pin in self._family_pins if pin.conda_name == CONDA_TORCH]
        wanted = [each.series for each in releases if pins and pins_allow(pins[-1:], each.series)]
        for pin in self._family_pins if not pins else ():
            wanted += [
                release.series
                for release in releases
                if pin.name in release.companions
                and has_a_version_in(pin, release.companions[pin.name])
            ]
        if not wanted and self._family_pins:  # a release from before the database, or after it
            is_new = any(pin.allows(f"{_FAR}") for pin in self._family_pins)
            is_new |= bool(pins) and is_beyond_the_tables(self._context.db, pins)
            wanted = [f"{_FAR}.0" if is_new else "1.0"]
        return wanted

    def _from_python_pins(self, series: str) -> int:
        return min(abs(major_minor(series)[1] - minor) for minor in self._allowed_minors or [0])


def meets(context: SolveContext, candidate: Candidate, pin: Requirement) -> bool:
    """Whether a pin of torch or of a companion can stay beside the candidate."""
    if pin.conda_name == CONDA_TORCH:
        return any(map(pin.allows, versions_of(candidate)))
    return suits_companion(context.db, candidate, pin)
