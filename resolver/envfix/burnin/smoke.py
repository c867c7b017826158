"""The smoke stage: the project's own proof, run in the activated environment."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from envfix.base.progress import Progress
from envfix.base.text import one_line
from envfix.burnin.commands import Command, guarded_folder, run_all
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import Report, StageReport
from envfix.burnin.requirements.judging import obstacle_in
from envfix.environment import activation
from envfix.knowledge import database
from envfix.knowledge.finding import Skipped, errors_among, ranked
from envfix.knowledge.observations import observed

_NAME = "smoke"
_LINES_SHOWN = 12
_LONGEST_LINE = 300


def with_smoke(
    report: Report,
    line: str,
    prefix: Path,
    options: BurninOptions,
    environ: Mapping[str, str],
    progress: Progress,
) -> Report:
    """`report`, with a last stage in which bash runs `line` in the working folder."""
    if errors_among(report.findings):
        return replace(report, stages=(*report.stages, StageReport(_NAME, "not run")))
    environ = {"PYTHONUNBUFFERED": "1", **activation.activated(prefix, environ)}
    with progress.step(f"Burn-in: {_NAME}"), guarded_folder(options.log_dir) as folder:
        log = folder / "smoke.log"
        # Without pipefail, `python train.py | tee log` would always pass.
        command = Command(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=Path.cwd(),
            log=log,
            pulse=log,
            idle_timeout=options.stall_timeout,
        )
        (ended,) = run_all([command], folder, environ)
    stage = StageReport(_NAME, "pass", round(ended.seconds, 2), str(ended), {"status": ended.code})
    if ended.code == 0:
        shutil.rmtree(folder, ignore_errors=True)
        return replace(report, stages=(*report.stages, stage))

    lines = [one_line(each)[:_LONGEST_LINE] for each in ended.tail.splitlines() if each.strip()]
    report = replace(report, logs=str(folder))
    # Only its last words count: many libraries warn of a missing driver, and go on.
    if report.gpus_untried and (
        reason := obstacle_in(database.current(), "\n".join(lines[-3:]), {"gpu"})
    ):
        stages = (*report.stages, replace(stage, status="warn"))
        return replace(report, stages=stages, skipped=(*report.skipped, Skipped(_NAME, reason)))
    finding = observed("smoke-failed", [f"`{one_line(line)}` {ended}", *lines[-_LINES_SHOWN:]])
    return replace(
        report,
        stages=(*report.stages, replace(stage, status="fail")),
        findings=ranked([finding, *report.findings]),
    )
