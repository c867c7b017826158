"""lock"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envfix.api import _arguments as arguments
from envfix.api._arguments import PathLike
from envfix.api._events import Callback, Confirm, Reporter
from envfix.api._lock_options import LockOptions, lock_command
from envfix.api._results import Result, workflow
from envfix.base.errors import BadInput
from envfix.base.records import NOT_IN_JSON
from envfix.host.detect import detect
from envfix.knowledge import database
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped
from envfix.lock import announce, formats, on_disk
from envfix.lock.command import LockTask, record_in, task_for
from envfix.lock.formats import Format
from envfix.lock.meta import LockMeta
from envfix.lock.model import Lock
from envfix.lock.obtain import obtain
from envfix.lock.pins import carried_repairs
from envfix.lock.previous import PreviousLock
from envfix.packages.changes import changes
from envfix.packages.stack import Package


@dataclass(frozen=True)
class LockResult(Result):
    """A lock. Its findings are the known problems that it could not avoid, or was allowed."""

    path: Path | None  # where it was written, if anywhere
    stack: str  # its torch and Python, in words
    notices: tuple[str, ...]
    passed_over: tuple[str, ...]  # with `explain`, why each newer build lost
    findings: tuple[Finding, ...]
    packages: tuple[Package, ...] = field(repr=False)
    text: str = field(repr=False)  # the content of the lock file
    meta: LockMeta = field(repr=False, metadata=NOT_IN_JSON)  # what its header says
    skipped: tuple[Skipped, ...] = ()


@workflow
def lock(
    *specs: str,
    from_: PathLike | None = None,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
    **options: Any,
) -> LockResult:
    """Locks a PyTorch stack that fits the target, with the packages that `specs` name.

    `options` are the fields of LockOptions. A file is written only if `output` is given. A lock
    that is there keeps its request, and its versions where they fit. Raises Unfit if none fits.
    `from_` is an environment or a lock, whose packages and versions are taken.
    """
    chosen, reporter = LockOptions(**options), Reporter(progress, confirm)
    db = database.current()
    path = Path(chosen.output) if chosen.output and str(chosen.output) != "-" else None
    form = checked_format(path, chosen, reporter)
    base = path.parent if path else Path()
    old_text = on_disk.text_at(path) if path else None
    old = on_disk.lock_in(old_text)
    kept = PreviousLock(old) if old else None
    command = lock_command(specs, chosen, path or Path("-"))
    record = record_in(old, old_text, command, reporter)
    existing = None
    if from_:
        from envfix.lock.existing.start import task_from  # slow to import

        source = arguments.path("from_", from_)
        task, existing = task_from(db, source, command, record, reporter)
        kept = existing.kept
    else:
        task = task_for(db, command, record, detect, reporter)
    request, machines = task.request, task.machines
    request = replace(
        request, repairs=carried_repairs(db, request, None if chosen.latest else kept)
    )
    use_catalog = not request.repairs and not existing
    locked = obtain(
        db, request, machines, base, command.options, reporter, kept=kept, use_catalog=use_catalog
    )
    if existing:
        locked = replace(locked, lock=existing.noted_in(locked.lock))
        difference = existing.changes_in(locked.lock)
        announce.show_changes(reporter, f"the packages of {source} in the lock", difference)
    text = formats.render(locked.lock, form)
    if path:
        _replace(db, path, text, old, locked.lock, task, reporter)
    return LockResult(
        path=path,
        stack=locked.lock.meta.stack,
        notices=locked.notices,
        passed_over=tuple(locked.passed_over()) if chosen.explain else (),
        findings=locked.findings,
        packages=locked.lock.stack.packages,
        text=text,
        meta=locked.lock.meta,
    )


def _replace(
    db: Database,
    path: Path,
    text: str,
    old: Lock | None,
    new: Lock,
    task: LockTask,
    reporter: Reporter,
) -> None:
    on_disk.check_replaceable(path)
    if old:
        difference = changes(old.stack, new.stack)
        announce.show_changes(reporter, path, difference)
        announce.ask_about_named(reporter, old, new, difference, task.unwanted)
        task.ask_about_sources(db, old, new, reporter)
    if kept := on_disk.replace_lock(path, text):
        reporter.notice(f"envfix did not write {path}. It is kept as {kept}")


def checked_format(path: Path | None, options: LockOptions, reporter: Reporter) -> Format:
    """The format to write `path` in. Raises now for what would keep the lock from being written."""
    form = arguments.choice("format", options.format, Format)
    if path and path.is_dir():
        raise BadInput(f"cannot write {path}: it is a folder")
    if path and not path.parent.is_dir():
        raise BadInput(f"cannot write {path}: its folder does not exist")
    if path:
        on_disk.check_replaceable(path)
        text = on_disk.text_at(path)
        if form is None and text and on_disk.is_ours(text):
            form = formats.format_of(text)
    form = formats.format_for(path, form)
    if path and formats.misleads_micromamba(path, form):
        reporter.warning(
            f"micromamba reads this format only from a name that ends in -lock.yml, not {path}"
        )
    return form
