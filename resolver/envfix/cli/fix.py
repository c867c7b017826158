"""envfix fix"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from envfix import api
from envfix.burnin.plan import BurninOptions
from envfix.cli import options
from envfix.cli.progress import ShowProgress, asking
from envfix.cli.report import exit_with
from envfix.cli.stages import activation_lines, show_burn_in
from envfix.cli.terminal import show, show_json

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the repair, and change nothing.")]
Beside = Annotated[
    Path | None,
    typer.Option(metavar="PREFIX", help="Make a new environment here, and leave the old one."),
]
Smoke = Annotated[
    str | None,
    typer.Option(metavar="COMMAND", help="The line that fails. It may be run many times."),
]
Log = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A log with the traceback of the failure.")
]


def fix(
    prefix: options.Prefix = None,
    dry_run: DryRun = False,
    yes: options.Yes = False,
    beside: Beside = None,
    smoke: Smoke = None,
    log: Log = None,
    offline: options.Offline = False,
    gpus: options.Gpus = None,
    hosts: options.Hosts = None,
    gpu_models: options.GpuModels = None,
    driver: options.Driver = None,
    glibc: options.Glibc = None,
    platform: options.Platform = None,
    ranks: options.Ranks = BurninOptions.ranks,
    stall_timeout: options.StallTimeout = BurninOptions.stall_timeout,
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Repair an environment with the smallest change, and prove the repair.

    Example: envfix fix -p ~/miniconda3/envs/train
    """
    confirm = asking(yes=yes)
    cannot_ask = confirm is None and not yes
    result = api.fix(
        prefix,
        dry_run=dry_run,
        beside=beside,
        smoke=smoke,
        log=log,
        offline=offline,
        gpus=gpus,
        host=hosts,
        gpu_model=gpu_models,
        driver=driver,
        glibc=glibc,
        platform=platform,
        ranks=ranks,
        stall_timeout=stall_timeout,
        progress=ShowProgress(notices_are_result=dry_run and not json),
        confirm=_refuse if cannot_ask else confirm,
    )
    if json:
        show_json(result.to_json())
        exit_with(result, strict=strict)
    if result.message_for_administrator:
        show("To send to your administrator:", style="bold")
        for line in result.message_for_administrator.splitlines():
            show(line, indent=2 if line else 0)
        show()
    if result.outcome == "planned":  # the errors and their repair have just been shown
        show("nothing has changed. Without --dry-run, this repair is made.", label="dry run: ")
    else:
        show_burn_in(result, _closing(result))
    exit_with(result, strict=strict)


def _refuse(concern: str) -> bool:
    """Unlike `up`, this changes an environment that the user did not ask envfix to look after."""
    raise api.Declined(
        "there is no terminal to ask on, and nothing has changed", hint="add --yes to go on"
    )


def _closing(result: "api.FixResult") -> list[tuple[str, str]]:
    if result.outcome == "repaired":
        undo = shlex.join(["envfix", "undo", "-p", str(result.prefix)])
        label = "repaired in part" if result.verdict == "fail" else "repaired"
        return [(label, str(result.prefix)), ("to take it back", undo)]
    if result.outcome == "rebuilt" and result.new_prefix:
        return [("new environment", str(result.new_prefix)), *activation_lines(result.new_prefix)]
    if result.outcome == "taken-back":
        return [("taken back", f"the repair failed its proof, so {result.prefix} is as it was")]
    if result.verdict == "fail":
        return [("unchanged", "envfix knows no change of packages that would mend this")]
    return [("unchanged", "there is nothing to repair")]
