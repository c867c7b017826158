"""The repair loop: apply a plan, prove it, keep it if it is better, and plan the next."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from envfix.base.errors import BuildFailed, Declined, Unavailable
from envfix.base.progress import Progress
from envfix.install.transaction import Transaction
from envfix.repair.faults import Faults, improves
from envfix.repair.model import WHOLE, Edit, Problem, Remedy, RepairAttempt, RepairPlan
from envfix.repair.proof import Proof


class Planner(Protocol[Edit]):
    """LockPlanner solves a lock, and PrefixPlanner the smallest change to a prefix."""

    def announce(self, plan: RepairPlan[Edit]) -> None:
        """Tells the user what is about to change. Raises Declined if they say no."""

    def problems(self, attempt: RepairAttempt[Edit]) -> Sequence[Problem]:
        """What is wrong, with its remedies. The environment still holds the attempt."""

    def kept(self, attempt: RepairAttempt[Edit]) -> None:
        """The attempt has been committed."""

    def plan(
        self, current: RepairAttempt[Edit], useless: Sequence[Remedy]
    ) -> RepairPlan[Edit] | None:
        """What to try on top of `current`; None at the end. `useless` must not come again."""


def repair(
    first: RepairPlan[Edit],
    start: RepairAttempt[Edit],
    planner: Planner[Edit],
    prove: Callable[[Edit, Faults], Proof],
    change: Transaction,
    progress: Progress,
) -> RepairAttempt[Edit]:
    """Returns the attempt that got furthest. If it `is_kept`, the environment holds it.

    `prove` gets what has been applied, and the faults of what that would replace.
    """
    held = start.proof.faults  # of what was committed last
    # One fault can hide the next, so a plan builds on an attempt that only fails in another way.
    current = start
    best: RepairAttempt[Edit] | None = None
    errors: list[Unavailable] = []
    plan: RepairPlan[Edit] | None = first
    while plan:
        try:
            attempt = _try(plan, held, planner, prove, change, is_first=best is None)
        except Declined:
            if best is None:
                raise
            break
        if attempt.error:
            errors.append(attempt.error)
            if best or plan.guesses:
                progress.notice(f"The repair cannot be installed: {attempt.error.message}")
        useless = _useless(plan, current, attempt)
        for remedy in useless:
            progress.notice(f"Dropped, as it did not help: {remedy}")
        # Where a part did not help, the next round does without that.
        may_count = not attempt.error and (plan.is_last or not useless)
        faults = attempt.proof.faults
        if attempt.is_kept or (may_count and improves(held, faults)):
            change.commit()
            attempt, held = replace(attempt, is_kept=True), faults
            planner.kept(attempt)
        if attempt.is_kept or not useless:
            current = replace(attempt, problems=tuple(planner.problems(attempt)))
        if change.is_open:
            change.take_back()

        if _is_furthest(attempt, best, may_count=may_count):
            if best:
                best.proof.discard_logs()
            best = attempt
        else:
            attempt.proof.discard_logs()
        plan = planner.plan(current, useless)
    if best is None:  # nothing could be installed
        raise current.error or errors[0]
    return best


def _try(
    plan: RepairPlan[Edit],
    held: Faults,
    planner: Planner[Edit],
    prove: Callable[[Edit, Faults], Proof],
    change: Transaction,
    *,
    is_first: bool,
) -> RepairAttempt[Edit]:
    planner.announce(plan)
    try:
        applied = change.apply(plan.edit)
    except Unavailable as error:
        return RepairAttempt(plan, Proof(), error=error)
    # A first environment, and one that only gets lost files back, stay whatever the proof says:
    # nothing that worked is lost, and the user needs them to look into the failure.
    is_same = not (applied.changes or applied.adds_a_folder)
    risks_nothing = is_first and (held.is_absent or (held.is_outdated and is_same))
    if risks_nothing:
        change.commit()
    return RepairAttempt(plan, prove(plan.edit, held), risks_nothing, change.changes)


def _is_furthest(
    attempt: RepairAttempt[Edit], best: RepairAttempt[Edit] | None, *, may_count: bool
) -> bool:
    if attempt.is_kept or best is None:
        return not attempt.error
    return may_count and not best.is_kept and improves(best.proof.faults, attempt.proof.faults)


def _useless(
    plan: RepairPlan[Edit], before: RepairAttempt[Edit], after: RepairAttempt[Edit]
) -> list[Remedy]:
    """The guesses that left their subjects failing as they did."""
    guesses = list(dict.fromkeys(plan.guesses.values()))
    broke_torch = after.proof.faults.torch_fails and not before.proof.faults.torch_fails
    if guesses and not before.error and (after.error or broke_torch):
        # The others get another chance without the one that is likeliest to blame.
        return [max(guesses, key=lambda each: any(x.action == "limit" for x in each.demands))]
    helpful = [
        remedy
        for subject, remedy in plan.guesses.items()
        if _complaint(after, subject) != _complaint(before, subject)
    ]
    return [remedy for remedy in guesses if remedy not in helpful]


def _complaint(attempt: RepairAttempt[Edit], subject: str) -> object:
    if isinstance(attempt.error, BuildFailed):
        return type(attempt.error), attempt.error.package
    if attempt.error:
        return attempt.error.message
    faults = attempt.proof.faults
    return (faults.imports, faults.errors) if subject == WHOLE else faults.imports.get(subject)
