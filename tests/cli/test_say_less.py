"""What a report leaves out."""

from pathlib import Path

import pytest

from envfix import api
from envfix.base.progress import Progress
from envfix.burnin.report import StageReport
from envfix.cli.report import show_finding
from envfix.cli.stages import show_burn_in
from envfix.cli.terminal import show_error


def report(*stages):
    changed = {"OMP_NUM_THREADS": "1"}
    return api.FixResult("gloo", ("cpu",), stages, (), changed_variables=changed, prefix=Path())


def test_stages_that_did_not_run_share_a_line(capsys):
    rest = (StageReport(name, "not run") for name in ("compute", "ddp"))
    show_burn_in(report(StageReport("import", "fail", 1.0), *rest))
    out = capsys.readouterr().out
    assert "  not run: compute, ddp\n" in out and "OMP_NUM_THREADS" in out


def test_a_pass_does_not_list_the_variables(capsys):
    show_burn_in(report(StageReport("import", "pass", 1.0)))
    assert "OMP_NUM_THREADS" not in capsys.readouterr().out


def test_a_jobs_report_has_no_folklore_and_one_name_for_the_cause(db, capsys):
    show_finding(db.advisories["host-oom-sigkill"].finding(["killed"]), lead="envfix: ")
    out = capsys.readouterr().out
    assert "will not help" not in out and "(certain)" not in out
    assert "[host-oom-sigkill]\nenvfix:   cause: host-oom\n" in out


def test_a_no_is_not_an_error(capsys):
    class Refusing(Progress):
        def agrees(self, concern):
            return False

    with pytest.raises(api.Declined) as declined:
        Refusing().ask("this removes tqdm")
    show_error(declined.value)
    assert (capsys.readouterr().err, declined.value.exit_code) == (
        "Stopped. Nothing has changed.\n",
        1,
    )
