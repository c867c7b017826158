"""Options that several commands share."""

import inspect
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from envfix.lock.naming import Format


class TorchOrigin(str, Enum):
    CONDA_FORGE = "conda-forge"
    WHEELS = "wheels"


Command = Callable[..., None]

Yes = Annotated[bool, typer.Option("-y", "--yes", help="Go on without asking.")]
ProjectPrefix = Annotated[
    Path | None,
    typer.Option(
        "-p",
        "--prefix",
        metavar="PREFIX",
        help="The environment. Default: the project's, or ./env.",
    ),
]
Target = Annotated[
    str | None,
    typer.Option("--target", metavar="NAME", help="One of the project's targets."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the changes, and make none.")]
NoProject = Annotated[
    bool, typer.Option("--no-project", help="Ignore the project's file in this folder.")
]
Editable = Annotated[
    list[Path] | None,
    typer.Option(
        "-e",
        "--editable",
        metavar="PATH",
        help="Install this folder so that it follows its source.",
    ),
]
ProjectLock = Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The lock.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 on warnings too.")]
Offline = Annotated[bool, typer.Option("--offline", help="Use the cache only; make no connection.")]
Gpus = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=1024,
        metavar="N",
        help="GPUs per node; 0 means CPU on purpose. Default: all visible.",
    ),
]
Prefix = Annotated[
    Path | None,
    typer.Option(
        "-p",
        "--prefix",
        metavar="PREFIX",
        help="A conda prefix or a venv. Default: the active one, or else the project's.",
    ),
]
Ranks = Annotated[
    int, typer.Option(min=1, max=256, metavar="N", help="CPU ranks per node, when no GPU is used.")
]
Duration = Annotated[
    float,
    typer.Option(min=0, metavar="S", help="Repeat the DDP stage for this long, as a soak test."),
]
StallTimeout = Annotated[
    float, typer.Option(min=1, metavar="S", help="How long without progress counts as a hang.")
]
NoTriage = Annotated[
    bool, typer.Option("--no-triage", help="After a failure, try no workaround and no repair.")
]
Specs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SPEC...",
        help="Packages, such as 'numpy<2'. pypi:NAME and conda:NAME say from where.",
    ),
]
Files = Annotated[
    list[Path] | None,
    typer.Option(
        "-f",
        "--file",
        metavar="PATH",
        help="A project's folder, or its environment.yml, requirements.txt, pyproject.toml,"
        " setup.py, pixi.toml or lock; repeatable.",
    ),
]
Extras = Annotated[
    list[str] | None,
    typer.Option(
        "--extra", metavar="NAME", help="An extra, dependency group or pixi feature; repeatable."
    ),
]
Form = Annotated[
    Format | None,
    typer.Option("--format", help="Default: conda-lock for a .yml name, else explicit."),
]
Relax = Annotated[
    bool, typer.Option("--relax", help="If the pins cannot work, make the smallest change found.")
]
TorchFrom = Annotated[
    TorchOrigin | None,
    typer.Option(help="Default: conda-forge, unless a wheel is safer or far newer."),
]
Python = Annotated[
    str | None, typer.Option("--python", metavar="V", help="A Python version or range.")
]
Torch = Annotated[
    str | None, typer.Option("--torch", metavar="V", help="A torch version or range.")
]
Latest = Annotated[
    bool,
    typer.Option("--latest", help="Solve afresh for the newest torch that fits, from any source."),
]
AsOf = Annotated[
    str | None,
    typer.Option(
        "--as-of",
        metavar="DATE|today",
        help="The day that unpinned packages are solved for. Default: the project's own.",
    ),
]
Channels = Annotated[
    list[str] | None, typer.Option("--channel", metavar="C", help="A channel ahead of conda-forge.")
]
Allow = Annotated[
    list[str] | None,
    typer.Option("--allow", metavar="ID", help="Accept a stack that meets this advisory."),
]
Explain = Annotated[bool, typer.Option("--explain", help="Say why each newer build lost.")]
Hosts = Annotated[
    list[Path] | None,
    typer.Option("--host", metavar="PROFILE", help="What `detect --json` wrote; repeatable."),
]
GpuModels = Annotated[
    list[str] | None,
    typer.Option("--gpu-model", metavar="NAME", help="Such as A100 or 8.6; repeatable."),
]
Driver = Annotated[str | None, typer.Option(metavar="VERSION", help="Such as 535.104.05.")]
Glibc = Annotated[str | None, typer.Option(metavar="VERSION", help="Such as 2.28.")]
Platform = Annotated[
    str | None,
    typer.Option(
        "--platform",
        metavar="PLATFORM",
        help="linux-64 or linux-aarch64. Default: the target's own, such as Arm for a GH200.",
    ),
]
Forget = Annotated[
    list[str] | None,
    typer.Option(
        metavar="WHAT",
        help="Drop this from the settings: a package, an option's name such as extra,"
        " or packages, target or all; repeatable.",
    ),
]


def _lock_options(
    specs: Specs = None,
    file: Files = None,
    extra: Extras = None,
    gpus: Gpus = None,
    python: Python = None,
    torch: Torch = None,
    torch_from: TorchFrom = None,
    relax: Relax = False,
    latest: Latest = False,
    as_of: AsOf = None,
    offline: Offline = False,
    channel: Channels = None,
    allow: Allow = None,
    format: Form = None,
    explain: Explain = False,
    host: Hosts = None,
    gpu_model: GpuModels = None,
    driver: Driver = None,
    glibc: Glibc = None,
    platform: Platform = None,
    forget: Forget = None,
    target: Target = None,
    no_project: NoProject = False,
    editable: Editable = None,
) -> None:
    """Only its signature is used. The names are those of `api.LockOptions`."""


def with_options_of(template: Command) -> Callable[[Command], Command]:
    """Gives a command the parameters of `template` too. They arrive in its `**` parameter."""

    def extend(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        named = [parameter for parameter in own if parameter.kind is not parameter.VAR_KEYWORD]
        parameters = [*inspect.signature(template).parameters.values(), *named]
        as_keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
        # typer reads a command's options from these two attributes.
        vars(command)["__signature__"] = inspect.Signature(as_keywords)
        command.__annotations__ = template.__annotations__ | command.__annotations__
        return command

    return extend


with_lock_options = with_options_of(_lock_options)
