"""add, remove and update"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envfix.api import _arguments as arguments
from envfix.api._arguments import PathLike
from envfix.api._burnin import check_options
from envfix.api._events import Callback, Confirm, Reporter, asking_once
from envfix.api._lock_options import LockOptions, lock_command
from envfix.api._results import workflow
from envfix.api._up import UpResult, gpus_to_prove, result_of
from envfix.base.errors import BadInput
from envfix.base.text import join_names
from envfix.burnin.plan import BurninOptions
from envfix.host.detect import detect
from envfix.install import preflight
from envfix.install.transaction import recover
from envfix.knowledge import database
from envfix.lock import formats, on_disk, recorded
from envfix.lock.command import task_for
from envfix.lock.merge import PARTS, key_of
from envfix.lock.model import Lock
from envfix.lock.previous import PreviousLock
from envfix.packages.names import CONDA_MARK
from envfix.packages.stack import normalised
from envfix.repair.lock_planner import LockPlanner
from envfix.repair.up import bring_up


@dataclass(frozen=True, kw_only=True)
class ChangeOptions:
    """The keywords that `add`, `remove` and `update` share. They mean what they do for `up`."""

    prefix: PathLike = "env"
    output: PathLike = "env.lock"
    offline: bool = False
    ranks: int = BurninOptions.ranks
    stall_timeout: float = BurninOptions.stall_timeout
    no_triage: bool = False


@workflow
def add(
    *specs: str, progress: Callback | None = None, confirm: Confirm | None = None, **options: Any
) -> UpResult:
    """Adds packages to the lock and the environment. "pypi:NAME" and "conda:NAME" say from where.

    `options` are the fields of ChangeOptions. Other packages move only if they must.
    """
    wanted = arguments.specs(specs)
    if not wanted:
        raise BadInput("there is nothing to add", hint="name a package, as in: envfix add tqdm")
    reporter = Reporter(progress, asking_once(confirm))
    return _change(ChangeOptions(**options), reporter, specs=wanted)


@workflow
def remove(
    *names: str, progress: Callback | None = None, confirm: Confirm | None = None, **options: Any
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
    return _change(ChangeOptions(**options), reporter, forget=forget)


@workflow
def update(
    *names: str, progress: Callback | None = None, confirm: Confirm | None = None, **options: Any
) -> UpResult:
    """Moves these packages, or all, to the newest versions that the request and the target allow.

    `options` are the fields of ChangeOptions.
    """
    reporter = Reporter(progress, asking_once(confirm))
    moving = arguments.specs(names)
    return _change(ChangeOptions(**options), reporter, moving=moving, latest=not names)


def _tell_what_stays(old: Lock, new: Lock, names: frozenset[str], reporter: Reporter) -> None:
    repairs = {normalised(repair.name): repair for repair in recorded.recorded_repairs(new)}
    for package in new.stack.named(*sorted(names)):
        if package not in old.stack.packages:
            continue
        why = "no newer version fits the request and the other packages"
        if repair := repairs.get(normalised(package.name)):
            why = f"the lock has the repair `{repair}`, because {repair.reason}"
        reporter.notice(f"{package.name} stays at {package.version}: {why}")


def _change(
    options: ChangeOptions,
    reporter: Reporter,
    *,
    specs: tuple[str, ...] = (),
    forget: tuple[str, ...] = (),
    moving: tuple[str, ...] = (),
    latest: bool = False,
) -> UpResult:
    """Locks the recorded request again, for the machines that it was locked for."""
    burn = BurninOptions(
        ranks=options.ranks, stall_timeout=options.stall_timeout, triage=not options.no_triage
    )
    check_options(burn)
    db, path = database.current(), Path(options.output)
    prefix = preflight.resolved_prefix(Path(options.prefix))
    recover(prefix, reporter)
    chosen = LockOptions(offline=options.offline, forget=forget, latest=latest)
    typed, text = lock_command(specs, chosen, path, Path(options.prefix)), on_disk.text_at(path)
    if text is None:
        raise BadInput(
            f"there is no lock {path}",
            hint=f"start with `{typed.command('up')}`, or name it with -o",
        )
    lock = formats.parse(text, str(path))
    if not on_disk.is_ours(text) or lock.meta.request is None:
        hint = "`envfix up -f FILE -o NEW.lock` starts from the project's own file"
        raise BadInput(f"{path} was not written by envfix, so it records no request", hint=hint)
    host = detect()
    asked = task_for(db, typed, lock, lambda: host, reporter, follows_machine=False)
    planner = LockPlanner(
        db=db,
        task=asked,
        prefix=prefix,
        host=host,
        previous=PreviousLock(lock, _moving(lock, moving, path)),
        old_text=text,
        form=formats.format_of(text),
        progress=reporter,
        may_repair=burn.triage,
        use_catalog=False,
        is_follow_up=True,
    )
    gpus = gpus_to_prove(asked.request, host)
    result = result_of(planner, bring_up(planner, replace(burn, gpus=gpus), asked.machines), gpus)
    if not result.taken_back and (moving or forget):
        new = formats.read_lock(path)
        _tell_what_stays(lock, new, _moving(lock, moving, path), reporter)
        if staying := new.stack.named(*asked.unwanted):
            listing = join_names(package.name for package in staying)
            reporter.notice(f"Still in the lock, as other packages need it: {listing}")
    return result


def _moving(lock: Lock, names: Sequence[str], path: Path) -> frozenset[str]:
    """The names under which the lock has these packages."""
    moving = set()
    for name in names:
        found = {each.name for each in lock.stack.packages if key_of(each.name) == key_of(name)}
        if not found or re.search("[<>=!~ ]", name.strip()):
            hint = "`update` takes names; `envfix add` takes a new package, or a version"
            raise BadInput(f"{path} has no package {name}", hint=hint)
        moving |= found
    return frozenset(moving)
