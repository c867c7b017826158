"""envfix diff"""

from pathlib import Path
from typing import Annotated

import typer

from envfix import api
from envfix.cli import options
from envfix.cli.terminal import show, show_json

_HELP = "A lock or an environment."


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help=_HELP)],
    new: Annotated[Path, typer.Argument(metavar="NEW", help=_HELP)],
    json: options.Json = False,
) -> None:
    """Show which packages differ between two locks or environments.

    Example: envfix diff env.lock ./env
    """
    result = api.diff(old, new)
    if json:
        show_json(result.to_json())
        return
    for line in (*result.lines(), result.summary()):
        show(line, wrap=False)
