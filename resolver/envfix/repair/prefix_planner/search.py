"""Finds the smallest change that leaves no problem.

One remedy may lead into another problem, so changes are judged before they are made. The smallest
so far is always the next to be looked into.
"""

import heapq
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from envfix.install.plan import PrefixChange
from envfix.lock.backends.conda import Unsolvable
from envfix.packages.changes import changes
from envfix.packages.demand import Demand
from envfix.packages.stack import Stack
from envfix.repair.examined import ExaminedPrefix
from envfix.repair.model import Problem, Remedy
from envfix.repair.prefix_planner.conda_side import change_conda
from envfix.repair.prefix_planner.pip_side import PipSide, outgoing_packages
from envfix.repair.remedies.findings import first_problem

_MOST_SOLVES = 40


class NoRepair(Exception):
    """Its text says why none can be made in place."""


@dataclass(frozen=True)
class Solved:
    edit: PrefixChange
    remedies: tuple[Remedy, ...] = ()  # that it was solved for


@dataclass(order=True)
class _Try:
    """Until it is solved, it has the size of the try that it goes on from."""

    torch_rank: int  # 0 while torch stays, and else the place of the other among those to be had
    doubt: int  # how many likelier guesses it passes over
    size: int  # the packages that change
    number: int
    remedies: tuple[Remedy, ...] = field(compare=False)
    seen: int = field(compare=False)  # how many of the given problems its remedies are for
    solved: Solved | None = field(default=None, compare=False)


def smallest_repair(
    examined: ExaminedPrefix, problems: Sequence[Problem], shown: Collection[str]
) -> Solved:
    """`problems` count as mended by any of their remedies. All else is judged again after each."""
    numbers, reasons = itertools.count(), []
    nothing = Solved(PrefixChange(before=examined.survey.own, stack=examined.survey.stack))
    waiting = [_Try(0, 0, 0, next(numbers), (), 0, nothing)]
    solves = 0
    while waiting and solves < _MOST_SOLVES:
        best = heapq.heappop(waiting)
        if best.solved is None:
            solves += 1
            try:
                best.solved = solve(examined, best.remedies)
            except Unsolvable as error:
                reasons.append(str(error))
                continue
            best.size = _size(examined, best.solved.edit)
            heapq.heappush(waiting, best)
            continue

        problem, seen = first_problem(examined, best.solved.edit.stack, shown), best.seen
        while problem is None and seen < len(problems):
            if not _is_overtaken(problems[seen], examined, best.solved):
                problem = problems[seen]
            seen += 1
        if problem is None:
            return best.solved
        remedies = [each for each in problem.remedies if each not in best.remedies]
        if any(each.torch for each in best.remedies):
            remedies = [each for each in remedies if each.torch is None]
        if not remedies:
            reasons.append(f"no other packages for its Python clear {problem.description}")
        for place, remedy in enumerate(remedies, 1):
            # The remedies for a failed import are in their order already, torch among them.
            rank = place if remedy.torch and problem.kind != "import" else best.torch_rank
            doubt = best.doubt + (place - 1 if problem.kind == "import" else 0)
            later = _Try(rank, doubt, best.size, next(numbers), (*best.remedies, remedy), seen)
            heapq.heappush(waiting, later)
    raise NoRepair(reasons[0] if reasons else "too many changes would have to be tried")


def solve(examined: ExaminedPrefix, remedies: Sequence[Remedy]) -> Solved:
    """Meets their demands, and moves as little else as it can. Raises Unsolvable."""
    demands: list[Demand] = []
    for remedy in remedies:
        if remedy.has_worked:  # where an earlier one for the same package was not enough
            moved = {demand.name for demand in remedy.demands}
            demands = [each for each in demands if each.action != "add" or each.name not in moved]
        demands += remedy.demands
    torch = next((remedy.torch for remedy in remedies if remedy.torch), None)
    of_conda = [demand for demand in demands if demand.is_conda]
    conda = change_conda(examined, of_conda, torch if torch and not torch.is_wheel else None)
    pip = PipSide(examined, [each for each in demands if not each.is_conda], torch, conda).change()
    outgoing = conda.outgoing.union(outgoing_packages(examined, pip))
    packages = [each for each in examined.survey.stack.packages if each not in outgoing]
    packages += [each.package for each in conda.incoming]
    packages += [each.package for each in pip.incoming]
    edit = PrefixChange(
        before=examined.survey.own,
        stack=Stack(tuple(packages)),
        conda=conda.incoming,
        pypi=pip.incoming,
        outgoing=outgoing,
    )
    return Solved(edit, tuple(remedies))


def _size(examined: ExaminedPrefix, edit: PrefixChange) -> int:
    """A package that only comes again counts for nothing, and a new one for little."""
    difference = changes(examined.survey.stack, edit.stack)
    return len(difference.added) + 3 * (len(difference.removed) + len(difference.moved))


def _is_overtaken(problem: Problem, examined: ExaminedPrefix, solved: Solved) -> bool:
    if any(remedy in solved.remedies for remedy in problem.remedies):
        return True
    return any(examined.pypi_name(each) in problem.ends_with for each in solved.edit.outgoing)
