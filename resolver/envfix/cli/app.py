"""The tree of commands."""

import importlib
from collections.abc import Sequence
from typing import Annotated

import typer

from envfix import __version__
from envfix.base.errors import BadInput
from envfix.cli.terminal import show

COMMANDS = (
    "up",
    "add",
    "remove",
    "update",
    "undo",
    "list",
    "diff",
    "detect",
    "lock",
    "install",
    "burnin",
    "check",
    "fix",
    "diagnose",
    "run",
    "cache",
    "catalog",
    "db",
)
# The other commands are each in the module of their name.
_MODULES = {"add": "change", "remove": "change", "update": "change", "list": "listing"}
_FUNCTIONS = {"list": "list_locked"}
# What users of uv and pixi type.
_CALLED_OTHERWISE = {"sync": "up", "init": "up", "tree": "list", "upgrade": "update"}


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """Holds only the command that `arguments` name, if any: the others take time to load."""
    if arguments and (ours := _CALLED_OTHERWISE.get(arguments[0])):
        raise BadInput(f"there is no command {arguments[0]}", hint=f"use `envfix {ours}`")
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(envfix)
    is_named = bool(arguments) and arguments[0] in COMMANDS
    for name in arguments[:1] if is_named else COMMANDS:
        module = importlib.import_module(f"envfix.cli.{_MODULES.get(name, name)}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name, context_settings={"allow_interspersed_args": name != "run"})(
                getattr(module, _FUNCTIONS.get(name, name))
            )
    return app


def _print_version(asked: bool) -> None:
    if asked:
        show(f"envfix {__version__}")
        raise typer.Exit


def envfix(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Pick, lock, install and prove a PyTorch environment for multi-GPU jobs.

    Example: envfix up --gpus 2
    """
