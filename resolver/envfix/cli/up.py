"""envfix up"""

from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from envfix import api
from envfix.burnin.plan import BurninOptions
from envfix.cli import options
from envfix.cli.progress import ShowProgress, asking
from envfix.cli.report import exit_with
from envfix.cli.stages import activation_lines, show_burn_in
from envfix.cli.terminal import show, show_json

Output = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="Default: env.lock.")
]
Smoke = Annotated[
    str | None,
    typer.Option(metavar="COMMAND", help="The project's own proof, run in the new environment."),
]


@options.with_lock_options
def up(
    prefix: options.ProjectPrefix = None,
    output: Output = None,
    ranks: options.Ranks = BurninOptions.ranks,
    duration: options.Duration = BurninOptions.duration,
    stall_timeout: options.StallTimeout = BurninOptions.stall_timeout,
    no_triage: options.NoTriage = False,
    smoke: Smoke = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    json: options.Json = False,
    strict: options.Strict = False,
    **shared: Any,
) -> None:
    """Lock what the project asks for, install it for this machine, and prove it.

    Example: envfix up torchvision --gpus 2
    """
    specs = shared.pop("specs") or ()
    result = api.up(
        *specs,
        prefix=prefix,
        output=output,
        ranks=ranks,
        duration=duration,
        stall_timeout=stall_timeout,
        no_triage=no_triage,
        smoke=smoke,
        dry_run=dry_run,
        progress=ShowProgress(),
        confirm=asking(yes=yes),
        **shared,
    )
    finish(result, json=json, strict=strict, is_first=True)


def finish(result: "api.UpResult", *, json: bool, strict: bool, is_first: bool) -> NoReturn:
    """`is_first` adds how to activate the environment."""
    if json:
        show_json(result.to_json())
        exit_with(result, strict=strict)
    if result.dry_run:
        show(f"nothing has changed ({result.changes.summary()}).", label="dry run: ")
        raise typer.Exit
    if result.no_install:
        show("`envfix up` installs and proves it.", label="not installed: ")
        exit_with(result, strict=strict)
    closing = activation_lines(result.prefix) if is_first and result.verdict != "fail" else []
    if result.taken_back:
        closing.append(("taken back", "the lock and the environment are as they were"))
        if result.unproven:
            closing.append(("to install it unproven", result.unproven))
    elif result.next:
        closing.append(("run on a GPU node", result.next))
    show_burn_in(result, closing)
    exit_with(result, strict=strict)
