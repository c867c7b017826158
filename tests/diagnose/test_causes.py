"""`name_cause`, for endings that no one machine can produce all of."""

import signal

import pytest

from envfix.diagnose.causes import Ending, name_cause
from envfix.knowledge.observations import observed


@pytest.mark.parametrize("log", ["", "failed (exitcode: -9) local_rank: 0\n"])
@pytest.mark.parametrize(
    ("oom_kills", "near_limit", "cause", "confidence"),
    [
        (None, False, "host-oom", "possible"),
        (0, False, "killed", "likely"),
        (1, False, "host-oom", "certain"),
        (None, True, "host-oom", "likely"),
    ],
)
def test_a_sigkill_is_judged_by_the_kernels_count(
    db, log, oom_kills, near_limit, cause, confidence
):
    ending = Ending(
        account=observed("job-failed", ["it ended"], "possible"),
        killed=observed("job-killed", ["it ended"], "likely"),
        signal=signal.SIGKILL,
        oom_kills=oom_kills,
        near_memory_limit=near_limit,
    )
    finding = name_cause(db, [("output", log)], ending=ending).finding
    assert (finding.cause, finding.confidence) == (cause, confidence)
    assert ("the memory cgroup counted no OOM kill" in finding.evidence) == (cause == "killed")
