"""--smoke: the project's own proof."""

import os
from dataclasses import replace

import pytest

from envfix.base.progress import QUIET
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import GPU_STAGES, Report
from envfix.burnin.smoke import with_smoke
from envfix.knowledge.finding import Skipped
from support.cli import envfix
from support.packages import Packages

PASSED = Report.without_stages("gloo", ())


@pytest.fixture
def smoke(tmp_path, monkeypatch):
    packages = Packages(tmp_path / "env")
    packages.pip("mine", {"mine.py": ""})
    monkeypatch.chdir(tmp_path)
    options = BurninOptions(stall_timeout=1, log_dir=tmp_path / "logs")
    environ = {"PATH": os.environ["PATH"]}
    return lambda line, report=PASSED: with_smoke(
        report, line, packages.prefix, options, environ, QUIET
    )


def test_it_runs_in_the_activated_environment_and_the_working_folder(smoke, tmp_path):
    report = smoke("python -c 'import mine' && touch ran")
    assert (report.stages[-1].status, report.findings) == ("pass", ())
    assert (tmp_path / "ran").exists()


def test_a_failure_shows_its_last_lines_and_nothing_runs_after_one(smoke):
    report = smoke("(seq 100; printf '\\033[31mno data\\n'; exit 3) | cat")
    first, *_, before_last, last = report.findings[0].evidence
    assert (first[-20:], before_last, last) == ("exited with status 3", "100", "no data")
    assert smoke("true", report).stages[-1].status == "not run"


def test_a_failure_whose_output_is_no_text_is_still_a_failure(smoke):
    assert smoke("printf '\\377\\377\\377\\377'; exit 1").stages[-1].status == "fail"


def test_one_that_hangs_is_ended(smoke):
    assert "made no progress" in smoke("sleep 99").findings[0].evidence[0]


def test_one_that_needs_the_targets_gpus_is_skipped_on_a_login_node(smoke):
    line = "echo Found no NVIDIA driver on your system; false"
    assert smoke(line).stages[-1].status == "fail"
    report = smoke(line, replace(PASSED, skipped=(Skipped(GPU_STAGES, "not here"),)))
    assert (report.findings, report.skipped[-1].what) == ((), "smoke")


def test_an_empty_command_proves_nothing(tmp_path):
    result = envfix("up", "--smoke", " ", cwd=tmp_path)
    assert result.code == 2 and "is not a command" in result.err
