"""up"""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envfix.api._arguments import PathLike
from envfix.api._burnin import check_options
from envfix.api._events import Callback, Confirm, Reporter, asking_once
from envfix.api._lock import checked_format
from envfix.api._lock_options import LockOptions, lock_command, typed_request
from envfix.api._results import Result, workflow
from envfix.base.errors import BadInput
from envfix.base.records import NOT_IN_JSON
from envfix.base.text import shell_quoted
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import Report
from envfix.host.detect import detect
from envfix.host.model import Host
from envfix.install import preflight
from envfix.install.plan import InstallRequest
from envfix.install.transaction import recover
from envfix.knowledge import database
from envfix.knowledge.database import Database
from envfix.lock import formats, on_disk, recorded, reuse
from envfix.lock.command import LockCommand, LockTask, check_installable, record_in, task_for
from envfix.lock.formats import Format
from envfix.lock.model import Lock
from envfix.lock.previous import PreviousLock
from envfix.lock.request import Request
from envfix.packages.changes import Changes
from envfix.repair.lock_planner import LockPlanner
from envfix.repair.model import RepairAttempt
from envfix.repair.up import bring_up


@dataclass(frozen=True, kw_only=True)
class UpResult(Report, Result):
    """The burn-in's report, and what was burnt in."""

    prefix: Path
    lock: Path
    stack: str  # its torch and Python, in words
    next: str | None  # the command to run on a GPU node, if the target's GPUs are not here
    changes: Changes = field(default_factory=Changes)  # to the environment
    taken_back: bool = False  # the burn-in failed, so lock and environment are as they were
    # The commands that install what was taken back, without a burn-in.
    unproven: str | None = field(default=None, metadata=NOT_IN_JSON)


@workflow
def up(
    *specs: str,
    prefix: PathLike = "env",
    ranks: int = BurninOptions.ranks,
    duration: float = BurninOptions.duration,
    stall_timeout: float = BurninOptions.stall_timeout,
    no_triage: bool = False,
    smoke: str | None = None,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
    **options: Any,
) -> UpResult:
    """Detects, locks, installs and burns in. Without a request, it installs the lock that is there.

    `options` are the fields of LockOptions; the lock is `env.lock` unless `output` names another.
    They and `specs` are added to the request that it records.
    `smoke` is a line for bash, which runs last, in the activated environment.
    A burn-in that fails is a result with the verdict "fail", not an exception.
    """
    chosen, reporter = LockOptions(**options), Reporter(progress, asking_once(confirm))
    db, given = database.current(), typed_request(specs, chosen)
    burn = BurninOptions(
        ranks=ranks, duration=duration, stall_timeout=stall_timeout, triage=not no_triage
    )
    check_options(burn)
    if smoke is not None and not (isinstance(smoke, str) and smoke.strip() and "\0" not in smoke):
        hint = "as in: --smoke 'python train.py --help'"
        raise BadInput(f"--smoke {smoke!r} is not a command", hint=hint)
    default_name = "conda-lock.yml" if chosen.format == Format.CONDA_LOCK else "env.lock"
    path = Path(chosen.output or default_name)
    form = checked_format(path, chosen, reporter)
    folder = preflight.resolved_prefix(Path(prefix))
    typed = lock_command(specs, chosen, path, Path(prefix))
    recover(folder, reporter)
    old, old_text = None, on_disk.text_at(path)
    if old_text:
        on_disk.check_ours(path, old_text, Path(prefix))
        starts_afresh = chosen.latest or "all" in typed.forget
        old = on_disk.lock_in(old_text) if starts_afresh else formats.parse(old_text, str(path))
    host, may_lock_again = detect(), True

    if old and given == Request(relax=given.relax) and not (chosen.latest or typed.forget):
        asked, may_lock_again = _as_it_is(db, typed, old, host, reporter)
        lock = None if _is_for_other_machines(db, old, asked, host) else old
    else:
        asked = task_for(
            db, typed, record_in(old, old_text, typed, reporter), lambda: host, reporter
        )
        lock = old and reuse.reusable(db, path, asked.request, asked.machines, latest=chosen.latest)
    request, proving_for = asked.request, asked.machines
    if lock:
        reporter.notice(f"Keeping {path} ({lock.meta.stack}); --latest solves again.")
        _warn_of_changed_files(typed, request, lock, reporter)
    if lock and host.gpus and not given.target.elsewhere:
        if misfit := recorded.gpus_misfit(db, lock, request, host):
            reporter.notice(
                f"{path} is for other machines, and does not suit the GPUs here ({misfit})."
                f" `{typed.command('up', '--forget', 'target')}` locks it for these instead."
            )
        else:
            proving_for = (host,)
    gpus = request.gpus if given.gpus is not None else gpus_to_prove(request, host)
    planner = LockPlanner(
        db=db,
        task=asked,
        prefix=folder,
        host=host,
        previous=PreviousLock(old) if old else None,
        old_text=old_text,
        form=form,
        progress=reporter,
        may_repair=burn.triage,
        may_lock_again=may_lock_again,
    )
    attempt = bring_up(planner, replace(burn, gpus=gpus), proving_for, lock, smoke)
    return result_of(planner, attempt, gpus)


def gpus_to_prove(request: Request, host: Host) -> int | None:
    """A recorded --gpus may be more than this machine has."""
    return min(request.gpus, len(host.gpus)) if request.gpus and host.gpus else request.gpus


def result_of(
    planner: LockPlanner, attempt: RepairAttempt[InstallRequest], gpus: int | None
) -> UpResult:
    assert attempt.plan
    report, command = attempt.proof.report, planner.task.command
    on_gpu_node = ["envfix", "burnin", "-p", str(planner.prefix)]
    if gpus:
        on_gpu_node += ["--gpus", str(gpus)]
    unproven = None
    # `lock` cannot move single packages.
    if not attempt.is_kept and not (planner.previous and planner.previous.moving):
        lock, prefix = (shell_quoted(str(path)) for path in (command.path, command.prefix))
        unproven = f"{command.as_lock_command()} && envfix install {lock} -p {prefix}"
    return UpResult(
        **vars(report),
        prefix=planner.prefix,
        lock=command.path.resolve(),
        stack=attempt.plan.edit.lock.meta.stack,
        next=shlex.join(on_gpu_node) if report.gpus_untried else None,
        changes=attempt.changes,
        taken_back=not attempt.is_kept,
        unproven=unproven,
    )


def _as_it_is(
    db: Database, typed: LockCommand, lock: Lock, host: Host, reporter: Reporter
) -> tuple[LockTask, bool]:
    """For a bare `up`. False if the request cannot be told, so that a new lock would lose some."""
    try:
        return task_for(db, typed, lock, lambda: host, reporter), True
    except BadInput:  # the lock can be installed without the project's files
        if recorded.gpus_misfit(db, lock, None, host):
            raise
    check_installable(typed, lock.platform)
    return LockTask(Request(), recorded.made_for(db, lock), typed), False


def _is_for_other_machines(db: Database, lock: Lock, asked: LockTask, host: Host) -> bool:
    if asked.machines[0].platform != lock.platform:
        return True
    target = asked.request.target
    is_named = target.elsewhere or target.driver
    return not is_named and bool(recorded.gpus_misfit(db, lock, asked.request, host))


def _warn_of_changed_files(
    typed: LockCommand, request: Request, lock: Lock, reporter: Reporter
) -> None:
    if request.project and request.as_text() != lock.meta.request:
        reporter.warning(
            f"the project's files have changed since {typed.path} was made;"
            f" `{typed.lock_again(request)}` locks them again, and keeps the rest"
        )
