"""`run`, `diagnose` and the burn-in on whichever torch is PyPI's newest today."""

import functools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from envfix import api
from support import jobs, newest_torch
from support.cli import envfix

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
