"""Whether a failed job is worth another run, and what `run` leaves in a log for `diagnose`."""

from dataclasses import replace

import pytest

from envfix import api
from envfix.diagnose.logs.own_reports import as_line, own_report
from envfix.diagnose.recovery import recovery_from
from envfix.knowledge.observations import observed
from support.cli import envfix
from support.logs import steps


@pytest.mark.parametrize(
    ("name", "action"),
    [
        ("infiniband-transport-error", "retry-elsewhere"),
        ("job-node-lost", "retry-elsewhere"),
        ("xid-during-run", "retry-elsewhere"),
        ("file-system-error", "retry"),
        ("slurm-preempted", "retry"),
        ("user-exception", "stop"),
        # Their causes are those of a node, but every node would fail alike.
        ("cuda-compat-misapplied", "stop"),
        ("geforce-p2p-misreported", "stop"),
        ("no-nvidia-driver", "stop"),
        # Their causes often pass, but these do not.
        ("download-failed", "stop"),
        ("nccl-roce-gid-index", "stop"),
    ],
)
def test_only_a_fault_that_may_not_recur_is_retried(db, name, action):
    recovery = recovery_from(db, db.advisories[name].finding(()), ["n1"])
    assert recovery.action == action
    assert recovery.exclude == (("n1",) if action == "retry-elsewhere" else ())


@pytest.mark.parametrize(
    ("error", "action"),
    [
        ("PermissionError: [Errno 13] Permission denied: '/data/x'", "stop"),
        ("OSError: [Errno 30] Read-only file system: '/data/x'", "stop"),
        ("OSError: [Errno 116] Stale file handle: '/data/Permissions.csv'", "retry"),
    ],
)
def test_a_refused_file_is_told_from_a_lost_one(tmp_path, error, action):
    log = f'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n{error}\n'
    (tmp_path / "log").write_text(log)
    assert api.diagnose(tmp_path / "log").recovery.action == action


STALL = replace(
    observed("job-stalled", ['rank 1 is in "load" (data.py:7)'], "likely"),
    cause="fork-deadlock",
    summary="The job is stuck.",
    remedy="Use spawn.",
)
ENDED = replace(
    STALL, evidence=(*STALL.evidence, "`envfix run --kill-on-stall` then ended the job")
)
AS_RELEASES_WROTE_IT = """\
envfix: error: The job is stuck.
envfix:   cause: fork-deadlock (likely) [job-stalled]
envfix:   | rank 1 is in "load" (data.py:7)
envfix:   remedy: Use spawn.
envfix: ending the job, because of --kill-on-stall
"""


def test_a_report_is_read_from_its_json_whatever_the_wording(db):
    for kill, expected in ((False, STALL), (True, ENDED)):
        log = f"0: envfix: {as_line(STALL, kill_on_stall=kill)}\n0: envfix: it hangs\n"
        assert own_report(db, log) == expected
    assert own_report(db, log + "".join(f"step {n} loss 0.{n}\n" for n in range(9))) is None


@pytest.mark.parametrize("before", ["", 'envfix: for diagnose: {"id": "job-st{step 1}\n'])
def test_a_report_without_a_whole_line_of_json_is_read_from_its_words(db, before):
    assert own_report(db, before + AS_RELEASES_WROTE_IT) == ENDED


@pytest.mark.slow
def test_a_job_that_run_saw_fail_does_not_pass_though_its_errors_went_elsewhere(tmp_path):
    (tmp_path / "steps").write_text(steps() + "Training complete\n")
    log = tmp_path / "job.log"

    def diagnosed(status, later=""):
        ran = envfix("run", "--", "sh", "-c", f"cat steps; exit {status}", cwd=tmp_path)
        log.write_text(ran.out + ran.err + later)
        return envfix("diagnose", log, "--json").json["outcome"]

    assert diagnosed(0) == "finished"
    assert diagnosed(3) == "failed"
    assert diagnosed(3, later=(tmp_path / "steps").read_text()) == "finished"
