"""envfix install"""

from pathlib import Path
from typing import Annotated

import typer

from envfix import api
from envfix.cli import options
from envfix.cli.progress import ShowProgress, asking
from envfix.cli.stages import activation_lines
from envfix.cli.terminal import show


def install(
    lock: Annotated[
        Path, typer.Argument(metavar="LOCK", help="An explicit lock or a conda-lock.yml.")
    ],
    prefix: Annotated[
        Path, typer.Option("-p", "--prefix", metavar="PREFIX", help="The folder to install into.")
    ],
    offline: options.Offline = False,
    yes: options.Yes = False,
) -> None:
    """Install a lock, checking every hash. No conda is needed.

    Example: envfix install env.lock -p ./env
    """
    result = api.install(
        lock, prefix, offline=offline, progress=ShowProgress(), confirm=asking(yes=yes)
    )
    show(f"Installed {lock} in {prefix}" if result.changed else f"{prefix} already holds {lock}")
    for label, line in activation_lines(result.prefix):
        show(line, label=f"{label}: ", wrap=False)
