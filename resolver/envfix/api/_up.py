"""up"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from envfix.api._arguments import PathLike
from envfix.api._burnin import check_options
from envfix.api._events import Callback, Confirm, Reporter
from envfix.api._lock import checked_format
from envfix.api._lock_options import LockOptions, lock_command, typed_request
from envfix.api._results import workflow
from envfix.base.errors import BadInput
from envfix.burnin.plan import BurninOptions
from envfix.host.detect import detect
from envfix.host.model import Host
from envfix.install import preflight
from envfix.install.transaction import recover
from envfix.knowledge import database
from envfix.knowledge.database import Database
from envfix.lock import formats, on_disk, recorded, reuse
from envfix.lock.command import LockCommand, LockTask, check_installable, record_in, task_for
from envfix.lock.formats import Format
from envfix.lock.model import Lock
from envfix.lock.previous import PreviousLock
from envfix.lock.request import Request
from envfix.repair.attempt import UpResult
from envfix.repair.proving import Prover
from envfix.repair.up import BringUp, asking_once, gpus_to_prove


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
    return BringUp(
        db=db,
        asked=asked,
        request=request,
        options=typed.options,
        kept=PreviousLock(old) if old else None,
        path=path,
        old_text=old_text,
        form=form,
        prover=Prover(db, folder, host, proving_for, replace(burn, gpus=gpus), reporter, smoke),
        reporter=reporter,
        may_lock_again=may_lock_again,
        excused=asked.unwanted,
    ).run(lock)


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
