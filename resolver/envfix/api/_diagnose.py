"""diagnose"""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.api._arguments import Paths, path, paths, text
from envfix.api._results import Result, workflow
from envfix.base.errors import BadInput
from envfix.diagnose.causes import name_cause, with_the_ranks_account
from envfix.diagnose.logs import sources
from envfix.diagnose.logs.outcome import Outcome
from envfix.diagnose.logs.own_reports import own_report, reported_failure
from envfix.diagnose.logs.timeline import Moment, Said
from envfix.diagnose.ranks import dumps
from envfix.diagnose.recovery import Recovery, recovery_from
from envfix.diagnose.scheduler import with_slurms_word
from envfix.environment.reader import read_prefix
from envfix.host import hostlist, slurm_job
from envfix.host.slurm_job import SlurmJob
from envfix.knowledge import database
from envfix.knowledge.conditions import Situation
from envfix.knowledge.finding import Finding, Skipped, errors_among
from envfix.knowledge.observations import observed

_MENDED_BY_PACKAGES = ("library-mismatch", "missing-package")


@dataclass(frozen=True)
class DiagnoseResult(Result):
    """If the run failed, the first finding is the cause."""

    first_rank: int | None  # the rank that failed first, if the logs show it
    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...] = ()
    outcome: Outcome = "unfinished"
    attempts: int = 1  # in one file; all else is of the last
    last_progress: Moment | None = None
    ranks: tuple[Said, ...] = ()  # each rank's first error
    logs: tuple[str, ...] = ()
    job: SlurmJob | None = None
    recovery: Recovery | None = None  # after a failure: whether to run it again


@workflow
def diagnose(
    *logs: Paths, prefix: str | os.PathLike[str] | None = None, job: str | int | None = None
) -> DiagnoseResult:
    """Tells how a run ended, and why, from its log files or folders, or its Slurm `job`.

    Dumps of torch's flight recorder may be among the logs.
    `prefix` is the environment in which it ran.
    """
    given = [each for log in logs for each in paths(log)]
    if not given and job is None:
        raise BadInput("no log was given", hint="name a file or a folder, or a job with --job ID")
    situation = None if prefix is None else Situation(stack=read_prefix(path("prefix", prefix)))
    record = None
    if job is not None:
        record = slurm_job.ask_about(str(job) if isinstance(job, int) else text("job", job))
    files = sources.log_files(given or paths(record.logs if record else ()))

    db = database.current()
    recorded = [file for file in files if dumps.is_dump(file)]
    written = [file for file in files if file not in recorded]
    texts = [(str(file), sources.read_log(db, file, among=len(written))) for file in written]
    is_empty = not any(content.strip() for _, content in texts)
    if is_empty and not record and not recorded:
        hint = "errors go to standard error: give that file too, or add 2>&1"
        raise BadInput("the log is empty", hint=hint)
    diagnosis = name_cause(db, texts, situation)
    if record:
        diagnosis = with_slurms_word(db, diagnosis, record)

    account, skipped = dumps.judge(list(map(dumps.read_dump, recorded))) if recorded else (None, [])
    account = next(filter(None, (own_report(db, content) for _, content in texts)), account)
    if account and diagnosis.outcome != "finished":
        diagnosis = with_the_ranks_account(diagnosis, account)
    if diagnosis.outcome in ("finished", "unfinished"):
        failures = (reported_failure(db, content) for _, content in texts)
        if failure := next(filter(None, failures), None):
            diagnosis = with_the_ranks_account(diagnosis, failure)

    findings, skipped = list(diagnosis.findings), [*diagnosis.skipped, *skipped]
    if diagnosis.outcome == "unfinished" and is_empty and recorded:
        skipped.append(Skipped("how the run ended", "every collective in the dumps has finished"))
    elif diagnosis.outcome == "unfinished":
        findings.insert(0, _just_stops(diagnosis.last_line, record))
    if record and not files:
        skipped.append(Skipped("the job's logs", "none was found; give them beside --job"))
    for file in sources.errors_left_out(files):
        skipped.append(Skipped(str(file), "errors go to that file, and it was not given"))
    if prefix is not None and diagnosis.outcome == "failed" and findings:
        findings[0] = _with_fix(db, findings[0], path("prefix", prefix), texts)
    return DiagnoseResult(
        first_rank=diagnosis.first_rank,
        findings=tuple(findings),
        skipped=tuple(skipped),
        outcome=diagnosis.outcome,
        attempts=diagnosis.attempts,
        last_progress=diagnosis.last_progress,
        ranks=diagnosis.ranks,
        logs=tuple(map(str, files)),
        job=record,
        recovery=_recovery(db, findings, record),
    )


def _with_fix(
    db: database.Database, cause: Finding, prefix: Path, logs: list[tuple[str, str]]
) -> Finding:
    """Offers the command that repairs the environment, if other packages may mend the cause."""
    if cause.cause not in _MENDED_BY_PACKAGES:
        return cause
    from envfix.burnin.requirements.logged import failure_in  # slow to import

    for name, content in logs:
        if os.path.isfile(name) and failure_in(db, content):
            words = ["-p", str(prefix.absolute()), "--log", os.path.abspath(name)]
            return replace(cause, command=shlex.join(["envfix", "fix", *words]))
    return cause


def _recovery(
    db: database.Database, findings: list[Finding], job: SlurmJob | None
) -> Recovery | None:
    errors = errors_among(findings)
    nodes = hostlist.expand(job.nodes) if job else []
    return recovery_from(db, errors[0], nodes if len(nodes) == 1 else ()) if errors else None


def _just_stops(last: Moment | None, job: SlurmJob | None) -> Finding:
    evidence = [str(job)] if job else []
    if last:
        when = f", at {last.time}" if last.time else ""
        evidence.append(f"the last line{when}: {last.text}")
    return observed("log-just-stops", evidence)
