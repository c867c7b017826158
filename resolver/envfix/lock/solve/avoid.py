"""Solves for one candidate, steering clear of the advisories that the solution would meet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envfix.advice.conditions import Match, package_in
from envfix.advice.database import Database
from envfix.advice.remedies import nearest_outside
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.candidates import Candidate
from envfix.lock.model import Solution
from envfix.lock.solve.constraints import constraint_sets, limited_to
from envfix.lock.solve.reconcile import Halves
from envfix.stack.model import PYPI, Package


class Inescapable(Unsolvable):
    """The candidate solves only with a version that an advisory rules out."""

    def __init__(self, match: Match) -> None:
        super().__init__(str(match))
        self.advisory = match.advisory


@dataclass(frozen=True)
class Solved:
    torch: tuple[Package, ...]
    constraints: tuple[str, ...]
    limits: tuple[str, ...]  # constraints on the PyPI half
    solution: Solution
    matches: tuple[Match, ...]
    avoided: tuple[str, ...] = ()


@dataclass(frozen=True)
class Steering:
    db: Database
    halves: Halves
    candidate: Candidate
    allowed: Sequence[str] = ()

    def solve(self, constraints: Sequence[str] = (), limits: Sequence[str] = ()) -> Solved:
        *preferred, last = constraint_sets(self.db, self.candidate)
        for extra in preferred:
            try:
                return self._solve_with([*constraints, *extra], limits)
            except Unsolvable:
                continue
        return self._solve_with([*constraints, *last], limits)

    def _solve_with(self, constraints: Sequence[str], limits: Sequence[str]) -> Solved:
        solved = self._clear_of_errors(self._solved(self.candidate.packages, constraints, limits, ()))
        accepted: list[Match] = []
        while pending := [match for match in solved.matches if self._steers(match) and match not in accepted]:
            match = min(pending, key=lambda match: match.advisory.needs_evidence)
            if escaped := next(self._escapes(solved, match), None):
                solved = escaped
            else:
                accepted.append(match)
        return solved

    def _clear_of_errors(self, solved: Solved) -> Solved:
        for match in solved.matches:
            if self._steers(match) and match.rules_out:
                if escaped := next(self._escapes(solved, match), None):
                    return escaped
                raise Inescapable(match)
        return solved

    def _escapes(self, solved: Solved, match: Match) -> Iterator[Solved]:
        """Solutions without `match`, moving each of its packages in turn."""
        for name, affected in match.condition.packages.items():
            torch, constraints, limits = solved.torch, solved.constraints, solved.limits
            found = self.db.packages_of(solved.solution.stack, name)[0]
            if found.origin == PYPI:
                limits += (found.name + (nearest_outside(found, affected.version) or "<0"),)
            elif name == "torch":
                torch = tuple(package for package in torch if not package_in(package, affected))
            else:
                constraints += tuple(limited_to(self.db, name, affected.version.complement()))
            # Where conda and the database order versions differently, an exclusion may not bite. It is tried once.
            if not torch or len({*constraints, *limits}) < len(constraints + limits):
                continue
            try:
                yield self._clear_of_errors(
                    self._solved(torch, constraints, limits, (*solved.avoided, match.advisory.id))
                )
            except Unsolvable:
                continue

    def _steers(self, match: Match) -> bool:
        return match.steers and match.advisory.id not in self.allowed

    def _solved(
        self, torch: tuple[Package, ...], constraints: Sequence[str], limits: Sequence[str], avoided: tuple[str, ...]
    ) -> Solved:
        solution = self.halves.solve(self.candidate, torch, constraints, limits)
        found = self.candidate.target.matches(self.db, solution.stack)
        return Solved(torch, tuple(dict.fromkeys(constraints)), tuple(limits), solution, found, avoided)
