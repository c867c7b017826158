"""envfix list"""

from pathlib import Path
from typing import Annotated

import typer

from envfix import api
from envfix.base.text import join_names, plural
from envfix.cli import options
from envfix.cli.progress import ShowProgress
from envfix.cli.terminal import show, show_json


def list_locked(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Show what asked for this package.")
    ] = None,
    target: options.Target = None,
    prefix: options.ProjectPrefix = None,
    output: options.ProjectLock = Path("env.lock"),
    json: options.Json = False,
) -> None:
    """Show what is locked, and why.

    Example: envfix list
    """
    result = api.list_locked(
        name, target=target, prefix=prefix, output=output, progress=ShowProgress()
    )
    if json:
        show_json(result.to_json())
        return
    rows = [(each.name, each.version, each.source, _why(each)) for each in result.packages]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, [*widths, 0], strict=True))
        show("  ".join(cells).rstrip(), wrap=False)
    if name is None:
        show(f"{plural(len(rows), 'package')} in {result.lock}", err=True)
    if not result.is_installed:
        show(f"{result.lock} is not installed, so what needs which is not shown.", err=True)


def _why(package: "api.ListedPackage") -> str:
    parts = list(package.asked_for)
    if package.needed_by and not parts:
        parts.append(f"needed by {join_names(package.needed_by, 4)}")
    parts += [f"{target} has {number}" for target, number in package.other_targets.items()]
    return "; ".join(parts)
