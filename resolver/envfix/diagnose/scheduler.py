"""Joins what Slurm says of a job's end with what its logs say."""

import signal
from dataclasses import replace

from envfix.diagnose.causes import Diagnosis
from envfix.diagnose.logs.outcome import Outcome
from envfix.host.slurm_job import SlurmJob
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed

_STOPPED = {
    "TIMEOUT": "slurm-time-limit",
    "DEADLINE": "slurm-time-limit",
    "CANCELLED": "slurm-cancelled",
    "PREEMPTED": "slurm-preempted",
    "NODE_FAIL": "slurm-preempted",
}


def with_slurms_word(db: Database, diagnosis: Diagnosis, job: SlurmJob) -> Diagnosis:
    """A script's exit code is that of its last command, so COMPLETED excuses no error in a log."""
    from_log = next((each for each in diagnosis.findings if each.severity == "error"), None)
    others = tuple(each for each in diagnosis.findings if each is not from_log)
    stated = _stated(db, job)
    if stated is None and from_log is None:
        return replace(diagnosis, outcome="finished" if job.state == "COMPLETED" else "unfinished")

    outcome: Outcome = diagnosis.outcome
    if stated and (from_log is None or _says_more(stated, from_log)):
        cause = replace(stated, evidence=(*stated.evidence, *(from_log or stated).evidence))
        outcome = "interrupted" if stated.cause == "killed" else "failed"
    else:
        assert from_log
        cause = replace(from_log, evidence=(*from_log.evidence, str(job)))
    remedy = cause.remedy.replace("-j JOB", f"-j {job.id}")
    cause = replace(cause, evidence=tuple(dict.fromkeys(cause.evidence)), remedy=remedy)
    return replace(diagnosis, findings=(cause, *others), outcome=outcome)


def _stated(db: Database, job: SlurmJob) -> Finding | None:
    if job.state == "OUT_OF_MEMORY":
        return db.advisories["host-oom-sigkill"].finding([str(job)])
    if job.state in _STOPPED:
        return db.advisories[_STOPPED[job.state]].finding([str(job)])
    if job.state not in ("FAILED", "BOOT_FAIL"):
        return None
    if job.signal == signal.SIGKILL or job.exit_code == 128 + signal.SIGKILL:
        return db.advisories["host-oom-sigkill"].finding([str(job)], "possible")
    return observed("unknown-failure", [str(job)], "possible", variant="aftermath")


def _says_more(stated: Finding, from_log: Finding) -> bool:
    if stated.confidence != "certain" or stated.id == from_log.id:
        return False
    is_guess = from_log.id == "host-oom-sigkill" and from_log.confidence != "certain"
    is_vague = from_log.cause == "killed" or is_guess
    return stated.cause == "host-oom" or is_vague
