"""When the user's pins cannot work, finds a small change that does, by trying it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envfix.advice.database import Database
from envfix.errors import Unfit
from envfix.lock.solve.requirements import TORCH, Wish
from envfix.lock.solve.search import Choice, NoBuild
from envfix.stack.model import normalised
from envfix.versions import version

_RELEASES_TRIED = 3

Attempt = Callable[[Sequence[Wish]], Choice]


@dataclass(frozen=True)
class Change:
    wish: Wish
    new: str
    reason: object = ""

    def __str__(self) -> str:
        return f"{self.wish.text} ({self.wish.where}) becomes {self.new}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class Relaxed:
    choice: Choice
    changes: tuple[Change, ...]


def relax(db: Database, wishes: Sequence[Wish], attempt: Attempt, nearby: Sequence[str]) -> Relaxed | None:
    """torch moves only if it must, to the nearest of the `nearby` releases; then as many pins as possible are kept."""
    family = {TORCH, *db.releases.companions()}
    pinned = [wish for wish in wishes if wish.is_pinned]
    of_torch = [wish for wish in pinned if wish.conda_name in family]
    others = sorted((wish for wish in pinned if wish not in of_torch), key=lambda wish: wish.name != "python")
    loose = [wish.loosened() if wish in pinned else wish for wish in wishes]
    options = [of_torch] + [[Wish(TORCH, f"{TORCH} {one}.*", True, "", f"{one}.*")] for one in nearby if of_torch]
    failures: dict[Wish, Unfit] = {}

    def tried(pins: Sequence[Wish], base: Sequence[Wish] = loose) -> Choice | None:
        try:
            return attempt([*(wish for wish in base if wish not in (pin.loosened() for pin in pins)), *pins])
        except Unfit as failure:
            failures.update(dict.fromkeys(pins[-1:], failure))
            return None

    def most_of(kept: list[Wish], choice: Choice, rest: list[Wish]) -> tuple[list[Wish], Choice]:
        if rest and (better := tried(kept + rest)):
            return kept + rest, better
        for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]) if len(rest) > 1 else ():
            kept, choice = most_of(kept, choice, half)
        return kept, choice

    alone = [wish for wish in loose if wish.conda_name in family]
    possible = (option for option in options if pinned and (not option or tried(option, alone)))
    for _, option in zip(range(_RELEASES_TRIED), possible, strict=False):
        everything = tried(option + others) if option is not of_torch else None
        if choice := everything or tried(option):
            kept, choice = (option + others, choice) if everything else most_of(option, choice, others)
            dropped = [wish for wish in pinned if wish not in kept]
            changes = (
                Change(wish, _version_in(choice, wish), "" if wish in of_torch else _reason(failures[wish], choice))
                for wish in dropped
            )
            return Relaxed(choice, tuple(changes))
    return None


def _reason(failure: Unfit, choice: Choice) -> object:
    """Why the pin failed with the build that won without it."""
    losers = failure.losers if isinstance(failure, NoBuild) else ()
    return next((loser for loser in losers if str(loser.candidate) == str(choice.candidate)), failure.message)


def _version_in(choice: Choice, wish: Wish) -> str:
    names = {normalised(wish.name), *(("torch", TORCH) if wish.conda_name == TORCH else ())}
    found = [one.version for one in choice.solved.solution.stack.packages if normalised(one.name) in names]
    return found[0] if found else "unpinned"


def nearby_releases(db: Database, pinned: Callable[[str], bool]) -> list[str]:
    """The releases that the pin does not allow, nearest first, and of two equally near the newer."""
    releases = sorted((release.series for release in db.releases.releases), key=version)
    inside = [at for at, series in enumerate(releases) if pinned(series)] or [len(releases)]
    order = sorted(range(len(releases)), key=lambda at: (min(abs(at - own) for own in inside), -at))
    return [releases[at] for at in order]
