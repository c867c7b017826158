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
from envfix.base.progress import QUIET, Progress
from envfix.base.records import NOT_IN_JSON
from envfix.host.detect import detect
from envfix.knowledge import database
from envfix.knowledge.finding import Finding, Skipped
from envfix.lock import formats, on_disk
from envfix.lock.assemble import NewLock
from envfix.lock.formats import Format
from envfix.lock.lock_only import change_for_lock, check_locks, write_locks
from envfix.lock.meta import LockMeta
from envfix.lock.model import Lock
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
    check: bool = False,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
    **options: Any,
) -> LockResult:
    """Locks a PyTorch stack that fits the target, with the packages that `specs` name.

    `options` are the fields of LockOptions. Files are written only with `output` or `target`, or if
    nothing is given in a project that has named targets. A lock that is there keeps its request,
    and its versions where they fit. Raises Unfit if none fits.
    `from_` is an environment or a lock, whose packages and versions are taken.
    `check` changes nothing, and raises Unfit if a lock no longer follows from the settings.
    """
    chosen, reporter = LockOptions(**options), Reporter(progress, confirm)
    db = database.current()
    path = Path(chosen.output) if chosen.output and str(chosen.output) != "-" else None
    checked_format(path, chosen)
    command = lock_command(specs, chosen, path or Path("-"))
    if check:
        if from_ or not command.is_bare:
            raise BadInput("--check takes no packages and no other options than -o")
        command = replace(command, path=path or arguments.project_lock(None, reporter))
        text = check_locks(db, command, detect, reporter)
        return _result(None, None, formats.parse(text, ""), text)
    source = arguments.path("from_", from_) if from_ else None
    to_stdout = bool(chosen.output) and path is None
    change, writes = change_for_lock(db, command, source, detect, reporter, to_stdout=to_stdout)
    path = change.target.path if writes else None
    form = checked_format(path, chosen, reporter)
    locked = change.solve()
    text = formats.render(change.lock, form)
    if locked is None and change.target.text and form == formats.format_of(change.target.text):
        text = change.target.text
    if writes:
        change.tell()
        write_locks(change, text)
    passed_over = tuple(locked.passed_over()) if locked and chosen.explain else ()
    return replace(_result(path, locked, change.lock, text), passed_over=passed_over)


def _result(path: Path | None, locked: NewLock | None, lock: Lock, text: str) -> LockResult:
    return LockResult(
        path=path,
        stack=lock.meta.stack,
        notices=locked.notices if locked else (),
        passed_over=(),
        findings=locked.findings if locked else (),
        packages=lock.stack.packages,
        text=text,
        meta=lock.meta,
    )


def checked_format(path: Path | None, options: LockOptions, progress: Progress = QUIET) -> Format:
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
        progress.warning(
            f"micromamba reads this format only from a name that ends in -lock.yml, not {path}"
        )
    return form
