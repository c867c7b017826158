"""The smoke stage: the project's own proof, run in the activated environment."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.progress import Progress
from envfix.burnin.commands import Command, guarded_folder, run_all
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import Report, StageReport
from envfix.burnin.requirements.importing import OWN_COMMAND, ImportFailure
from envfix.burnin.requirements.judging import obstacle_in
from envfix.burnin.requirements.logged import failure_in
from envfix.diagnose.logs.lines import without_secrets
from envfix.diagnose.logs.sources import read_log
from envfix.environment import activation
from envfix.knowledge import database
from envfix.knowledge.finding import Finding, Skipped, errors_among, ranked
from envfix.knowledge.observations import observed

SMOKE = "smoke"
_LINES_SHOWN = 12
_LONGEST_LINE = 300


@dataclass(frozen=True)
class SmokeRun:
    stage: StageReport
    failure: ImportFailure | None = None
    findings: tuple[Finding, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    logs: str | None = None

    def joined_to(self, report: Report) -> Report:
        return replace(
            report,
            stages=(*report.stages, self.stage),
            findings=ranked([*self.findings, *report.findings]),
            skipped=(*report.skipped, *self.skipped),
            logs=self.logs or report.logs,
        )

    def discard_logs(self) -> None:
        if self.logs:
            shutil.rmtree(self.logs, ignore_errors=True)


def with_smoke(
    report: Report,
    line: str,
    prefix: Path,
    options: BurninOptions,
    environ: Mapping[str, str],
    progress: Progress,
) -> Report:
    """`report`, with a last stage that runs `line` unless something has failed."""
    if errors_among(report.findings):
        return replace(report, stages=(*report.stages, StageReport(SMOKE, "not run")))
    environ = activation.activated(prefix, environ)
    with progress.step(f"Burn-in: {SMOKE}"):
        run = run_smoke(database.current(), line, options, environ, lacks_gpus=report.gpus_untried)
    return run.joined_to(report)


def run_smoke(
    db: database.Database,
    line: str,
    options: BurninOptions,
    environ: Mapping[str, str],
    *,
    lacks_gpus: bool = False,
) -> SmokeRun:
    """Has bash run `line` in the working folder. `environ` activates the environment."""
    with guarded_folder(options.log_dir) as folder:
        log = folder / "smoke.log"
        # Without pipefail, `python train.py | tee log` would always pass.
        command = Command(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=Path.cwd(),
            log=log,
            pulse=log,
            idle_timeout=options.stall_timeout,
        )
        (ended,) = run_all([command], folder, {"PYTHONUNBUFFERED": "1", **environ})
    stage = StageReport(SMOKE, "pass", round(ended.seconds, 2), str(ended), {"status": ended.code})
    if ended.code == 0:
        shutil.rmtree(folder, ignore_errors=True)
        return SmokeRun(stage)

    try:
        text = read_log(db, log, among=1)
    except BadInput:  # a command may print anything
        text = ended.tail
    last = [each for each in text.splitlines() if each.strip()][-_LINES_SHOWN:]
    lines = [without_secrets(each)[:_LONGEST_LINE] for each in last]
    # Only its last words count: many libraries warn of a missing driver, and go on.
    if lacks_gpus and (reason := obstacle_in(db, "\n".join(lines[-3:]), {"gpu"})):
        skipped = (Skipped(SMOKE, reason),)
        return SmokeRun(replace(stage, status="warn"), skipped=skipped, logs=str(folder))
    # The command is not repeated, since any of its words may be a password.
    finding = observed("smoke-failed", [f"the command {ended}", *lines])
    failure = failure_in(db, text) or ImportFailure(OWN_COMMAND, exit=ended)
    return SmokeRun(replace(stage, status="fail"), failure, (finding,), logs=str(folder))
