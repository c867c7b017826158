"""The loop, with stand-ins for the planner, the proof and the transaction. An edit is a word."""

from types import SimpleNamespace

import pytest

from envfix.base.errors import BuildFailed, Declined, Unavailable
from envfix.base.progress import QUIET
from envfix.packages.demand import Demand
from envfix.repair.faults import Faults
from envfix.repair.loop import repair
from envfix.repair.model import WHOLE, Remedy, RepairAttempt, RepairPlan
from envfix.repair.proof import Proof

NONE_YET = Faults(is_outdated=True, is_absent=True)
WORKING = Faults(is_outdated=True)
HOLD = Remedy((Demand("limit", "lib", "<2"),))
ADD = Remedy((Demand("add", "libgl", manager="conda"),))


def failing(**imports):
    return Faults(imports, frozenset({"requirement-fails"}), stopped_early=True)


class Run:
    """`steps` are plans, each with the faults that its proof finds or the error that it raises."""

    def __init__(self, before, *steps):
        self.committed, self.installed, self.asked = None, None, []
        self._plans = iter(plan for plan, _ in steps)
        self._outcomes = {plan.edit: outcome for plan, outcome in steps}
        start = RepairAttempt(None, Proof(before))
        self.result = repair(next(self._plans), start, self, self.prove, self, QUIET)
        assert self.installed == self.committed

    def prove(self, edit, held):
        return Proof(self._outcomes[self.installed])

    # As the planner

    def announce(self, plan):
        pass

    def problems(self, attempt):
        assert attempt.error or self.installed == attempt.plan.edit
        return []

    def kept(self, attempt):
        assert self.committed == attempt.plan.edit

    def plan(self, current, useless):
        self.asked.append((current.plan and current.plan.edit, useless))
        return next(self._plans, None)

    # As the transaction

    changes = "some"

    @property
    def is_open(self):
        return self.installed != self.committed

    def apply(self, edit):
        if isinstance(self._outcomes[edit], Exception):
            raise self._outcomes[edit]
        self.installed = edit
        return SimpleNamespace(changes=self.changes)

    def commit(self):
        self.committed = self.installed

    def take_back(self):
        self.installed = self.committed


def test_a_first_environment_stays_and_a_change_to_a_working_one_does_not():
    step = (RepairPlan("first"), failing(a="x"))
    assert Run(NONE_YET, step).committed == "first"
    run = Run(WORKING, step)
    assert (run.committed, run.result.is_kept, run.result.plan.edit) == (None, False, "first")


def test_a_repair_that_mends_nothing_is_taken_back_and_not_proposed_again():
    run = Run(
        NONE_YET,
        (RepairPlan("first"), failing(a="x")),
        (RepairPlan("held", {"a": HOLD}), failing(a="x")),
    )
    assert (run.committed, run.result.plan.edit) == ("first", "first")
    assert run.asked[-1] == ("first", [HOLD])


def test_another_error_is_built_on_but_is_not_kept():
    steps = [
        (RepairPlan("first"), failing(a="x")),
        (RepairPlan("held", {"a": HOLD}), failing(a="y")),
    ]
    run = Run(NONE_YET, *steps)
    assert (run.committed, run.asked[-1]) == ("first", ("held", []))
    assert Run(NONE_YET, *steps, (RepairPlan("both", {"a": ADD}), Faults())).committed == "both"


@pytest.mark.parametrize(("is_last", "committed"), [(False, "first"), (True, "both")])
def test_a_useless_part_is_left_out_while_a_round_is_left(is_last, committed):
    both = RepairPlan("both", {"a": HOLD, "b": ADD}, is_last)
    run = Run(NONE_YET, (RepairPlan("first"), failing(a="x", b="x")), (both, failing(a="x")))
    assert (run.committed, run.asked[-1][1]) == (committed, [HOLD])


def test_a_working_environment_is_given_up_only_for_one_that_passes():
    steps = [
        (RepairPlan("first"), failing(a="x", b="x")),
        (RepairPlan("half", {"b": ADD}), failing(a="x")),
    ]
    run = Run(WORKING, *steps)
    assert (run.committed, run.result.plan.edit) == (None, "half")
    assert Run(WORKING, *steps, (RepairPlan("all", {"a": HOLD}), Faults())).committed == "all"


@pytest.mark.parametrize(
    "outcome", [Unavailable("gone"), Faults(errors=frozenset({"crash"}), torch_fails=True)]
)
def test_of_a_repair_that_cannot_be_tried_only_the_likeliest_culprit_is_dropped(outcome):
    both = RepairPlan("both", {"b": ADD, "a": HOLD})
    run = Run(NONE_YET, (RepairPlan("first"), failing(a="x", b="x")), (both, outcome))
    assert (run.committed, run.asked[-1]) == ("first", ("first", [HOLD]))


def test_a_failed_build_is_evidence_and_is_raised_if_nothing_can_be_installed():
    failure = BuildFailed("old does not build")
    steps = [
        (RepairPlan("first"), failure),
        (RepairPlan("next", {WHOLE: HOLD}), BuildFailed("nor this")),
    ]
    with pytest.raises(BuildFailed) as raised:
        Run(NONE_YET, *steps)
    assert raised.value is failure
    run = Run(NONE_YET, *steps, (RepairPlan("wheel", {WHOLE: ADD}), failing(a="x")))
    assert (run.committed, run.asked[1]) == ("wheel", ("first", [HOLD]))


def test_a_guess_that_cannot_be_downloaded_is_an_error_if_there_is_no_other():
    with pytest.raises(Unavailable, match="gone"):
        Run(failing(a="x"), (RepairPlan("held", {"a": HOLD}), Unavailable("gone")))


def test_a_no_ends_the_command_at_first_and_later_only_the_repairs():
    no = (RepairPlan("refused"), Declined("no"))
    with pytest.raises(Declined):
        Run(WORKING, no)
    assert Run(NONE_YET, (RepairPlan("first"), failing(a="x")), no).result.plan.edit == "first"
