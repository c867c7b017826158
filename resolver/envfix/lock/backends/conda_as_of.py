"""When conda's releases came out, and a solve whose Python packages are those of a past day.

The solver's own date would also hold back the C libraries and the certificates, and would hide the
later builds of an old version. So each Python package gets a cap instead, which is raised if the
solver objects to it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

import rattler

from envfix.lock.backends.conda import Index, Unsolvable
from envfix.lock.backends.matchspec import match_spec
from envfix.lock.model import Solution
from envfix.packages.names import CONDA_TORCH
from envfix.packages.stack import normalised

_MOST_SOLVES = 40
_PYTHON = re.compile(r"python(?![\w-])")
_TORCH = re.compile(rf"{CONDA_TORCH}(?![\w-])")


Solve = Callable[[Sequence[str]], Solution]


@dataclass
class CondaRelease:
    version: str
    built: date | None = None  # None if no build says
    pythons: set[str] = field(default_factory=set)  # each build's demand; empty text for none
    needs_torch: bool = False


class CondaReleases:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._known: dict[str, list[CondaRelease]] = {}
        self._serves: dict[tuple[str, str], bool] = {}

    def of(self, name: str) -> list[CondaRelease]:
        """The lowest version first."""
        self.read_ahead([name])
        return self._known[name]

    def for_python(self, name: str, python: str) -> list[CondaRelease]:
        """Those with a build that this series of Python can use."""
        return [
            release
            for release in self.of(name)
            if any(self._allows(demand, python) for demand in release.pythons)
        ]

    def read_ahead(self, names: Iterable[str]) -> None:
        found: dict[str, dict[str, CondaRelease]] = {
            name: {} for name in names if name not in self._known
        }
        channels: dict[str, str | None] = {}
        for record in self._index.records(*found) if found else ():
            name, number = record.name.normalized, str(record.version)
            if channels.setdefault(name, record.channel) == record.channel:
                _add_build(found[name].setdefault(number, CondaRelease(number)), record)
        for name, releases in found.items():
            self._known[name] = [releases[each] for each in sorted(releases, key=rattler.Version)]

    def _allows(self, demand: str, python: str) -> bool:
        if (demand, python) not in self._serves:
            versions = match_spec(demand).version if demand else None
            latest = rattler.Version(f"{python}.99")
            self._serves[demand, python] = not versions or rattler.VersionSpec(
                str(versions)
            ).matches(latest)
        return self._serves[demand, python]


def _add_build(release: CondaRelease, record: rattler.RepoDataRecord) -> None:
    depends = record.depends
    release.pythons.add(next(filter(_PYTHON.match, depends), ""))
    release.needs_torch |= any(map(_TORCH.match, depends))
    if moment := record.timestamp:
        release.built = min(moment.date(), release.built or date.max)


class CondaDates:
    def __init__(self, releases: CondaReleases, day: date, undated: Collection[str]) -> None:
        self._releases, self._day, self._undated = releases, day, undated
        # For each Python and torch: by how many releases each package's cap has been raised.
        self._raised: dict[tuple[str, str], dict[str, int]] = {}

    def forget_exceptions(self) -> None:
        self._raised.clear()

    def solve(
        self,
        solve: Solve,
        python: str,
        torch: str,
        exempt: Collection[str],
        later: Mapping[str, date],
    ) -> Solution:
        """`solve` takes further constraints. The versions of `exempt` are decided elsewhere."""
        raised = self._raised.setdefault((python, torch), {})

        def cap(name: str) -> str | None:
            return self._cap(name, python, later.get(normalised(name), self._day), raised[name])

        best = None
        for _ in range(_MOST_SOLVES):
            caps = {name: limit for name in raised.keys() - exempt if (limit := cap(name))}
            try:
                best = solve([f"{name} <={caps[name]}" for name in sorted(caps)])
            except Unsolvable as problem:
                best = best or solve([])  # this raises if the date is not what fails
                for name in self._to_raise(problem, caps, best):
                    needed = self._releases_short(name, python, caps[name], problem)
                    raised[name] += needed or raised[name] + 1
                continue
            names = [locked.package.name for locked in best.packages if locked.needs_python]
            unseen = [name for name in names if name not in {*raised, *exempt, *self._undated}]
            self._releases.read_ahead(unseen)
            raised |= dict.fromkeys(unseen, 0)
            if not any(_exceeds(best, name, cap(name)) for name in unseen):
                return best
        return best or solve([])

    def _cap(self, name: str, python: str, day: date, raised_by: int) -> str | None:
        """The newest version by the day, or else the first that this Python has."""
        releases = self._releases.for_python(name, python)
        by_then = [place for place, each in enumerate(releases) if (each.built or date.min) <= day]
        place = max(by_then, default=0) + raised_by
        return releases[place].version if place < len(releases) - 1 else None

    def _releases_short(self, name: str, python: str, cap: str, problem: Unsolvable) -> int:
        """By how many releases the cap misses the mildest demand that it fails. 0 if none shows."""
        floors = problem.report.floors_of(name) if problem.report else []
        missed = [floor for floor in map(rattler.Version, floors) if floor > rattler.Version(cap)]
        if not missed:
            return 0
        numbers = (
            rattler.Version(each.version) for each in self._releases.for_python(name, python)
        )
        return 1 + sum(rattler.Version(cap) < number < min(missed) for number in numbers)

    def _to_raise(self, problem: Unsolvable, caps: dict[str, str], solved: Solution) -> list[str]:
        """A cap that a solution keeps to is not at fault, if another is there to be blamed."""
        named = [name for name in problem.names if name in caps]
        for suspects in (named, caps):
            if exceeded := [name for name in suspects if _exceeds(solved, name, caps[name])]:
                return exceeded
        return named or list(caps)


def _exceeds(solution: Solution, name: str, cap: str | None) -> bool:
    return cap is not None and any(
        locked.package.name == name
        and rattler.Version(locked.package.version) > rattler.Version(cap)
        for locked in solution.packages
    )
