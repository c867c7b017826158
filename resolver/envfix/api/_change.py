"""add, remove and update"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envfix.api import _arguments as arguments
from envfix.api._arguments import PathLike
from envfix.api._burnin import check_options
from envfix.api._events import Callback, Confirm, Reporter
from envfix.api._lock_options import LockOptions, lock_command
from envfix.api._results import workflow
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
from envfix.repair.attempt import UpResult
from envfix.repair.proving import Prover
from envfix.repair.up import BringUp, asking_once, gpus_to_prove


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
    return _prepare(ChangeOptions(**options), reporter, specs=wanted).run()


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
    work = _prepare(ChangeOptions(**options), reporter, forget=forget)
    result = work.run()
    staying = formats.read_lock(work.path).stack.named(*work.asked.unwanted)
    if staying and not result.taken_back:
        listing = join_names(package.name for package in staying)
        work.reporter.notice(f"Still in the lock, as other packages need it: {listing}")
    return result


@workflow
def update(
    *names: str, progress: Callback | None = None, confirm: Confirm | None = None, **options: Any
) -> UpResult:
    """Moves these packages, or all, to the newest versions that the request and the target allow.

    `options` are the fields of ChangeOptions.
    """
    reporter = Reporter(progress, asking_once(confirm))
    work = _prepare(ChangeOptions(**options), reporter, latest=not names)
    assert work.kept is not None
    if not names:
        return work.run()
    moving: set[str] = set()
    for name in arguments.specs(names):
        if not (found := _names_in(work.kept.lock, name)):
            hint = "`update` takes names; `envfix add` takes a new package, or a version"
            raise BadInput(f"{work.path} has no package {name}", hint=hint)
        moving |= found
    old = work.kept.lock
    result = replace(work, kept=PreviousLock(old, frozenset(moving))).run()
    if not result.taken_back:
        _tell_what_stays(old, formats.read_lock(work.path), moving, work.reporter)
    return result


def _tell_what_stays(old: Lock, new: Lock, names: set[str], reporter: Reporter) -> None:
    repairs = {normalised(repair.name): repair for repair in recorded.recorded_repairs(new)}
    for package in new.stack.named(*sorted(names)):
        if package not in old.stack.packages:
            continue
        why = "no newer version fits the request and the other packages"
        if repair := repairs.get(normalised(package.name)):
            why = f"the lock has the repair `{repair}`, because {repair.reason}"
        reporter.notice(f"{package.name} stays at {package.version}: {why}")


def _prepare(
    options: ChangeOptions,
    reporter: Reporter,
    *,
    specs: tuple[str, ...] = (),
    forget: tuple[str, ...] = (),
    latest: bool = False,
) -> BringUp:
    """All set to lock the recorded request again, for the machines that it was locked for."""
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
    burn = replace(burn, gpus=gpus_to_prove(asked.request, host))
    return BringUp(
        db=db,
        asked=asked,
        request=asked.request,
        options=typed.options,
        kept=PreviousLock(lock),
        path=path,
        old_text=text,
        form=formats.format_of(text),
        prover=Prover(db, prefix, host, asked.machines, burn, reporter),
        reporter=reporter,
        use_catalog=False,
        is_follow_up=True,
        excused=asked.unwanted,
    )


def _names_in(lock: Lock, name: str) -> set[str]:
    """The names under which the lock has this package."""
    is_name = not re.search("[<>=!~ ]", name.strip())
    names = (package.name for package in lock.stack.packages)
    return {each for each in names if is_name and key_of(each) == key_of(name)}
