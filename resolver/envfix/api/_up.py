"""up"""

import os
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envfix.api._arguments import PathLike, check_smoke, project_lock
from envfix.api._burnin import check_options
from envfix.api._events import Callback, Confirm, Reporter, asking_once
from envfix.api._lock import checked_format
from envfix.api._lock_options import LockOptions, lock_command
from envfix.api._results import Result, workflow
from envfix.base.records import NOT_IN_JSON
from envfix.base.text import shell_quoted
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import Report
from envfix.host.detect import detect
from envfix.knowledge import database
from envfix.knowledge.finding import Skipped
from envfix.lock.command import LockCommand
from envfix.lock.formats import Format
from envfix.packages.changes import Changes
from envfix.repair.up_plan import UpPlan, plan_up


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
    dry_run: bool = False  # nothing was done, and `changes` are those that would be made
    no_install: bool = False  # only the project's files were written; `changes` are the lock's


@workflow
def up(
    *specs: str,
    prefix: PathLike | None = None,
    ranks: int = BurninOptions.ranks,
    duration: float = BurninOptions.duration,
    stall_timeout: float = BurninOptions.stall_timeout,
    no_triage: bool = False,
    smoke: str | None = None,
    dry_run: bool = False,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
    **options: Any,
) -> UpResult:
    """Makes the project's locks follow its settings, installs this machine's, and proves it.

    `options` are the fields of LockOptions. They and `specs` are added to the settings.
    `smoke` is a line for bash, which runs last, in the activated environment.
    A burn-in that fails is a result with the verdict "fail", not an exception.
    """
    chosen, reporter = LockOptions(**options), Reporter(progress, asking_once(confirm))
    burn = BurninOptions(
        ranks=ranks, duration=duration, stall_timeout=stall_timeout, triage=not no_triage
    )
    check_smoke(smoke)
    if chosen.output or chosen.format == Format.CONDA_LOCK:
        path = Path(chosen.output or "conda-lock.yml")
    else:
        path = Path("env.lock") if chosen.no_project else project_lock(None, reporter)
    command = lock_command(specs, chosen, path)
    return brought_up(command, chosen, prefix, burn, reporter, smoke=smoke, dry_run=dry_run)


def brought_up(
    command: LockCommand,
    chosen: LockOptions,
    prefix: PathLike | None,
    burn: BurninOptions,
    reporter: Reporter,
    *,
    smoke: str | None = None,
    dry_run: bool = False,
    no_install: bool = False,
) -> UpResult:
    """The course of `up`, `add`, `remove` and `update`."""
    check_options(burn)
    checked_format(command.path, chosen)
    named = None if prefix is None else Path(prefix)
    plan = plan_up(
        database.current(),
        command,
        named,
        detect,
        os.environ,
        reporter,
        dry_run=dry_run or no_install,
    )
    if dry_run:
        return replace(
            _result(plan, Report.without_stages("unknown", ()), plan.show()), dry_run=True
        )
    form = checked_format(plan.change.target.path, chosen, reporter)
    if no_install:
        report = Report.without_stages("unknown", ())
        report = replace(report, skipped=(Skipped("the proof", "nothing was installed"),))
        return replace(_result(plan, report, plan.write_only(form)), no_install=True)
    attempt = plan.carry_out(burn, form, smoke)
    assert attempt.plan
    result = _result(plan, attempt.proof.report, attempt.changes)
    unproven, command = None, plan.change.task.command
    if not attempt.is_kept and not command.moving:  # `lock` cannot move single packages
        lock, place = (shell_quoted(str(path)) for path in (command.path, plan.place))
        unproven = f"{command.as_lock_command()} && envfix install {lock} -p {place}"
    stack = attempt.plan.edit.lock.meta.stack
    return replace(result, stack=stack, taken_back=not attempt.is_kept, unproven=unproven)


def _result(plan: UpPlan, report: Report, changes: Changes) -> UpResult:
    on_gpu_node = ["envfix", "burnin", "-p", str(plan.prefix)]
    if plan.gpus:
        on_gpu_node += ["--gpus", str(plan.gpus)]
    return UpResult(
        **vars(report),
        prefix=plan.prefix,
        lock=plan.change.target.path.resolve(),
        stack=plan.change.lock.meta.stack,
        next=shlex.join(on_gpu_node) if report.gpus_untried else None,
        changes=changes,
    )
