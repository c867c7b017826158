"""When the user's pins cannot work, finds a small change that does, by trying it."""

from collections.abc import Sequence
from dataclasses import dataclass

from envfix.advice.database import CONDA_TORCH, Database
from envfix.errors import Unfit
from envfix.lock.choice import Choice, NoBuild
from envfix.lock.solve.attempt import Attempts, pins_allow
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.explain import explained
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.stack.model import normalised
from envfix.versions import version

_RELEASES_TRIED = 3


@dataclass(frozen=True)
class DroppedPin:
    pin: Requirement
    new_version: str


@dataclass(frozen=True)
class Relaxed:
    choice: Choice
    requirements: Requirements  # those that `choice` answers
    dropped: tuple[DroppedPin, ...]


class Relaxer:
    """torch moves only if it must, to the nearest release. Then as many pins as possible stay."""

    def __init__(
        self, context: SolveContext, attempts: Attempts, requirements: Requirements
    ) -> None:
        self._context, self._attempts, self._requirements = context, attempts, requirements
        self._pinned = [package for package in requirements.packages if package.is_pinned]
        self._loose = [
            package.loosened() if package.is_pinned else package
            for package in requirements.packages
        ]
        # Under each pin, the last failed try that ended with it.
        self._failures: dict[Requirement, tuple[Requirements, Unfit]] = {}

    def relax(self) -> Relaxed | None:
        if not self._pinned:
            return None
        family = self._context.db.torch_family
        torch_pins = [pin for pin in self._pinned if pin.name in family]
        others = [pin for pin in self._pinned if pin.name not in family]
        others.sort(key=lambda pin: pin.name != "python")
        family_alone = [package for package in self._loose if package.name in family]
        tried = 0
        for option in _torch_options(self._context.db, torch_pins):
            if option and not self._try(option, family_alone):
                continue
            # With torch's own pins, all pins together are known to fail.
            if option != torch_pins and (choice := self._try(option + others)):
                return self._relaxed(option + others, choice)
            if choice := self._try(option):
                return self._relaxed(*self._keep_most(option, choice, others))
            tried += 1
            if tried == _RELEASES_TRIED:
                break
        return None

    def describe(self, dropped: DroppedPin, choice: Choice) -> str:
        """The change, and why the pin failed with the build that won without it."""
        pin = dropped.pin
        change = f"{pin.text} ({pin.where}) becomes {dropped.new_version}"
        if pin.name in self._context.db.torch_family:
            return change
        requirements, failure = self._failures[pin]
        if isinstance(failure, NoBuild):
            for rejection in failure.losers:
                if str(rejection.candidate) == str(choice.candidate):
                    return f"{change}: {explained(self._context, requirements, rejection)}"
        return f"{change}: {failure.message}"

    def _with_pins(self, pins: Sequence[Requirement], base: Sequence[Requirement]) -> Requirements:
        replaced = [pin.loosened() for pin in pins]
        unpinned = [package for package in base if package not in replaced]
        return self._requirements.with_packages([*unpinned, *pins])

    def _try(
        self, pins: Sequence[Requirement], base: Sequence[Requirement] | None = None
    ) -> Choice | None:
        """Solves `base`, by default all requirements in any version, with only these pins."""
        requirements = self._with_pins(pins, self._loose if base is None else base)
        try:
            return self._attempts.attempt(requirements, accepts_ptx=False)
        except Unfit as failure:
            if pins:
                self._failures[pins[-1]] = requirements, failure
            return None

    def _keep_most(
        self, kept: list[Requirement], choice: Choice, rest: list[Requirement]
    ) -> tuple[list[Requirement], Choice]:
        """Adds to `kept`, which gave `choice`, all of `rest` if that solves, or else each half."""
        if rest and (better := self._try(kept + rest)):
            return kept + rest, better
        if len(rest) > 1:
            middle = len(rest) // 2
            kept, choice = self._keep_most(kept, choice, rest[:middle])
            kept, choice = self._keep_most(kept, choice, rest[middle:])
        return kept, choice

    def _relaxed(self, kept: list[Requirement], choice: Choice) -> Relaxed | None:
        dropped = [
            DroppedPin(pin, _version_in(choice, pin)) for pin in self._pinned if pin not in kept
        ]
        if not dropped:
            return None
        return Relaxed(choice, self._with_pins(kept, self._loose), tuple(dropped))


def _torch_options(db: Database, family_pins: list[Requirement]) -> list[list[Requirement]]:
    """The pins as they are, then each release of torch: the nearest first, and of two the newer."""
    if not family_pins:
        return [family_pins]
    pins = [pin for pin in family_pins if pin.conda_name == CONDA_TORCH]
    releases = sorted((release.series for release in db.releases.releases), key=version)
    allowed = [index for index, series in enumerate(releases) if pins_allow(pins, series)]

    def distance(index: int) -> tuple[int, int]:
        return min(abs(index - other) for other in allowed or [len(releases)]), -index

    options = [family_pins]
    for index in sorted(range(len(releases)), key=distance):
        versions = f"{releases[index]}.*"
        spec = f"{CONDA_TORCH} {versions}"
        options.append([Requirement(CONDA_TORCH, spec, conda=True, where="", versions=versions)])
    return options


def _version_in(choice: Choice, pin: Requirement) -> str:
    names = {"torch", CONDA_TORCH} if pin.conda_name == CONDA_TORCH else {normalised(pin.name)}
    for package in choice.solution.stack.packages:
        if normalised(package.name) in names:
            return package.version
    return "unpinned"
