"""Finds the smallest change that leaves no trouble.

One way out may lead into another trouble, so changes are judged before they are made. The smallest
so far is always the next to be looked into.
"""

import heapq
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from envfix.lock.backends.conda import Unsolvable
from envfix.packages.changes import changes
from envfix.packages.stack import Stack
from envfix.repair.case import Case
from envfix.repair.model import Problem, Remedy, Repair
from envfix.repair.prefix_planner.conda_side import change_conda
from envfix.repair.prefix_planner.pip_side import PipSide, outgoing_packages
from envfix.repair.remedies.findings import first_trouble

_MOST_SOLVES = 40


class NoRepair(Exception):
    """Its text says why none can be made in place."""


@dataclass(order=True)
class _Try:
    """Until it is solved, it has the size of the try that it goes on from."""

    torch_rank: int  # 0 while torch stays, and else the place of the other among those to be had
    doubt: int  # how many likelier guesses it passes over
    size: int  # the packages that change
    number: int
    ways: tuple[Remedy, ...] = field(compare=False)
    seen: int = field(compare=False)  # how many of the symptoms its ways are for
    repair: Repair | None = field(default=None, compare=False)


def smallest_repair(case: Case, symptoms: Sequence[Problem], shown: Collection[str]) -> Repair:
    """`symptoms` count as mended by any of their ways. All else is judged again after each."""
    numbers, reasons = itertools.count(), []
    waiting = [_Try(0, 0, 0, next(numbers), (), 0, Repair(case.survey.stack))]
    solves = 0
    while waiting and solves < _MOST_SOLVES:
        best = heapq.heappop(waiting)
        if best.repair is None:
            solves += 1
            try:
                best.repair = _solve(case, best.ways)
            except Unsolvable as problem:
                reasons.append(str(problem))
                continue
            best.size = _size(case, best.repair)
            heapq.heappush(waiting, best)
            continue

        trouble, seen = first_trouble(case, best.repair.stack, shown), best.seen
        while trouble is None and seen < len(symptoms):
            if not _is_overtaken(symptoms[seen], case, best.repair, best.ways):
                trouble = symptoms[seen]
            seen += 1
        if trouble is None:
            return best.repair
        ways = [way for way in trouble.ways if way not in best.ways]
        if best.torch_rank:
            ways = [way for way in ways if way.torch is None]
        if not ways:
            reasons.append(_dead_end(trouble))
        for place, way in enumerate(ways, 1):
            rank = place if way.torch else best.torch_rank
            doubt = best.doubt + (place - 1 if trouble.is_ranked else 0)
            later = _Try(rank, doubt, best.size, next(numbers), (*best.ways, way), seen)
            heapq.heappush(waiting, later)
    raise NoRepair(reasons[0] if reasons else "too many changes would have to be tried")


def _solve(case: Case, ways: Sequence[Remedy]) -> Repair:
    steps = [step for way in ways for step in way.steps]
    torch = next((way.torch for way in ways if way.torch), None)
    of_conda = [step for step in steps if step.is_conda]
    conda = change_conda(case, of_conda, torch if torch and not torch.is_wheel else None)
    pip = PipSide(case, [step for step in steps if not step.is_conda], torch, conda).change()
    outgoing = conda.outgoing.union(outgoing_packages(case, pip))
    staying = (each for each in case.survey.stack.packages if each not in outgoing)
    incoming = (
        *(each.package for each in conda.incoming),
        *(each.package for each in pip.incoming),
    )
    return Repair(Stack((*staying, *incoming)), conda.incoming, pip.incoming, outgoing)


def _size(case: Case, repair: Repair) -> int:
    """A package that only comes again counts for nothing, and a new one for little."""
    difference = changes(case.survey.stack, repair.stack)
    return len(difference.added) + 3 * (len(difference.removed) + len(difference.moved))


def _is_overtaken(symptom: Problem, case: Case, repair: Repair, ways: Sequence[Remedy]) -> bool:
    if any(way in ways for way in symptom.ways):
        return True
    return any(case.pypi_name(each) in symptom.ends_with for each in repair.outgoing)


def _dead_end(trouble: Problem) -> str:
    evidence = ", ".join(trouble.finding.evidence[:2])
    return f"no other packages for its Python clear {trouble.finding.id} ({evidence})"
