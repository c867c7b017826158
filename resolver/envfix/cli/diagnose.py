"""envfix diagnose"""

from pathlib import Path
from typing import Annotated

import typer

from envfix import api
from envfix.base.text import join_names
from envfix.cli import options
from envfix.cli.report import exit_with, show_verdict
from envfix.cli.terminal import show, show_json

_OUTCOMES = {
    "finished": "The run finished.",
    "failed": "The run failed.",
    "interrupted": "The run was interrupted.",
    "unfinished": "The log shows no failure, and no end.",
}


def diagnose(
    logs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[LOG]...",
            help="One run's logs or flight-recorder dumps, or their folder; - is standard input.",
        ),
    ] = None,
    job: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Ask Slurm where this job's logs are and how it ended."),
    ] = None,
    prefix: Annotated[
        Path | None,
        typer.Option("-p", "--prefix", metavar="PREFIX", help="The environment in which it ran."),
    ] = None,
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Tell from its logs how a run ended, and name the root cause.

    Example: envfix diagnose slurm-4711.out
    """
    result = api.diagnose(*(logs or ()), prefix=prefix, job=job)
    if json:
        show_json(result.to_json())
    else:
        _show_the_end(result, were_named=result.logs == tuple(map(str, logs or ())))
        show_verdict(result)
    exit_with(result, strict=strict)


def _show_the_end(result: api.DiagnoseResult, *, were_named: bool) -> None:
    show(_OUTCOMES[result.outcome])
    if result.logs and not were_named:
        show(join_names(result.logs), label="  logs: ")
    if result.attempts > 1:
        show(f"{result.attempts} in one file; this is about the last", label="  attempts: ")
    if progress := result.last_progress:
        is_news = progress.time and progress.time not in progress.text
        when = f" at {progress.time}" if is_news else ""
        show(progress.text, label=f"  last progress{when}: ")
    if len(result.ranks) > 1 or any(len(said.ranks) > 1 for said in result.ranks):
        for said in result.ranks:
            noun = "rank" if len(said.ranks) == 1 else "ranks"
            show(said.text, label=f"  {noun} {join_names(map(str, said.ranks), 8)}: ")
