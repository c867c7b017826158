"""up"""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envfix.advice import database
from envfix.advice.database import Database
from envfix.advice.finding import Skipped
from envfix.advice.machines import target_hosts
from envfix.api._arguments import PathLike
from envfix.api._burnin import check_options
from envfix.api._events import Callback, Reporter
from envfix.api._lock import checked_format
from envfix.api._obtain import LockOptions, obtain, request_of
from envfix.api._results import Result, workflow
from envfix.burnin.plan import Options
from envfix.burnin.report import Report
from envfix.burnin.session import burn_in
from envfix.errors import NotServed, Unfit
from envfix.files import write_atomically
from envfix.host.detect import detect
from envfix.host.model import Host
from envfix.install import contents, installer, preflight
from envfix.lock import formats, reuse
from envfix.lock.formats import Format
from envfix.lock.model import Lock
from envfix.lock.request import Request
from envfix.stack.model import Package

_MOST_STACKS = 3


@dataclass(frozen=True, kw_only=True)
class UpResult(Report, Result):
    """The burn-in's report, and what was burnt in."""

    prefix: Path
    lock: Path
    stack: str  # its torch and Python, in words
    next: str | None  # the command to run on a GPU node, if the target's GPUs are not here


@workflow
def up(
    *specs: str,
    prefix: PathLike = "env",
    ranks: int = Options.ranks,
    duration: float = Options.duration,
    stall_timeout: float = Options.stall_timeout,
    no_triage: bool = False,
    progress: Callback | None = None,
    **options: Any,
) -> UpResult:
    """Detects, locks, installs and burns in. An unchanged request keeps its lock and environment.

    `options` are the fields of LockOptions; the lock is `env.lock` unless `output` names another.
    A burn-in that fails is a result with the verdict "fail", not an exception.
    """
    chosen, reporter = LockOptions(**options), Reporter(progress)
    db, request = database.current(), request_of(specs, chosen)
    burn = Options(
        gpus=chosen.gpus,
        ranks=ranks,
        duration=duration,
        stall_timeout=stall_timeout,
        triage=not no_triage,
    )
    check_options(burn)
    default_name = "conda-lock.yml" if chosen.format == Format.CONDA_LOCK else "env.lock"
    path = Path(chosen.output or default_name)
    form = checked_format(path, chosen, reporter)
    preflight.check_prefix(Path(prefix).resolve())
    host = detect()
    return _Up(
        db=db,
        request=request,
        options=chosen,
        burn=burn,
        path=path,
        form=form,
        prefix=Path(prefix).resolve(),
        host=host,
        machines=target_hosts(db, request.target, lambda: host),
        reporter=reporter,
    ).run()


@dataclass
class _Up:
    db: Database
    request: Request
    options: LockOptions
    burn: Options
    path: Path
    form: Format
    prefix: Path
    host: Host
    machines: Sequence[Host]  # the target, which need not be `host`
    reporter: Reporter

    def run(self) -> UpResult:
        lock = reuse.reusable(
            self.db, self.path, self.request, self.machines, latest=self.options.latest
        )
        if lock:
            self.reporter.notice(f"Keeping {self.path} ({lock.meta.stack}); --latest solves again.")
        else:
            lock = self._new_lock()
        # An environment that holds this lock is left as its user has it: jobs may be running in it.
        is_new = not contents.was_installed(lock, self.prefix)
        if is_new:
            lock = self._install(lock)
        report = self._burn_in(lock)
        if is_new and self.burn.triage:
            lock, report = self._lock_around_failures(lock, report)
        return UpResult(
            **vars(report),
            prefix=self.prefix,
            lock=self.path.resolve(),
            stack=lock.meta.stack,
            next=self._command_for_gpu_node() if report.skipped else None,
        )

    def _new_lock(self, failed: Sequence[Package] = ()) -> Lock:
        locked = obtain(
            self.db,
            self.request,
            self.machines,
            self.path.parent,
            self.options,
            self.reporter,
            failed,
        )
        write_atomically(self.path, formats.render(locked.lock, self.form))
        return locked.lock

    def _install(self, lock: Lock) -> Lock:
        """Returns the lock that was installed: another, if the mirror lacks the catalog's files."""
        try:
            installer.install(
                self.db,
                lock,
                self.prefix,
                self.host,
                self.reporter,
                offline=self.options.offline,
                base=self.path.parent,
            )
        except NotServed as error:
            if not lock.meta.catalog:
                raise
            self.reporter.notice(
                f"The channel lacks part of the catalog's stack ({error.message})."
                " Solving with what it has."
            )
            self.options = replace(self.options, latest=True)
            return self._install(self._new_lock())
        return lock

    def _lock_around_failures(self, lock: Lock, report: Report) -> tuple[Lock, Report]:
        """While a burn-in fails because of a package, tries a stack without that version."""
        failed: list[Package] = []
        for _ in range(_MOST_STACKS - 1):
            culprit = reuse.blamed(self.db, lock, report.findings)
            if culprit is None:
                break
            failed.append(culprit)
            cause = report.findings[0].cause
            self.reporter.notice(f"The burn-in failed on {culprit} ({cause}). Locking around it.")
            try:
                other = self._new_lock(failed)
            except Unfit as error:
                self.reporter.notice(f"No other stack meets the request: {error.message}")
                break
            lock = self._install(other)
            report = self._burn_in(lock)
        return lock, report

    def _burn_in(self, lock: Lock) -> Report:
        is_for_gpus = lock.meta.cpu_reason is None
        on_gpus = is_for_gpus and self._has_the_targets_gpus()
        burn = self.burn if on_gpus else replace(self.burn, gpus=0)
        report = burn_in(self.db, self.host, self.prefix, burn, os.environ, self.reporter)
        if is_for_gpus and not on_gpus:
            untried = Skipped("GPU stages", "not proven on GPUs: the target's GPUs are not here")
            return replace(report, skipped=(*report.skipped, untried))
        return report

    def _has_the_targets_gpus(self) -> bool:
        """True also behind a broken driver, which the burn-in is to report."""
        if self.host in self.machines:
            return bool(self.host.gpus) or self.host.driver_broken
        wanted = {gpu.compute_capability for machine in self.machines for gpu in machine.gpus}
        here = {gpu.compute_capability for gpu in self.host.gpus}
        return bool(here) and here <= wanted

    def _command_for_gpu_node(self) -> str:
        command = ["envfix", "burnin", "-p", str(self.prefix)]
        if self.request.gpus:
            command += ["--gpus", str(self.request.gpus)]
        return shlex.join(command)
