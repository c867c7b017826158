"""The options that `lock` and `up` share, and their checks."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import date
from pathlib import Path

from envfix.api import _arguments as arguments
from envfix.api._arguments import Hosts, PathLike, Paths, Texts
from envfix.base.errors import BadInput
from envfix.base.progress import QUIET, Progress
from envfix.check.machines import named_platform
from envfix.host import system
from envfix.host.model import Host
from envfix.knowledge import database
from envfix.lock.command import LockCommand
from envfix.lock.from_settings import local_at
from envfix.lock.merge import is_path
from envfix.lock.obtain import SolveOptions
from envfix.lock.recorded import with_project
from envfix.lock.request import Request, check_marks
from envfix.packages.names import without_conda_mark
from envfix.project.model import Local


@dataclass(frozen=True, kw_only=True)
class LockOptions:
    """The keywords that `lock` and `up` share. Each is the command-line option of its name."""

    file: Paths = None  # a project's files, or its folder
    extra: Texts = None  # extras, dependency groups or pixi features
    gpus: int | None = None  # per node; 0 is the CPU on purpose, and None all that are visible
    python: str | None = None  # a version or a range
    torch: str | None = None
    torch_from: str | None = None  # "conda-forge" or "wheels"
    relax: bool = False  # if the pins cannot work, make the smallest change found
    latest: bool = False  # solve for the newest stack that fits, not the catalog's
    as_of: str | None = None  # YYYY-MM-DD or "today": what unpinned packages are solved for
    offline: bool = False
    channel: Texts = None  # ahead of conda-forge
    allow: Texts = None  # advisories to accept
    format: str | None = None  # "explicit" or "conda-lock"; by default as the file's name says
    output: PathLike | None = None
    explain: bool = False  # find out why each newer build lost
    host: Hosts = None  # files of host profiles, or results of `detect`
    gpu_model: Texts = None
    driver: str | None = None
    glibc: str | None = None
    platform: str | None = None  # "linux-64" or "linux-aarch64"; by default the target's own
    forget: Texts = None  # parts of the request that `output` records, or packages of it
    target: str | None = None  # one of the project's, or the name of a new one
    no_project: bool = False  # do without the project's file in the folder
    editable: Paths = None  # folders to install so that they follow their source


def lock_command(specs: Sequence[str], options: LockOptions, path: Path) -> LockCommand:
    """Checks what was typed for the lock at `path`."""
    return LockCommand(
        request=typed_request(specs, options),
        path=path,
        target=arguments.optional_text("target", options.target),
        no_project=options.no_project,
        forget=arguments.texts("forget", options.forget),
        options=SolveOptions(options.offline, options.latest, options.explain),
        words=(*arguments.specs(specs), *_as_words(options)),
    )


def request_of(specs: Sequence[str], options: LockOptions, progress: Progress = QUIET) -> Request:
    """A whole request from these options alone."""
    request = typed_request(list(map(without_conda_mark, arguments.specs(specs))), options)
    db = database.current()
    platform = named_platform(db, request.target) or system.platform()
    return with_project(db, request, platform, offline=options.offline, progress=progress)


def typed_request(specs: Sequence[str], options: LockOptions) -> Request:
    """Only what was typed: its files are not read yet, and its specs keep their `conda:`."""
    arguments.check_gpus(options.gpus)
    check_marks(arguments.specs(specs))
    target = arguments.target_options(
        options.host, options.gpu_model, options.driver, options.glibc, options.platform
    )
    local = [_local(str(path), editable=True) for path in arguments.paths(options.editable)]
    local += [_local(spec, editable=False) for spec in arguments.specs(specs) if is_path(spec)]
    return Request(
        specs=tuple(spec for spec in arguments.specs(specs) if not is_path(spec)),
        local=tuple(local),
        python=arguments.optional_text("python", options.python),
        torch=arguments.optional_text("torch", options.torch),
        gpus=options.gpus,
        channels=arguments.texts("channel", options.channel),
        allow=arguments.texts("allow", options.allow),
        target=target,
        torch_from=arguments.choice("torch_from", options.torch_from, ("conda-forge", "wheels")),
        relax=options.relax,
        files=tuple(arguments.paths(options.file)),
        extras=arguments.texts("extra", options.extra),
        as_of=_day(options.as_of),
    )


def _local(text: str, *, editable: bool) -> Local:
    local = local_at(text, Path(), editable=editable)
    is_a_project = any((local.path / name).is_file() for name in ("pyproject.toml", "setup.py"))
    if not is_a_project and (editable or not local.path.is_file()):
        raise BadInput(
            f"{text} is not a Python project" + ("" if editable else " or a wheel"),
            hint="name a folder that has a pyproject.toml or a setup.py",
        )
    return local


def _day(as_of: object) -> str | None:
    if type(as_of) is date:
        return as_of.isoformat()
    text = arguments.optional_text("as_of", as_of)
    return None if text is None else text.strip().lower()


def _as_words(options: LockOptions) -> list[str]:
    """The options as the command line takes them, without --output."""
    words = []
    for field in fields(options):
        value = getattr(options, field.name)
        option = "-f" if field.name == "file" else f"--{field.name.replace('_', '-')}"
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is True:
                words.append(option)
            elif isinstance(each, Host):  # from the API; no file holds it
                words += [option, "PROFILE"]
            elif each is not None and each is not False and field.name not in ("output", "target"):
                words += [option, str(getattr(each, "value", each))]
    return words
