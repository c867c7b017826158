"""envfix diagnose"""

from pathlib import Path
from typing import Annotated

import typer

from envfix import api
from envfix.cli import options
from envfix.cli.report import exit_with, show_verdict
from envfix.cli.terminal import show, show_json


def diagnose(
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOG...", help="The logs of one run; - is standard input."),
    ],
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Name the root cause in the logs of a failed run.

    Example: envfix diagnose slurm-4711.out
    """
    result = api.diagnose(*logs)
    if json:
        show_json(result.to_json())
    else:
        if result.verdict != "fail":
            show(
                "The log shows no failure."
                " A run that hangs in silence leaves none: try `envfix burnin`."
            )
        show_verdict(result)
    exit_with(result, strict=strict)
