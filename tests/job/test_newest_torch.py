"""`run`, `diagnose` and the burn-in on whichever torch is PyPI's newest today."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from envfix import api
from support import jobs, newest_torch
from support.cli import REPOSITORY, envfix, environment

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.slow,
    pytest.mark.network,
    pytest.mark.xdist_group("newest-torch"),
]

SCRIPT = jobs.SCRIPTS / "on_new_nccl.py"


@pytest.fixture(scope="module")
def newest(tmp_path_factory):
    """ENVFIX_NEWEST_TORCH names one that support/newest_torch.py has already made."""
    if made := os.environ.get("ENVFIX_NEWEST_TORCH"):
        yield Path(made).absolute()
        return
    prefix = newest_torch.make(tmp_path_factory.mktemp("newest") / "env")
    yield prefix
    shutil.rmtree(prefix)


@pytest.fixture(scope="module")
def dumps():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


@pytest.fixture(scope="module")
def ran(newest, no_driver, dumps):
    def run(*arguments):
        return jobs.run(newest, "python", SCRIPT, *arguments, env=no_driver | jobs.rendezvous(3))

    cases = {case: functools.partial(run, case) for case in ("long-kernel", "slow-start")}
    return jobs.together(cases | {"skipped": lambda: run("skipped", dumps)})


def test_a_skipped_collective_is_named_and_ended(ran):
    job = ran["skipped"]
    finding = job.report["findings"][0]
    assert (finding["id"], finding["cause"]) == ("job-stalled", "collective-mismatch"), job.err
    assert "Rank 1 skipped a collective" in finding["summary"]
    at = jobs.line_of(SCRIPT.name, "wait")
    assert f"rank 1 is in broadcast 7 at {at}" in job.ours
    assert f"ranks 0, 2 are in all_reduce 7 at {at}" in job.ours
    assert (job.code != 0, "ending the job" in job.ours) == (True, True)


def test_its_dumps_show_the_same(ran, dumps):
    finding = api.diagnose(dumps).findings[0]
    assert finding.summary.startswith("Rank 1 skipped a collective")
    assert finding.evidence[0].startswith("rank 1 is in broadcast 7 at on_new_nccl.py:")


@pytest.mark.parametrize("case", ["long-kernel", "slow-start"])
def test_a_healthy_job_is_left_alone(ran, case):
    job = ran[case]
    assert (job.code, job.out.count("finished")) == (0, 3), job.err
    assert "[job-stalled]" not in job.ours


def test_a_short_burn_in_passes(newest, no_driver):
    options = ["--workers", "1", "--sample-shape", "4", "--json"]
    result = envfix("burnin", "-p", newest, *options, env=no_driver)
    assert result.code == 0, result.out
    assert {stage["status"] for stage in result.json["stages"]} == {"pass"}


# The file, a text in it, what takes its place, and what `make newest-torch` must then say.
PLANTED = [
    ("envfix/job/hook/recorder.py", "._device_types", "._kinds", "recorder.py uses _kinds,"),
    ("envfix/job/hook/recorder.py", '"_dump_fr_trace_json"', '"_dump_x"', "uses _dump_x,"),
    ("envfix/job/hook/agent.py", "GroupMember.WORLD", "GroupMember.ALL", "GroupMember.ALL,"),
    ("envfix/job/hook/agent.py", '"_initialized"', '"_is_up"', "agent.py uses _is_up,"),
    ("envfix/burnin/workload/device.py", "cuda.empty_cache", "cuda.purge", "torch.cuda.purge,"),
    ("envfix/diagnose/ranks/places.py", '"_worker_loop"', '"_toil"', "looks for _toil in"),
    ("envfix/diagnose/ranks/places.py", "elastic/agent/", "elastic/spy/", "elastic/spy/, which is"),
    ("envfix/diagnose/ranks/places.py", "|reduce|", "|", "does not know reduce as"),
    (
        "envfix/compat/advisories/no-gpu-visible.toml",
        '"No supported gpu backend found"',
        '"out of range for"',
        "text: torch has 'out of range for', of no-gpu-visible",
    ),
    (
        "maintain/torch-texts.toml",
        "printed = [",
        'printed = ["Heartbeat monitor timed out",',
        "text: torch no longer has 'Heartbeat monitor timed out', of nccl-watchdog-stuck",
    ),
    ("envfix/compat/recorder.toml", 'newest = "2', 'newest = "1', "table: recorder.toml ends at"),
    ("envfix/compat/builds-wheels.toml", " 9.0 10.0", " 10.0", "table: builds-wheels.toml gives"),
]


def test_each_kind_of_mismatch_is_reported(newest, tmp_path):
    """It may report others as well, which are for the scheduled workflow to fail on."""
    shutil.copytree(REPOSITORY / "resolver/envfix", tmp_path / "envfix")
    shutil.copytree(REPOSITORY / "maintain", tmp_path / "maintain")
    for name, text, replacement, _ in PLANTED:
        content = (tmp_path / name).read_text()
        assert text in content, name
        (tmp_path / name).write_text(content.replace(text, replacement))
    done = subprocess.run(
        [sys.executable, tmp_path / "maintain/newest_torch.py", "-p", newest],
        env=environment({"PYTHONPATH": f"{tmp_path}:{REPOSITORY / 'tests'}"}),
        capture_output=True,
        text=True,
    )
    unreported = [said for *_, said in PLANTED if said not in done.stdout]
    assert (done.returncode, unreported) == (1, []), done.stdout + done.stderr
