"""add, remove and update"""

import re
from dataclasses import dataclass, replace
from typing import Any

from envfix.api import _arguments as arguments
from envfix.api._arguments import PathLike, Paths
from envfix.api._events import Callback, Confirm, Reporter, asking_once
from envfix.api._lock_options import LockOptions, lock_command
from envfix.api._results import workflow
from envfix.api._up import UpResult, brought_up
from envfix.base.errors import BadInput, ChangedMeanwhile
from envfix.burnin.plan import BurninOptions
from envfix.lock.merge import PARTS
from envfix.packages.names import CONDA_MARK


@dataclass(frozen=True, kw_only=True)
class ChangeOptions:
    """The keywords that `add`, `remove` and `update` share. They mean what they do for `up`."""

    prefix: PathLike | None = None
    output: PathLike = "env.lock"
    offline: bool = False
    ranks: int = BurninOptions.ranks
    stall_timeout: float = BurninOptions.stall_timeout
    no_triage: bool = False
    target: str | None = None
    dry_run: bool = False
    no_install: bool = False


@workflow
def add(
    *specs: str,
    editable: Paths = None,
    dev: bool = False,
    group: str | None = None,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
    **options: Any,
) -> UpResult:
    """Adds packages to the project, its locks and its environment.

    "pypi:NAME" and "conda:NAME" say from where. `group` is a dependency group of pyproject.toml.
    `options` are the fields of ChangeOptions. Other packages move only if they must.
    """
    wanted = arguments.specs(specs)
    if not wanted and not editable:
        raise BadInput("there is nothing to add", hint="name a package, as in: envfix add tqdm")
    reporter = Reporter(progress, asking_once(confirm))
    return _change(
        ChangeOptions(**options),
        reporter,
        LockOptions(editable=editable),
        specs=wanted,
        group=_group(group, dev=dev),
    )


@workflow
def remove(
    *names: str,
    dev: bool = False,
    group: str | None = None,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
    **options: Any,
) -> UpResult:
    """Removes packages that were asked for by name, and those that only they needed.

    `options` are the fields of ChangeOptions.
    """
    unwanted = arguments.specs(names)
    if not unwanted:
        raise BadInput("there is nothing to remove", hint="name a package")
    # A mark tells a package from a part of the request that has its name, such as `file`.
    forget = tuple(CONDA_MARK + name if name in PARTS else name for name in unwanted)
    reporter = Reporter(progress, asking_once(confirm))
    return _change(
        ChangeOptions(**options), reporter, LockOptions(forget=forget), group=_group(group, dev=dev)
    )


@workflow
def update(
    *names: str, progress: Callback | None = None, confirm: Confirm | None = None, **options: Any
) -> UpResult:
    """Moves these packages, or all, to the newest versions that the request and the target allow.

    `options` are the fields of ChangeOptions.
    """
    reporter = Reporter(progress, asking_once(confirm))
    moving = arguments.specs(names)
    return _change(ChangeOptions(**options), reporter, LockOptions(latest=not names), moving=moving)


def _change(
    options: ChangeOptions,
    reporter: Reporter,
    chosen: LockOptions,
    *,
    specs: tuple[str, ...] = (),
    moving: tuple[str, ...] = (),
    group: str | None = None,
) -> UpResult:
    burn = BurninOptions(
        ranks=options.ranks, stall_timeout=options.stall_timeout, triage=not options.no_triage
    )
    chosen = replace(chosen, offline=options.offline, target=options.target)
    command = lock_command(specs, chosen, arguments.project_lock(options.output, reporter))
    command = replace(command, is_follow_up=True, moving=moving, group=group)
    how = {"dry_run": options.dry_run, "no_install": options.no_install}
    try:
        return brought_up(command, chosen, options.prefix, burn, reporter, smoke=None, **how)
    except ChangedMeanwhile as error:  # as by another `add`, for which this one has waited
        reporter.notice(f"{error.message}, so it starts again.")
    return brought_up(command, chosen, options.prefix, burn, reporter, smoke=None, **how)


def _group(group: str | None, *, dev: bool) -> str | None:
    name = arguments.optional_text("group", group)
    if dev and name not in (None, "dev"):
        raise BadInput("--dev is short for --group dev", hint="give one group")
    if name is not None and not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name):
        raise BadInput(f"{name!r} cannot be the name of a group")
    return "dev" if dev else name
