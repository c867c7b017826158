"""envfix add, envfix remove and envfix update"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from envfix import api
from envfix.burnin.plan import BurninOptions
from envfix.cli import options
from envfix.cli.progress import ShowProgress, asking
from envfix.cli.up import finish

Dev = Annotated[bool, typer.Option("--dev", help="Short for --group dev.")]
NoInstall = Annotated[
    bool, typer.Option("--no-install", help="Change only the settings and the locks.")
]
Group = Annotated[
    str | None, typer.Option(metavar="NAME", help="A dependency group of pyproject.toml.")
]


def _change_options(
    prefix: options.ProjectPrefix = None,
    output: options.ProjectLock = Path("env.lock"),
    target: options.Target = None,
    dry_run: options.DryRun = False,
    no_install: NoInstall = False,
    offline: options.Offline = False,
    ranks: options.Ranks = BurninOptions.ranks,
    stall_timeout: options.StallTimeout = BurninOptions.stall_timeout,
    no_triage: options.NoTriage = False,
    yes: options.Yes = False,
    json: options.Json = False,
    strict: options.Strict = False,
) -> None:
    """Only its signature is used."""


@options.with_options_of(_change_options)
def add(
    specs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SPEC...", help="Packages. pypi:NAME and conda:NAME say from where."
        ),
    ] = None,
    editable: options.Editable = None,
    dev: Dev = False,
    group: Group = None,
    **shared: Any,
) -> None:
    """Add packages to the project and its environment. Others move only if they must.

    Example: envfix add einops
    """
    _run(api.add, specs or (), editable=editable, dev=dev, group=group, **shared)


@options.with_options_of(_change_options)
def remove(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    dev: Dev = False,
    group: Group = None,
    **shared: Any,
) -> None:
    """Remove packages that you had asked for, and those that only they needed.

    Example: envfix remove einops
    """
    _run(api.remove, names, dev=dev, group=group, **shared)


@options.with_options_of(_change_options)
def update(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME...]", help="Default: all.")
    ] = None,
    **shared: Any,
) -> None:
    """Move packages to the newest versions that fit.

    Example: envfix update einops
    """
    _run(api.update, names or (), **shared)


def _run(
    function: Callable[..., "api.UpResult"],
    packages: Sequence[str],
    *,
    yes: bool,
    json: bool,
    strict: bool,
    **keywords: Any,
) -> None:
    result = function(*packages, progress=ShowProgress(), confirm=asking(yes=yes), **keywords)
    finish(result, json=json, strict=strict, is_first=False)
