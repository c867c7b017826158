"""What `up`, `add`, `remove` and `update` share: lock, install, burn in, and keep or take back."""

import contextlib
import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envfix.api._events import Confirm, Reporter
from envfix.base.errors import BuildFailed, CompileFailed, NotServed, Unfit
from envfix.base.text import join_names, shell_quoted
from envfix.host.model import Host
from envfix.install.plan import InstallRequest
from envfix.install.proof import write_proof
from envfix.install.state import has_packages, was_installed
from envfix.install.transaction import Transaction, transaction
from envfix.knowledge.database import Database
from envfix.lock import announce, formats, on_disk, reuse
from envfix.lock.command import LockTask
from envfix.lock.formats import Format
from envfix.lock.model import Lock
from envfix.lock.obtain import SolveOptions, obtain
from envfix.lock.pins import Pins, carried_repairs
from envfix.lock.previous import PreviousLock
from envfix.lock.request import Request
from envfix.packages.changes import changes
from envfix.packages.stack import Package
from envfix.packages.versions import major_minor
from envfix.repair.attempt import Attempt, UpResult
from envfix.repair.proving import Proved, Prover
from envfix.repair.wanted import wanted_in, wanted_of

if TYPE_CHECKING:
    from envfix.lock.backends.releases import PypiReleases

_MOST_STACKS = 3
_OLDEST_GLIBC = "2.17"


def asking_once(confirm: Confirm | None) -> Confirm | None:
    """A change may be installed several times, with repairs, and the answer holds for all."""
    return functools.cache(lambda concern: confirm(concern)) if confirm else None


def gpus_to_prove(request: Request, host: Host) -> int | None:
    """A recorded --gpus may be more than this machine has."""
    return min(request.gpus, len(host.gpus)) if request.gpus and host.gpus else request.gpus


@dataclass(kw_only=True)
class BringUp:
    db: Database
    asked: LockTask
    request: Request  # that of `asked`, with the repairs so far
    options: SolveOptions
    kept: PreviousLock | None  # the lock whose versions a new one is to keep
    path: Path
    old_text: str | None  # what `path` holds
    form: Format
    prover: Prover
    reporter: Reporter
    use_catalog: bool = True
    may_lock_again: bool = True  # around a package that fails its burn-in, or with a repair
    # A follow-up tells only what is new, and reruns only the stages that it can affect.
    is_follow_up: bool = False
    excused: frozenset[str] = frozenset()  # packages that the user has asked to remove
    _change: Transaction = field(init=False, repr=False, default=None)  # type: ignore[assignment]
    _had_environment: bool = field(default=False, init=False)
    _text_at_start: str | None = field(default=None, init=False)

    def run(self, lock: Lock | None = None) -> UpResult:
        """`lock` is the one on disk, if that is to be installed as it is."""
        prefix, host, offline = self.prover.prefix, self.prover.host, self.options.offline
        with transaction(prefix, self.db, host, self.reporter, offline=offline) as self._change:
            return self._run(lock)

    def _run(self, lock: Lock | None) -> UpResult:
        text = self.old_text if lock and lock == on_disk.lock_in(self.old_text) else None
        self._text_at_start = self.old_text
        repairs = carried_repairs(self.db, self.request, None if self.options.latest else self.kept)
        self.request = replace(self.request, repairs=repairs)
        lock = lock or self._new_lock()
        if self.kept:
            self.asked.ask_about_sources(self.db, self.kept.lock, lock, self.reporter)
        # An environment that holds this lock already is not swapped for another stack.
        may_try_others = self.prover.options.triage and not was_installed(lock, self.prover.prefix)
        self._had_environment = has_packages(self.prover.prefix)
        try:
            attempt = self._attempt(lock, text)
        except BuildFailed as failure:
            may_try_other_releases = self.prover.options.triage and self.may_lock_again
            if text or isinstance(failure, CompileFailed) or not may_try_other_releases:
                raise
            attempt = self._with_other_release(lock, failure)
        attempt = self._repaired(attempt)
        failed: list[Package] = []
        while may_try_others and self.may_lock_again and len(failed) < _MOST_STACKS - 1:
            culprit = reuse.blamed(self.db, attempt.lock, attempt.proved.stack_errors)
            if culprit is None:
                break
            failed.append(culprit)
            cause = attempt.proved.stack_errors[0].cause
            self.reporter.notice(f"The burn-in failed on {culprit} ({cause}). Locking around it.")
            try:
                other = self._new_lock(failed)
            except Unfit as error:
                self.reporter.notice(f"No other stack meets the request: {error.message}")
                break
            attempt = self._repaired(self._attempt(other))
        return self._kept_if_no_worse(attempt).result

    def _new_lock(self, failed: Sequence[Package] = ()) -> Lock:
        try:
            return obtain(
                self.db,
                self.request,
                self.asked.machines,
                self.path.parent,
                self.options,
                self.reporter,
                failed,
                self.kept,
                use_catalog=self.use_catalog and not self.request.repairs,
                only_new_notes=self.is_follow_up,
            ).lock
        except Unfit:
            if not self.request.repairs:
                raise
        self.reporter.notice("That does not solve with the lock's repairs. Trying without them.")
        self.request = replace(self.request, repairs=())
        return self._new_lock(failed)

    def _repaired(self, first: Attempt) -> Attempt:
        """The attempt that got furthest. Unless it was taken back, the environment holds it."""
        if not (first.proved.failing and self.prover.options.triage and self.may_lock_again):
            return first
        return self._repair(first)

    def _with_other_release(self, lock: Lock, failure: BuildFailed) -> Attempt:
        """Raises `failure` if no other release of its package can be installed either."""
        from envfix.repair.remedies.builds import other_releases

        pins, name, request = (
            Pins(self.db, self.request, lock.platform),
            failure.package,
            self.request,
        )
        releases = self._releases(lock, pins)
        for repair in other_releases(self.db, lock, name, pins, releases, relax=request.relax):
            self.reporter.notice(f"{name} does not build. Trying {name}{repair.versions}.")
            self.request = replace(request, repairs=(*request.repairs, repair))
            try:
                other = self._solved_near(self.request, lock)
                attempt = self._attempt(other)
            except CompileFailed:
                raise
            except BuildFailed as again:
                if again.package != name:
                    return self._with_other_release(other, again)
            except Unfit:
                continue
            else:
                self.reporter.notice(f"Repaired: {repair}, because {repair.reason}")
                for note in other.meta.notes:
                    if note not in lock.meta.notes:
                        self.reporter.notice(note)
                return attempt
        raise failure

    def _solved_near(self, request: Request, failing: Lock) -> Lock:
        options, quiet = SolveOptions(offline=self.options.offline), Reporter(None)
        base, kept = self.path.parent, PreviousLock(failing)
        return obtain(
            self.db,
            request,
            self.asked.machines,
            base,
            options,
            quiet,
            kept=kept,
            use_catalog=False,
        ).lock

    def _releases(self, lock: Lock, pins: Pins) -> "PypiReleases":
        from envfix.lock.backends.releases import PypiReleases

        glibc = self.prover.host.glibc or _OLDEST_GLIBC
        return PypiReleases(lock.platform, glibc, pins.indexes, offline=self.options.offline)

    def _repair(self, first: Attempt) -> Attempt:
        from envfix.repair.lock_planner import Repairer
        from envfix.repair.loop import repair  # few runs need what these import

        def install(lock: Lock, accepts: Callable[[Proved], bool]) -> Attempt:
            return self._install_and_prove(lock, formats.render(lock, self.form), accepts)

        pins = Pins(self.db, self.request, first.lock.platform)
        releases = self._releases(first.lock, pins)
        repairer = Repairer(self.db, self.request, pins, releases, self._solved_near, self.reporter)
        return repair(first, repairer, install, self.reporter)

    def _kept_if_no_worse(self, attempt: Attempt) -> Attempt:
        """What failed before the change is no reason to take it back, or none could be made."""
        failing, prover = attempt.proved.failing, self.prover
        if not attempt.result.taken_back or not failing or attempt.proved.stack_errors:
            return attempt
        old = wanted_in(prover.prefix)
        if not old or not (old.local or failing <= set(old.names)):
            return attempt
        same = replace(old, names=tuple(failing.intersection(old.names)))
        earlier = prover.try_requirements(same, prover.options)
        if earlier.logs:
            shutil.rmtree(earlier.logs, ignore_errors=True)
        if not failing <= earlier.failures.keys():
            return attempt
        self.reporter.notice(f"{join_names(sorted(failing))} failed before this change too.")
        again = self._install_and_prove(
            attempt.lock,
            formats.render(attempt.lock, self.form),
            lambda proved: proved.failing <= failing and not proved.stack_errors,
        )
        return again.in_place_of(attempt)

    def _attempt(self, lock: Lock, text: str | None = None) -> Attempt:
        """The lock that is tried is another, if the mirror lacks the catalog's files."""
        try:
            return self._install_and_prove(lock, text or formats.render(lock, self.form))
        except NotServed as error:
            if not lock.meta.catalog or not self.use_catalog:
                raise
            self.reporter.notice(
                f"The channel lacks part of the catalog's stack ({error.message})."
                " Solving with what it has."
            )
            self.use_catalog = False
            return self._attempt(self._new_lock())

    def _install_and_prove(
        self, lock: Lock, text: str, accepts: Callable[[Proved], bool] | None = None
    ) -> Attempt:
        """With `accepts` it is a further try, which is taken back unless that says yes."""
        prover, prefix = self.prover, self.prover.prefix
        self._announce_lock(lock, text)
        if self.is_follow_up and self.kept and not self.kept.moving and not self.options.latest:
            self._ask_about_torch(self.kept.lock, lock)
        order = InstallRequest(
            lock=lock,
            text=text,
            base=self.path.parent,
            lock_file=self.path,
            old_text=self._text_at_start,
            excused=self.excused,
        )
        with contextlib.ExitStack() as open_change:
            change = self._change.apply(order)
            open_change.callback(self._change.take_back)
            # A first environment and one that only gets lost files back are kept whatever the
            # burn-in says: nothing that worked is lost, and the user needs them to look into it.
            is_on_trial = bool(accepts or (self._had_environment and change.changes))
            if not is_on_trial:
                self._change.commit()
            wanted = wanted_of(lock, self.path.parent, self.request)
            proved = prover.prove(lock, wanted, only_affected=self.is_follow_up or bool(accepts))
            report = proved.report
            is_accepted = accepts(proved) if accepts else not proved.has_failed
            taken_back = is_on_trial and not is_accepted
            if is_on_trial and is_accepted:
                self._change.commit()
            if not taken_back:
                self.old_text = text
                write_proof(prefix, proved.proof)
        result = UpResult(
            **vars(report),
            prefix=prefix,
            lock=self.path.resolve(),
            stack=lock.meta.stack,
            next=prover.command_for_gpu_node() if report.gpus_untried else None,
            changes=change.changes,
            taken_back=taken_back,
            unproven=self._command_to_install_unproven() if taken_back else None,
        )
        return Attempt(lock, proved, result)

    def _command_to_install_unproven(self) -> str | None:
        if self.kept and self.kept.moving:  # `lock` cannot move single packages
            return None
        typed = self.asked.command
        lock, prefix = (shell_quoted(str(path)) for path in (self.path, typed.prefix))
        return f"{typed.as_lock_command()} && envfix install {lock} -p {prefix}"

    def _announce_lock(self, lock: Lock, text: str) -> None:
        """Where the environment holds the old lock, its changes are shown in place of these."""
        old = on_disk.lock_in(self.old_text) if text != self.old_text else None
        if old and not was_installed(old, self.prover.prefix):
            difference = changes(old.stack, lock.stack)
            announce.show_changes(self.reporter, self.path, difference)
            announce.ask_about_named(self.reporter, old, lock, difference, self.excused)
            self.excused |= {package.name for package in difference.removed}

    def _ask_about_torch(self, old: Lock, new: Lock) -> None:
        """One small package can force another torch or Python, which few would expect."""
        for move in changes(old.stack, new.stack).moved:
            is_foundation = move.new.name in ("pytorch", "torch", "python")
            if is_foundation and major_minor(move.old.version) != major_minor(move.new.version):
                self.reporter.ask(f"this moves {old.meta.stack} to {new.meta.stack}")
                return
