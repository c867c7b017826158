"""envfix lock"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from envfix import api
from envfix.cli import options
from envfix.cli.progress import ShowProgress, asking

Output = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write the lock here.")
]
From = Annotated[
    Path | None,
    typer.Option(
        "--from", metavar="PREFIX", help="Take the packages of this environment, or of this lock."
    ),
]
Check = Annotated[
    bool, typer.Option("--check", help="Exit with 1 if a lock no longer follows from the settings.")
]


@options.with_lock_options
def lock(
    output: Output = None,
    source: From = None,
    check: Check = False,
    yes: options.Yes = False,
    **shared: Any,
) -> None:
    """Lock a PyTorch stack that fits the target.

    Example: envfix lock torchvision --gpus 2 -o env.lock
    """
    specs = shared.pop("specs") or ()
    result = api.lock(
        *specs,
        output=output,
        from_=source,
        check=check,
        progress=ShowProgress(),
        confirm=asking(yes=yes),
        **shared,
    )
    if result.path is None and not check:
        sys.stdout.write(result.text)
