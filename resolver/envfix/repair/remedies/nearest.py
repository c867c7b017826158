"""Finds the nearest release with which a failure is gone, in few trials."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

_FIRST_YEAR = 2000  # a first number from here on is a year, and promises nothing

# Tries a release of a package. It answers None if the failure is gone, and otherwise the error.
Trial = Callable[[str, Version], str | None]


@dataclass(frozen=True)
class Direction:
    """Upgrades or downgrades of one package."""

    name: str
    releases: tuple[Version, ...]  # the nearest first
    probes: tuple[int, ...]  # the places in `releases` that are tried before any other

    @classmethod
    def outwards(cls, name: str, releases: Sequence[Version]) -> "Direction":
        """Tries the 1st, 2nd, 4th, 8th... and the last."""
        places = {min(2**power, len(releases)) - 1 for power in range(len(releases))}
        return cls(name, tuple(releases), tuple(sorted(places)))


def upgrades(installed: Version, releases: Sequence[Version]) -> list[Version]:
    """The last patch of each series, the nearest first."""
    return _last_patches([each for each in releases if each.release > installed.release])


def downgrades(installed: Version, releases: Sequence[Version]) -> list[Version]:
    return _last_patches([each for each in releases if each.release < installed.release])[::-1]


def _last_patches(releases: Sequence[Version]) -> list[Version]:
    return list({each.release[:2]: each for each in sorted(releases)}.values())


def is_large(installed: Version, release: Version) -> bool:
    """A step back across a major version takes away what the user's code may rely on."""
    return release.major < installed.major < _FIRST_YEAR


def nearest_working(
    directions: Sequence[Direction], error: str, trial: Trial
) -> tuple[str, Version] | None:
    """All directions take turns, so that a small step in one goes before a large one in another.

    `error` is that of the installed releases. `trial` is asked about a release more than once.
    """
    turns = sorted(
        (turn, order, before, place)
        for order, direction in enumerate(directions)
        for turn, (before, place) in enumerate(_gaps(direction))
    )

    def error_at(direction: Direction, place: int) -> str | None:
        return error if place < 0 else trial(direction.name, direction.releases[place])

    def between(direction: Direction, near: int, far: int) -> tuple[str, Version] | None:
        """Bisects for where the error at `near` ends."""
        found = far if error_at(direction, far) is None else None
        while far - near > 1:
            middle = (near + far) // 2
            result = error_at(direction, middle)
            if result is None:
                found = far = middle
            elif found is not None or result == error_at(direction, near):
                near = middle
            else:
                far = middle
        return None if found is None else (direction.name, direction.releases[found])

    for _, order, before, place in turns:
        if error_at(directions[order], place) is None:
            return between(directions[order], before, place)
    # Where the error has changed, the releases that work may have been passed over.
    for _, order, before, place in turns:
        direction = directions[order]
        has_changed = error_at(direction, before) != error_at(direction, place)
        if has_changed and (found := between(direction, before, place)):
            return found
    return None


def _gaps(direction: Direction) -> Iterator[tuple[int, int]]:
    return zip((-1, *direction.probes), direction.probes, strict=False)
