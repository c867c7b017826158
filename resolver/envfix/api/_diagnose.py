"""diagnose"""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from envfix.advice import database
from envfix.advice.causes import name_cause
from envfix.advice.finding import Finding, Skipped
from envfix.advice.logs.excerpts import excerpts
from envfix.api._arguments import Paths, paths
from envfix.api._results import Result, workflow
from envfix.errors import BadInput
from envfix.files import open_input


@dataclass(frozen=True)
class DiagnoseResult(Result):
    """If the run failed, the first finding is the cause."""

    first_rank: int | None  # the rank that failed first, if the logs show it
    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...] = ()


@workflow
def diagnose(*logs: Paths) -> DiagnoseResult:
    """Names the root cause in the log files of one run."""
    files = [path for log in logs for path in paths(log)]
    if not files:
        raise BadInput("no log was given")
    db = database.current()
    texts = [(str(path), _read(db, path)) for path in files]
    if not any(text.strip() for _, text in texts):
        hint = "errors go to standard error: give that file too, or add 2>&1"
        raise BadInput("the log is empty", hint=hint)
    diagnosis = name_cause(db, texts)
    return DiagnoseResult(diagnosis.first_rank, diagnosis.findings, diagnosis.skipped)


def _read(db: database.Database, path: Path) -> str:
    if os.path.isdir(path):
        hint = (
            f"give the logs of one run that are in it: envfix diagnose {shlex.quote(str(path))}/*"
        )
        raise BadInput(f"{path} is a folder", hint=hint)
    try:
        with open_input(path) as stream:
            text = excerpts(db, stream)
    except OSError as error:
        raise BadInput(f"cannot read the log {path}: {error.strerror}") from None
    if text.count("\N{REPLACEMENT CHARACTER}") > len(text) / 4:
        hint = f"if it is compressed: zcat {path} | envfix diagnose -"
        raise BadInput(f"{path} is not text", hint=hint)
    return text
