"""Which of the failed tasks' findings is the job's cause."""

import pytest

from envfix.job.messages import TaskEnd
from envfix.job.verdicts import TaskFailure, of_a_failure
from support.logs import SITE, diagnosis, traceback, uncaught

LAUNCHER = f"{SITE}/torch/distributed/run.py"
LOST_STORE = traceback("RendezvousConnectionError: The C10d store has failed.", LAUNCHER)
NOBODY_CAME = traceback("RendezvousTimeoutError", LAUNCHER)
NO_MODULE = uncaught("ModuleNotFoundError: No module named 'cv2'")


def outcome(db, *logs):
    ends = [(f"n{n}", TaskEnd(1, findings=diagnosis(log).findings)) for n, log in enumerate(logs)]
    found = of_a_failure(db, TaskFailure(ends, reports=(), stall=None, lost_nodes=()))
    return [finding.id for finding in found.findings], found.recovery.action


@pytest.mark.parametrize("survivor", [LOST_STORE, NOBODY_CAME])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_launcher_that_misses_a_crashed_node_is_not_the_cause(db, survivor, order):
    assert outcome(db, *order([survivor, NO_MODULE])) == (["module-missing"], "stop")


@pytest.mark.parametrize("other", [NOBODY_CAME, uncaught("KeyboardInterrupt")])
def test_a_failed_rendezvous_is_the_cause_where_no_task_has_a_fault_of_its_own(db, other):
    assert outcome(db, other, NOBODY_CAME) == (["rendezvous-timeout"], "retry")
