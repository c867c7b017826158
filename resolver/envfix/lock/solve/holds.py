"""Finds the solution that meets the most wishes, with either solver.

A solver that is only told to prefer the old versions moves them for the sake of a new package's
newest release. So each wish is put to it as a constraint, a "hold", and dropped only if it must be.
"""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from envfix.lock.backends.conda import Unsolvable

T = TypeVar("T")

# After this many failed solves, what is left is up to the solver's preference for the old versions.
_MOST_FAILURES = 24


class Holds(Generic[T]):
    """A solution, and the holds that it meets. An earlier hold outweighs all later ones."""

    def __init__(
        self, solve: Callable[[Sequence[str]], T], meets: Callable[[T, str], bool]
    ) -> None:
        """Raises Unsolvable if there is no solution even without holds."""
        self._solve, self._meets = solve, meets
        self._held: list[str] = []
        self._failures = 0
        self.solution = solve(())

    def add_most(self, holds: Sequence[str]) -> None:
        """Adds as many of these as solve together."""
        unmet = [hold for hold in holds if not self._meets(self.solution, hold)]
        self._held += [hold for hold in holds if hold not in unmet]
        if not unmet or self._failures >= _MOST_FAILURES or self.add_all(unmet):
            return
        self._failures += 1
        if len(unmet) > 1:
            middle = len(unmet) // 2
            self.add_most(unmet[:middle])
            self.add_most(unmet[middle:])

    def add_all(self, holds: Sequence[str]) -> bool:
        """Adds all of these or none, and says which."""
        try:
            self.solution = self._solve([*self._held, *holds])
        except Unsolvable:
            return False
        self._held += holds
        return True

    def add_newest(self, name: str, version_in: Callable[[T, str], str | None]) -> None:
        """Holds a package at the newest version that the earlier holds allow."""
        while number := version_in(self.solution, name):
            try:
                newer = self._solve([*self._held, f"{name} >{number}"])
            except Unsolvable:
                newer = None
            # A constraint is also met by leaving the package out, which is no update.
            if newer is None or version_in(newer, name) in (None, number):
                self._held.append(f"{name} =={number}")
                return
            self.solution = newer
