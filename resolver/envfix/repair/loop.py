"""Tries repairs, round by round, and keeps those after which more can be imported."""

from collections.abc import Callable
from dataclasses import dataclass

from envfix.base.errors import Declined, Unavailable
from envfix.base.progress import Progress
from envfix.base.text import join_names
from envfix.burnin.requirements.outcome import ImportResults
from envfix.lock.model import Lock
from envfix.lock.recorded import recorded_repairs
from envfix.repair.attempt import Attempt
from envfix.repair.lock_planner import Plan, Repairer
from envfix.repair.proving import Proved

_MOST_ROUNDS = 5

# Installs and proves a lock, and takes that back unless the function that it is given says yes.
Install = Callable[[Lock, Callable[[Proved], bool]], Attempt]


def repair(first: Attempt, repairer: Repairer, install: Install, progress: Progress) -> Attempt:
    """The attempt that got furthest. Unless it was taken back, the environment holds it.

    A round builds on `current`, which may be no better than `best` yet: it fails in another way.
    """
    best = current = first
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        before = current.proved.tried
        if before is None or not before.failures:
            break
        progress.notice(f"Cannot import {join_names(before.failures)}.")
        plan = repairer.plan(current.lock, before)
        if plan is None:
            break
        this = _Round(repairer, plan, before, best, is_last=not rounds_left)
        try:
            attempt = install(plan.lock, this.accepts)
        except Unavailable as error:
            progress.notice(f"The repair cannot be installed: {error.message}")
            repairer.judge(plan, before, None)
            continue
        except Declined:
            break
        if this.has_helped:
            current = attempt
        if this.is_better:
            best = attempt.in_place_of(best)
        else:
            attempt.discard_logs()
    if best is not first and not best.result.taken_back:
        _tell(first.lock, best.lock, progress)
    return best


@dataclass
class _Round:
    repairer: Repairer
    plan: Plan
    before: ImportResults
    best: Attempt
    is_last: bool
    has_helped: bool = False  # all of the plan did
    is_better: bool = False  # than `best`

    def accepts(self, proved: Proved) -> bool:
        earlier = self.best.proved
        broke_torch = proved.torch_fails and not earlier.torch_fails
        after = None if broke_torch else proved.tried
        self.has_helped = self.repairer.judge(self.plan, self.before, after)
        # Where a part did not help, the next round does without it.
        is_final = self.has_helped or self.is_last
        self.is_better = is_final and not broke_torch and proved.failing < earlier.failing
        if self.best.result.taken_back:  # an environment that worked is at stake
            return self.is_better and not proved.has_failed
        return self.is_better


def _tell(old: Lock, new: Lock, progress: Progress) -> None:
    for made in recorded_repairs(new):
        if made not in recorded_repairs(old):
            progress.notice(f"Repaired: {made}, because {made.reason}")
    for note in new.meta.notes:
        if note not in old.meta.notes:
            progress.notice(note)
