"""Which upgrades and downgrades are worth a trial, and in which order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from packaging.version import Version

from envfix.repair.remedies.nearest import Direction, downgrades, is_large, upgrades

_MOST_DEPENDENCIES = 8
_FURTHEST_BACK = 32  # minor releases


@dataclass(frozen=True)
class Suspect:
    name: str
    installed: Version
    released: date | None
    releases: dict[Version, date | None]  # those to which it may move

    def with_only_upgrades(self) -> "Suspect":
        """Within its major version."""
        newer = {
            each: day
            for each, day in self.releases.items()
            if each > self.installed and each.major == self.installed.major
        }
        return replace(self, releases=newer)


def small_steps(suspects: Sequence[Suspect]) -> list[Direction]:
    """The likelier first: the newest of the suspects goes back, and the others catch up.

    The opposite directions get only their first step.
    """
    newest = max(filter(None, (each.released for each in suspects)), default=None)
    is_open = sum(each.released is not None for each in suspects) < 2
    likely, unlikely = [], []
    for suspect in suspects:
        up = upgrades(suspect.installed, list(suspect.releases))
        down = _back(suspect, large=False)
        is_newest = suspect.released == newest
        for releases, is_likely in ((down, is_newest), (up, not is_newest)):
            if is_likely or is_open or not suspect.released:
                likely.append(Direction.outwards(suspect.name, releases))
            else:
                unlikely.append(Direction.outwards(suspect.name, releases[:1]))
    return [*likely, *unlikely]


def large_steps(suspects: Sequence[Suspect]) -> list[Direction]:
    """Back into the last releases of the major version before, and no further."""
    found = []
    for suspect in suspects:
        down = _back(suspect, large=True)[:_FURTHEST_BACK]
        down = [each for each in down if each.major == down[0].major]
        found.append(Direction.outwards(suspect.name, down))
    return found


def to_the_time_of(day: date, dependencies: Sequence[Suspect]) -> Iterator[Direction]:
    """Each dependency that is newer gets one trial, as it was on that day."""
    newer = [each for each in dependencies if each.released and each.released > day]
    found = []
    for suspect in newer:
        down = downgrades(suspect.installed, list(suspect.releases))
        in_time = [at for at, each in enumerate(down) if (suspect.releases[each] or day) <= day]
        if down:
            found.append(
                Direction(suspect.name, tuple(down), (min(in_time, default=len(down) - 1),))
            )
    # One that has had many releases since is likelier to have changed.
    yield from sorted(found, key=lambda each: -each.probes[0])[:_MOST_DEPENDENCIES]


def _back(suspect: Suspect, *, large: bool) -> list[Version]:
    older = downgrades(suspect.installed, list(suspect.releases))
    return [each for each in older if is_large(suspect.installed, each) == large]
