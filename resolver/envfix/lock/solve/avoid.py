"""Solves for one candidate, avoiding the advisories that the solution would meet."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from envfix.check.assess import Assessment
from envfix.check.candidates import Candidate
from envfix.check.remedies import ways_out
from envfix.knowledge.advisory import Condition
from envfix.knowledge.conditions import Match, Situation, match_of, package_in
from envfix.knowledge.finding import errors_among
from envfix.knowledge.translations import among
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.uv_request import PypiUnsolvable
from envfix.lock.choice import Choice
from envfix.lock.model import Solution
from envfix.lock.solve.constraints import NO_VERSION, Constraints, constraint_sets, limited_to
from envfix.lock.solve.reconcile import Reconciler
from envfix.lock.solve.torches import versions_of
from envfix.packages.stack import PYPI, Stack


class Inescapable(Unsolvable):
    """The candidate solves only with a version that an advisory rules out."""

    def __init__(self, match: Match, names: Iterable[str] = ()) -> None:
        super().__init__(str(match), names=names)
        self.advisory = match.advisory


@dataclass(frozen=True)
class _Try:
    candidate: Candidate  # with those of its packages that are still allowed
    constraints: Constraints
    avoided: tuple[str, ...]
    solution: Solution
    assessment: Assessment
    to_avoid: tuple[Match, ...]  # the advisories that the solution meets, and a lock would not


def solve_avoiding(
    reconciler: Reconciler, candidate: Candidate, constraints: Constraints, allowed: Collection[str]
) -> Choice:
    """Errors must be avoided, unless they are `allowed`. Warnings are, where that solves."""
    avoider = _Avoider(reconciler, allowed)
    *preferred, required = constraint_sets(reconciler.context.db, candidate)
    choices = []
    for specs in preferred:
        try:
            choice = avoider.solve(candidate, constraints.adding(conda=specs))
        except Unsolvable:
            continue
        # What is only preferred is no reason to move the libraries of a torch that stays.
        if not candidate.is_kept or not avoider.count_moved(choice.solution):
            return choice
        choices.append(choice)
    try:
        choices.append(avoider.solve(candidate, constraints.adding(conda=required)))
    except Unsolvable:
        if not choices:
            raise
    return min(choices, key=lambda choice: avoider.count_moved(choice.solution))


class _Avoider:
    def __init__(self, reconciler: Reconciler, allowed: Collection[str]) -> None:
        self._reconciler, self._allowed = reconciler, allowed
        self._db = reconciler.context.db
        self._in_the_way: list[str] = []  # the packages over which an escape failed

    def solve(self, candidate: Candidate, constraints: Constraints) -> Choice:
        best = self._without_errors(self._try(candidate, constraints, avoided=()))
        accepted: list[Match] = []
        while pending := [match for match in best.to_avoid if match not in accepted]:
            # What is sure to strike goes before what depends on the user's code.
            match = min(pending, key=lambda match: match.advisory.needs_evidence)
            better = None if self._is_torchs_own(best, match) else self._escape(best, match)
            if better and self._is_worth_it(match, best, better):
                best = better
            else:
                accepted.append(match)
        return Choice(candidate, best.solution, best.avoided, self._library_warnings(best))

    def _is_worth_it(self, warning: Match, current: _Try, better: _Try) -> bool:
        """An earlier lock's packages move for a warning only if this solve would bring it about."""
        if self.count_moved(better.solution) <= self.count_moved(current.solution):
            return True
        kept = self._reconciler.context.kept
        before = Situation(stack=kept.stack if kept else Stack())
        of_packages = replace(warning.advisory, when=(Condition(warning.condition.packages),))
        return warning.is_warned_of and not match_of(self._db, of_packages, before)

    def _library_warnings(self, final: _Try) -> tuple[str, ...]:
        """What is left to warn of in torch's own cuDNN and NCCL."""
        libraries = self._db.libraries.libraries.keys()
        bugs = [
            str(match)
            for match in final.assessment.matches
            if match.is_warned_of and match.advisory.id not in self._allowed
            if match.condition.packages.keys() <= libraries
        ]
        misfits = final.assessment.misfits if final.candidate.is_wheel else ()
        return tuple(dict.fromkeys([*bugs, *(finding.evidence[0] for finding in misfits)]))

    def _is_torchs_own(self, current: _Try, match: Match) -> bool:
        """A wheel of torch names the exact version of each CUDA library, so none can be moved."""
        stack, libraries = current.solution.stack, self._db.translations.cuda_wheels
        packages = [
            package
            for name in match.condition.packages
            for package in self._db.packages_of(stack, name)
        ]
        return all(each.origin == PYPI and among(each.name, libraries) for each in packages)

    def count_moved(self, solution: Solution) -> int:
        kept = self._reconciler.context.kept
        return len(kept.moved_in(solution.stack)) if kept else 0

    def _try(
        self, candidate: Candidate, constraints: Constraints, avoided: tuple[str, ...]
    ) -> _Try:
        solution = self._reconciler.solve(candidate, constraints)
        assessment = candidate.target.assess(self._db, solution.stack, candidate.build)
        # Only now is it known which cuDNN a wheel brings.
        if candidate.is_wheel and (misfits := errors_among(assessment.misfits)):
            raise PypiUnsolvable(misfits[0].evidence[0], names=["torch"])
        to_avoid = [
            match
            for match in assessment.matches
            if match.steers and match.advisory.id not in self._allowed
        ]
        return _Try(candidate, constraints, avoided, solution, assessment, tuple(to_avoid))

    def _without_errors(self, current: _Try) -> _Try:
        error = next((match for match in current.to_avoid if match.rules_out), None)
        if error is None:
            return current
        self._in_the_way = []
        if escaped := self._escape(current, error):
            return escaped
        stack = current.solution.stack
        names = [
            package.name
            for name in error.condition.packages
            for package in self._db.packages_of(stack, name)
        ]
        raise Inescapable(error, [*names, *self._in_the_way])

    def _escape(self, current: _Try, match: Match) -> _Try | None:
        """A solution without `match` and without errors. Each of its packages is moved in turn."""
        for name in match.condition.packages:
            candidate, constraints = self._excluding(current, match, name)
            # conda and the database may order versions differently. Then an exclusion that is
            # already in place has not worked, and would not work a second time.
            is_new = (candidate, constraints) != (current.candidate, current.constraints)
            if candidate.packages and is_new:
                try:
                    avoided = (*current.avoided, match.advisory.id)
                    return self._without_errors(self._try(candidate, constraints, avoided))
                except Unsolvable as problem:
                    self._in_the_way += problem.names
        return None

    def _excluding(self, current: _Try, match: Match, name: str) -> tuple[Candidate, Constraints]:
        candidate, constraints = current.candidate, current.constraints
        affected = match.condition.packages[name]
        package = self._db.packages_of(current.solution.stack, name)[0]
        versions = next(iter(ways_out(self._db, current.solution.stack, match, name)), NO_VERSION)
        if package.origin == PYPI:
            if name == "torch" and all(each in affected.version for each in versions_of(candidate)):
                return replace(candidate, packages=()), constraints
            return candidate, constraints.adding(pip=[package.name + versions])
        if name == "torch":
            others = tuple(build for build in candidate.packages if not package_in(build, affected))
            return replace(candidate, packages=others), constraints
        if not match.advisory.measured_library:
            versions = affected.version.complement()
        return candidate, constraints.adding(conda=limited_to(self._db, name, versions))
