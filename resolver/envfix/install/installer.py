"""Makes an environment hold a lock, changing only the packages that differ."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from envfix.base.errors import CompileFailed, Unavailable
from envfix.base.hints import project_command
from envfix.base.progress import Progress
from envfix.base.text import redact
from envfix.environment import activation
from envfix.environment.prefix import unbuilt_in
from envfix.host.model import Host
from envfix.install import copies, notes, preflight, preload, pypi, upkeep
from envfix.install import messages as telling
from envfix.install.build import Stager
from envfix.install.contents import Contents
from envfix.install.exclusive import exclusive, recover
from envfix.install.plan import Plan, Planner
from envfix.install.proof import read_proof
from envfix.install.replacement import Replacement
from envfix.install.state import (
    State,
    has_packages,
    is_foreign,
    read_state,
    stamp_of,
    was_installed,
)
from envfix.install.supply import Downloader
from envfix.knowledge.database import Database
from envfix.lock import announce, formats, on_disk
from envfix.lock.model import Lock
from envfix.packages.changes import Changes


@dataclass(frozen=True, kw_only=True)
class InstallRequest:
    """What to install."""

    lock: Lock
    text: str  # of the lock
    base: Path  # the folder that its local projects are relative to
    offline: bool = False
    exact: bool = False  # also undo what the user did to the lock's packages
    lock_file: Path | None = None  # gets `text`, together with the environment or not at all
    old_text: str | None = None  # what that file held when the command began
    excused: frozenset[str] = frozenset()  # packages that the user knows will go
    bring_back: Path | None = None  # a folder of saved files


@dataclass
class Change:
    """It is taken back unless it is committed."""

    changes: Changes = field(default_factory=Changes)
    has_changed_packages: bool = False  # also by a repair
    replacement: Replacement | None = None

    def commit(self) -> None:
        if self.replacement:
            self.replacement.commit()


def install(
    db: Database,
    lock: Lock,
    prefix: Path,
    host: Host,
    progress: Progress,
    *,
    offline: bool = False,
    base: Path = Path(),
) -> bool:
    """`base` is the lock's folder. Returns whether anything had to be done."""
    text = formats.render(lock, formats.Format.EXPLICIT)
    order = InstallRequest(lock=lock, text=text, base=base, offline=offline, exact=True)
    with changing(db, order, preflight.resolved_prefix(prefix), host, progress) as change:
        change.commit()
    return change.has_changed_packages


@contextlib.contextmanager
def changing(
    db: Database, order: InstallRequest, prefix: Path, host: Host, progress: Progress
) -> Iterator[Change]:
    """Inside, the environment holds the lock and can be tried out."""
    with contextlib.ExitStack() as stack:
        with explaining_failures(prefix):
            change = _Installation(db, order, prefix, host, progress).run(stack)
        yield change


@contextlib.contextmanager
def explaining_failures(prefix: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        hint = None
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            hint = "free some space, or choose a larger file system with -p"
        elif error.errno in (errno.EXDEV, errno.EBUSY):
            hint = (
                "a package needs that path, and something is mounted or linked there; remove that"
            )
        details = [str(name) for name in (error.filename, error.filename2) if name]
        message = f"cannot install into {prefix}: {error.strerror or error}"
        raise Unavailable(message, details=details, hint=hint) from None


@dataclass
class _Installation:
    db: Database
    order: InstallRequest
    prefix: Path
    host: Host
    progress: Progress

    def run(self, stack: contextlib.ExitStack) -> Change:
        order, prefix, progress = self.order, self.prefix, self.progress
        self._check()
        recover(prefix, progress)
        if self._is_done():
            return Change()
        supply = Downloader(order.lock, prefix, progress, offline=order.offline)
        if not prefix.exists():  # it is made only once all has been downloaded
            contents = Contents(prefix)
            supply.get(self._plan(contents, State()), contents)

        stack.enter_context(exclusive(prefix, progress))
        contents, state = Contents(prefix), self._state()
        plan = self._plan(contents, state)
        # Without the lock that it held, only a copy can bring it back.
        needs_copy = bool(plan) and state.lock is None and has_packages(prefix)
        copy = on_disk.unused_name(prefix) if needs_copy else None
        changes = plan.changes()
        self._tell_and_ask(plan, state, copy)
        supply.get(plan, contents)
        return Change(changes, bool(plan), self._replace(contents, plan, state, copy))

    def _check(self) -> None:
        misfits = preflight.check_machine(self.db, self.order.lock, self.host)
        pypi.check_local_projects(self.order.lock, self.order.base)
        for finding in misfits:
            self.progress.warning(
                f"this lock does not suit this machine: {finding.evidence[0]} [{finding.id}]"
            )
        if ":" in str(self.prefix):
            self.progress.warning(
                f"PATH cannot hold {self.prefix}, because of its colon:"
                " after activation its programs will not be found"
            )

    def _is_done(self) -> bool:
        """Found without writing anything, since the environment may be read-only."""
        order, prefix = self.order, self.prefix
        is_written = order.lock_file is None or on_disk.text_at(order.lock_file) == order.text
        if not is_written or not was_installed(order.lock, prefix):
            return False
        is_noted = read_state(prefix).lock_text == redact(order.text)
        is_complete = (
            is_noted and (prefix / activation.SCRIPT).exists() and not preload.is_due(prefix)
        )
        if not is_complete and os.access(prefix / "conda-meta", os.W_OK):
            return False
        plan = self._plan(Contents(prefix), self._state())
        if not plan:
            telling.show_left_alone(self.progress, plan)
        return not plan

    def _state(self) -> State:
        """The first release kept no copy of the lock, but one at hand may be the one it names."""
        state = read_state(self.prefix)
        for text in (self.order.old_text, self.order.text) if state.lock is None else ():
            lock = on_disk.lock_in(text)
            if text and lock and was_installed(lock, self.prefix):
                return replace(state, lock_text=redact(text))
        return state

    def _plan(self, contents: Contents, state: State) -> Plan:
        order = self.order
        planner = Planner(contents, order.lock, state.lock, exact=order.exact)
        return planner.plan(
            pypi.local_addresses(order.lock, order.base),
            pypi.local_addresses(state.lock, order.base),
            has_moved=state.has_moved_to(self.prefix),
        )

    def _tell_and_ask(self, plan: Plan, state: State, copy: Path | None) -> None:
        order, prefix, progress = self.order, self.prefix, self.progress
        self._check_lock_file_is_as_it_was()
        if any(each.package.name == "python" for each in plan.outgoing):
            preflight.check_python_may_go(prefix)
        if not has_packages(prefix):
            return
        announce.show_changes(progress, prefix, plan.changes())
        telling.show_damage(progress, plan)
        telling.show_left_alone(progress, plan)
        if preload.is_due(prefix):
            progress.notice("Adding envfix_preload.py, which lets torch be imported in any order.")
        undo = project_command("undo", (), order.lock_file or Path("env.lock"), prefix)
        kept_whole = f"It is kept whole as {copy}, and `{undo}` brings it back"
        if copy and is_foreign(prefix):
            progress.ask(f"envfix did not make {prefix}. {kept_whole}")
        elif copy:
            progress.notice(f"The lock that {prefix} holds is not at hand. {kept_whole}.")
        if state.has_moved_to(prefix):
            progress.ask(
                f"{prefix} was installed as {state.prefix}, so the lock's packages are installed"
                " again for this path. Programs that you installed yourself still use the old one"
            )
        if state.lock:
            announce.ask_about_named(
                progress, state.lock, order.lock, plan.changes(), order.excused
            )
        if plan.outgoing:
            telling.ask_about_jobs(progress, prefix)

    def _check_lock_file_is_as_it_was(self) -> None:
        order = self.order
        if order.lock_file and on_disk.text_at(order.lock_file) not in (order.old_text, order.text):
            raise Unavailable(
                f"{order.lock_file} has changed since this command read it",
                hint="run the command again",
            )

    def _replace(
        self, contents: Contents, plan: Plan, state: State, copy: Path | None
    ) -> Replacement:
        order, prefix, progress = self.order, self.prefix, self.progress
        old_activation = state.activation or activation.script(prefix)
        proof, replacement = read_proof(prefix), Replacement(prefix)
        if copy:
            with progress.step(f"Keeping the environment as {copy}"):
                copies.copy_environment(prefix, copy)
        builder = Stager(replacement, contents, plan, progress)
        # Where nothing works yet, there is nothing to go back to, and much to go on from.
        keeps_a_part = not contents.conda or bool(unbuilt_in(prefix))
        messages: list[str] = []
        failure = None
        try:
            messages = builder.build(self.db, self.host, order.lock, offline=order.offline)
        except CompileFailed as error:
            if not keeps_a_part:
                error.details += (f"{prefix} is as it was",)
                raise
            failure = error
        if order.bring_back:
            builder.bring_back(order.bring_back)

        self._check_lock_file_is_as_it_was()
        if order.lock_file:
            on_disk.replace_lock(order.lock_file, order.text, replacement.write)
        if state.lock_text != redact(order.text):  # a repair is not a step for `undo`
            state = State(
                lock_text=redact(order.text),
                previous_lock_text=state.lock_text,
                previous_copy=copy.name if copy else None,
                saved_folder=str(replacement.saved_folder) if replacement.saved else None,
                changed_at=time.time_ns(),
            )
        notes.write_notes(
            replacement, state, stamp_of(order.lock), old_activation, proof, builder.unbuilt
        )
        replacement.finish()
        upkeep.register(prefix, [order.lock, *filter(None, [state.previous_lock])])
        for message in messages:
            progress.notice(message)
        telling.show_stranded(progress, contents, plan)
        telling.show_saved(progress, replacement, builder.users_packages_gone)
        if failure:
            replacement.commit()
            failure.details += (f"the rest is installed, and {prefix} is marked incomplete",)
            raise failure
        return replacement
