"""A job never gets another's error from a log that both write, and keeps its own."""

import functools
import json
import subprocess
import sys

import pytest

from envfix.job.messages import UNSEEN
from envfix.job.shared_log import Claim, Stretch, other_writers
from envfix.job.writers import Counts
from support import jobs
from support.cli import ENVFIX, environment
from support.tiny_torch import stand_in_for_torch

PRELUDE = """
import os, sys, threading, time
ECC = "CUDA error: uncorrectable ECC error encountered"
def wait_for(name, busy=False):
    while not os.path.exists(name):
        time.sleep(0.02)
        if busy:
            with open(os.devnull, "w") as file: file.write(9999 * "x")
def done(name): open(name, "w").close()
"""
PROGRAMS = {
    # The pauses keep the neighbour's lines apart from what Python and envfix write at either end.
    "idle": "time.sleep(3); done('up'); wait_for('said'); time.sleep(3); sys.exit(2)",
    "busy": "done('up'); wait_for('said', busy=True); sys.exit(2)",
    "own_bug": "import torch; time.sleep(2); done('up'); wait_for('said', busy=True); {}['lr']",
    "ecc": "wait_for('up'); raise RuntimeError(ECC)",
    "lingers": "wait_for('up'); print('RuntimeError:', ECC, flush=True); done('said'); wait_for('a.json')",
    "by_child": "done('up'); os.system(f'echo RuntimeError: {ECC}'); wait_for('up', True); sys.exit(1)",
    "silent": "wait_for('a.json')",
    "chatters": "while not os.path.exists('a.json'): print('step', flush=True); time.sleep(0.1)",
    "hangs": "import torch; time.sleep(40)",
}
# As on another node, its descriptors 1 and 2 do not show that it writes to the log.
UNSEEN_RUN = "ln log alias; $RUN -- $PY ecc.py >>alias 2>&1; touch said"
SCRIPTS = {
    "two runs": "$A idle.py >>log 2>&1 & $RUN -- $PY ecc.py >>log 2>&1; touch said",
    "a plain program": "exec >log 2>&1; $PY lingers.py & $A busy.py",
    "an unseen writer": f"touch log; $A idle.py >>log 2>&1 & {UNSEEN_RUN}",
    "its own bug": "exec >log 2>&1; $PY lingers.py & $A own_bug.py",
    "alone": "exec >log 2>&1; echo start; $PY silent.py & $A by_child.py",
    "a stall": "exec >log 2>&1; $PY chatters.py & $RUN $STRICT --report a.json -- $PY hangs.py",
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory, no_driver):
    def run(script, folder):
        stand_in_for_torch(folder)
        for name, program in PROGRAMS.items():
            (folder / f"{name}.py").write_text(PRELUDE + program)
        variables = {
            "PY": sys.executable,
            "RUN": f"{ENVFIX} run",
            "A": f"{ENVFIX} run --report a.json -- {sys.executable}",
            "STRICT": " ".join(jobs.STRICT),
        }
        env = environment(no_driver | variables)
        subprocess.run(["bash", "-c", f"{script}; wait"], cwd=folder, env=env, timeout=120)
        report = json.loads((folder / "a.json").read_text())
        ids = [each["id"] for each in report["findings"] if each["severity"] == "error"]
        shown = any(each["id"] == "job-shared-log" for each in report["findings"])
        return ids[:1], report["recovery"] and report["recovery"]["action"], shown

    return jobs.together(
        {
            name: functools.partial(run, script, tmp_path_factory.mktemp("log"))
            for name, script in SCRIPTS.items()
        }
    )


@pytest.mark.slow
@pytest.mark.xdist_group("shared-log")
class TestRealJobs:
    @pytest.mark.parametrize("neighbour", ["two runs", "a plain program", "an unseen writer"])
    def test_a_neighbours_error_is_shown_but_not_acted_on(self, reports, neighbour):
        assert reports[neighbour] == (["job-failed"], "stop", True)

    def test_a_traceback_that_the_job_told_the_hook_is_its_own(self, reports):
        assert reports["its own bug"][:2] == (["user-exception"], "stop")

    def test_holders_that_write_nothing_take_nothing_from_the_diagnosis(self, reports):
        assert reports["alone"][1:] == ("retry-elsewhere", False)

    def test_a_neighbours_output_does_not_hide_a_stall(self, reports):
        assert reports["a stall"][0] == ["job-stalled"]


def stretch(start, end, job, **more):
    return Stretch(((start, end),), Counts(job, **more))


@pytest.mark.parametrize(
    ("stretches", "claims", "expected"),
    [
        ([stretch(0, 50, 900), stretch(50, 90, None)], [], [set(), set()]),
        ([stretch(0, 50, 0, envfix=70), stretch(50, 90, 900)], [], [set(), set()]),
        # The script's own `echo` says nothing of later output. A writer that cannot be seen does.
        ([stretch(0, 50, 0, ancestors=50), stretch(50, 90, 900)], [], [{UNSEEN}, set()]),
        ([stretch(0, 50, 0), stretch(50, 90, 900)], [], [{UNSEEN}, {UNSEEN}]),
        (
            [stretch(0, 50, 50, holders={"a": 9}), stretch(50, 90, 900, holders={"a": 9})],
            [],
            [set(), {"a"}],
        ),
        ([stretch(0, 50, 900), stretch(50, 90, 900)], [Claim("b", 50, 60)], [set(), {"b"}]),
        ([stretch(0, 50, 0).followed_by(stretch(50, 90, 900))], [], [{UNSEEN}]),
    ],
)
def test_who_else_may_have_written(stretches, claims, expected):
    assert other_writers(stretches, [claims]) == expected
