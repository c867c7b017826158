"""Real ranks go wrong in each way, and `run` names the rank and the line."""

import functools
import re

import pytest

from support import jobs
from support.cli import envfix

pytestmark = [pytest.mark.slow, pytest.mark.network]

HANGS = jobs.SCRIPTS / "hangs.py"
at = functools.partial(jobs.line_of, "hangs.py")

# For each fault: the summary, the line of rank 1, and the cause.
FAULTS = {
    "skipped": ("Rank 1 skipped a collective", "end", "collective-mismatch"),
    "another": ("Rank 1 called another collective", "stray", "collective-mismatch"),
    "shape": ("Rank 1 passed another shape", "reduce", "collective-mismatch"),
    "exited": ("Rank 1 exited early", "exit", "collective-mismatch"),
    "ran-out": ("Rank 1 ran out of batches", "end", "collective-mismatch"),
    "loader": ("No batch comes from the DataLoader of rank 1", "batch", "hang"),
}


def forked(prefix, fault, ranks, env):
    return jobs.run(prefix, "python", HANGS, fault, env=env | jobs.rendezvous(ranks))


class ThreeRanks:
    @pytest.fixture(scope="class")
    @staticmethod
    def ran(request, no_driver):
        prefix = request.getfixturevalue(request.cls.environment)
        faults = [*FAULTS, "gil", "slow"]
        return jobs.together(
            {fault: functools.partial(forked, prefix, fault, 3, no_driver) for fault in faults}
        )

    @pytest.mark.parametrize("fault", FAULTS)
    def test_the_rank_and_the_line_are_named(self, ran, fault):
        summary, comment, cause = FAULTS[fault]
        job = ran[fault]
        finding = job.report["findings"][0]
        assert job.code != 0
        assert (summary in finding["summary"], finding["cause"]) == (True, cause), job.err
        assert re.search(rf"\| rank 1 .*{at(comment)}\b", job.ours), job.ours
        # gloo aborts one of the others for a shape, and that one leaves no stack.
        other = "[02]" if fault == "shape" else "0"
        waits = rf"\| ranks? {other}\b.* all_reduce.* at {at('reduce')}\b"
        assert re.search(waits, job.ours), job.ours
        assert job.ours.count("cause: ") == 1, job.ours

    def test_a_rank_that_holds_its_gil_is_named_and_ended(self, ran):
        job = ran["gil"]
        assert job.code != 0
        assert "a collective that rank 1 did not reach" in job.ours
        assert "rank 1 is at <compiled code that holds the GIL>" in job.ours

    def test_the_stuck_worker_is_shown(self, ran):
        assert f"of rank 1 is in __getitem__ at {at('worker')}" in ran["loader"].ours

    def test_a_slow_rank_is_named_and_left_alone(self, ran):
        job = ran["slow"]
        assert (job.code, job.out.count("finished")) == (0, 3), job.err
        assert "slow, not stuck: the other ranks wait for rank 1" in job.ours
        assert f"rank 1 is working at {at('work')}" in job.ours

    def test_only_a_hang_that_may_pass_is_worth_another_run(self, ran):
        actions = {fault: ran[fault].report["recovery"]["action"] for fault in [*FAULTS, "gil"]}
        assert {fault for fault in actions if actions[fault] == "retry"} == {"loader", "gil"}


@pytest.mark.xdist_group("hangs-oldest")
class TestOldest(ThreeRanks):
    environment = "oldest"

    def test_it_says_what_cannot_be_seen(self, ran):
        assert ran["skipped"].ours.count("only stacks are seen") == 1


@pytest.mark.xdist_group("hangs-middle")
@pytest.mark.heavy
class TestMiddle(ThreeRanks):
    environment = "middle"


@pytest.mark.xdist_group("hangs-modern")
class TestModern(ThreeRanks):
    environment = "modern"

    def test_the_recorder_numbers_the_collectives(self, ran):
        assert f"ranks 0, 2 are in all_reduce 6 at {at('reduce')} (step = 5)" in ran["another"].ours


@pytest.mark.xdist_group("hangs-two")
class TestTwoRanks:
    @pytest.fixture(scope="class")
    @staticmethod
    def ran(modern, oldest, no_driver):
        torchrun = ["torchrun", "--standalone", "--nproc-per-node=2", HANGS]
        return jobs.together(
            {
                "another": lambda: jobs.run(modern, *torchrun, "another", env=no_driver),
                "skipped": lambda: forked(oldest, "skipped", 2, no_driver),
                "shape": lambda: forked(oldest, "shape", 2, no_driver),
                "no hook": lambda: jobs.run(
                    oldest,
                    *["timeout", "20", "python", HANGS, "another"],
                    options=[*jobs.STRICT, "--no-hook"],
                    env=no_driver | jobs.rendezvous(2),
                ),
            }
        )

    @pytest.mark.parametrize(
        ("fault", "comment"), [("another", "stray"), ("skipped", "end"), ("shape", "reduce")]
    )
    def test_both_sides_are_shown_and_nobody_is_accused(self, ran, fault, comment):
        finding = ran[fault].report["findings"][0]
        assert finding["cause"] == "collective-mismatch"
        assert not re.search(r"[Rr]ank [0-9]", finding["summary"])
        first, second = finding["evidence"][:2]
        assert first.startswith("rank 0 ")
        assert ("a tensor smaller than a peer's" if fault == "shape" else at("reduce")) in first
        assert second.startswith("rank 1 ") and at(comment) in second

    def test_its_own_signal_is_not_somebody_elses(self, ran):
        job = ran["another"]
        assert "death signal" in job.err
        assert [finding["id"] for finding in job.report["findings"]] == ["job-stalled"]
        later = envfix("diagnose", "-", "--json", input=job.err)
        assert later.causes == ["collective-mismatch"]
        assert "--kill-on-stall` then ended the job" in later.evidence

    def test_without_hook_and_ptrace_it_says_so_and_ends_nothing(self, ran):
        job = ran["no hook"]
        assert job.code == 124  # from `timeout`
        assert job.ours.startswith("without the hook, stacks and collectives cannot be seen")
        assert "may be stuck" in job.ours
        assert "ending the job" not in job.ours
