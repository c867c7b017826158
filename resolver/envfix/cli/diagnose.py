"""envfix diagnose"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from envfix.advice import database
from envfix.cli import options
from envfix.cli.report import conclude
from envfix.cli.terminal import show
from envfix.errors import BadInput


def diagnose(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="The logs of one run; - is standard input.")],
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Name the root cause in the logs of a failed run.

    Example: envfix diagnose slurm-4711.out
    """
    from envfix.advice.logs import diagnosis

    db = database.current()
    texts = [(str(path), _read(db, path)) for path in logs]
    if not any(text.strip() for _, text in texts):
        raise BadInput("the log is empty", hint="errors go to standard error: give that file too, or add 2>&1")
    found = diagnosis.diagnose(db, texts)
    if not json and not any(finding.severity == "error" for finding in found.findings):
        show("The log shows no failure. A run that hangs in silence leaves none: try `envfix burnin`.")
    conclude(found.findings, document={"first_rank": found.first_rank} if json else None, strict=strict)


def _read(db: database.Database, path: Path) -> str:
    from envfix.advice.logs.excerpts import excerpts

    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as stream:
            text = excerpts(db, stream)
    except OSError as error:
        raise BadInput(f"cannot read the log {path}: {error.strerror}") from None
    if text.count("\ufffd") > len(text) / 4:
        raise BadInput(f"{path} is not text", hint=f"if it is compressed: zcat {path} | envfix diagnose -")
    return text
