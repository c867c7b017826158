"""The one way to change an environment.

    with transaction(prefix, db, host, progress) as change:
        change.apply(plan)
        ...  # try it out; every other command is refused meanwhile
        change.commit()

What is not committed is taken back, even after SIGKILL. All commits of one transaction are one step
for `undo`.
"""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from envfix.base import migrations
from envfix.base.errors import BadInput, ChangedMeanwhile, CompileFailed, Unavailable
from envfix.base.progress import Progress
from envfix.base.text import redact
from envfix.environment import activation
from envfix.environment.prefix import CHANGING_HERE, INCOMPLETE, UNFINISHED, unbuilt_in
from envfix.environment.reader import Environment
from envfix.host.model import Host
from envfix.install import cache, history, journal, messages, preflight, preload, pypi
from envfix.install.download import Downloader
from envfix.install.last_change import LastChange, previous_locks, write_last_change
from envfix.install.mutex import exclusive
from envfix.install.passed_stages import PROOF, PassedStages, read_proof, write_proof
from envfix.install.plan import InstallRequest, Plan, PrefixChange, plan_for_change, plan_for_lock
from envfix.install.replacement import Replacement
from envfix.install.staging import Stager
from envfix.install.state import NOTES, STAMP, State, read_state, stamp_of, was_installed
from envfix.knowledge.database import Database
from envfix.lock import formats, on_disk
from envfix.lock.model import Lock
from envfix.packages.changes import Changes, changes
from envfix.packages.stack import Package, Stack
from envfix.project.editing import exact_text

_GITIGNORE = Path(".gitignore")


@dataclass(frozen=True)
class Applied:
    changes: Changes = field(default_factory=Changes)
    has_changed_packages: bool = False  # also by installing the same ones again
    left_alone: tuple[Package, ...] = ()  # locked packages that stay as the user has changed them
    adds_a_folder: bool = False  # a local project, which `changes` cannot name


@contextlib.contextmanager
def transaction(
    prefix: Path, db: Database, host: Host, progress: Progress, *, offline: bool = False
) -> Iterator["Transaction"]:
    """It writes nothing, and waits for nobody, until there is something to change."""
    held = contextlib.ExitStack()
    try:
        yield Transaction(prefix, db, host, progress, offline, held)
    finally:
        with explaining_failures(prefix):
            held.close()


def recover(prefix: Path, progress: Progress) -> bool:
    """Waits for a change that is under way, or takes back one that a crash cut short.

    Returns whether it took one back. A command that only looks must not call this.
    """
    with explaining_failures(prefix):
        migrations.recover_first_release(prefix, journal.new_saved_folder)
        if not journal.Places(prefix).journal.exists():
            return False
        with exclusive(prefix, progress):
            return _take_back_interrupted(prefix, progress)


def install(db: Database, lock: Lock, prefix: Path, host: Host, progress: Progress) -> None:
    """Installs a lock that is in no file."""
    text = formats.render(lock, formats.Format.EXPLICIT)
    with transaction(preflight.resolved_prefix(prefix), db, host, progress) as change:
        change.apply(InstallRequest(lock=lock, text=text, base=Path(), exact=True))
        change.commit()


@dataclass
class Transaction:
    prefix: Path
    db: Database
    host: Host
    progress: Progress
    offline: bool
    _held: contextlib.ExitStack  # gets the prefix's lock, and reservations in the cache
    _replacement: Replacement | None = None  # from when that is taken
    _start: Stack = field(default_factory=lambda: Stack(()))
    _lock_at_start: str | None = None  # the one that the environment held
    _lock_folders: set[Path] = field(default_factory=set)
    _written: set[str] = field(default_factory=set)  # the texts that went into the lock file
    # What `undo` needs to know, now and as of the last commit. None while there is no step.
    _step: LastChange | None = None
    _committed_step: LastChange | None = None
    _has_carried_proof: bool = False  # what an install has left of the earlier passes

    @property
    def is_open(self) -> bool:
        """Whether something is applied and not committed."""
        return self._replacement is not None and self._replacement.is_under_way

    @property
    def changes(self) -> Changes:
        """From the start of the transaction to now."""
        if self._replacement is None:
            return Changes()
        return changes(self._start, Environment.read(self.prefix).stack)

    def apply(self, plan: InstallRequest | PrefixChange) -> Applied:
        """If this raises, all since the last commit has been taken back."""
        with self.all_or_nothing():
            if isinstance(plan, InstallRequest):
                return self._install(plan)
            return self._change(plan)

    def take_back(self) -> None:
        """Goes back to the last commit, with the lock file."""
        if self._replacement:
            with explaining_failures(self.prefix):
                self._replacement.take_back()
        self._step = self._committed_step

    def commit(self) -> None:
        """Keeps what was applied, and for `undo` all that the transaction has replaced."""
        replacement = self._replacement
        if replacement is None or not replacement.is_under_way:
            return
        with self.all_or_nothing():
            if not self._start.packages:  # an empty folder is no state to go back to
                replacement.put({replacement.places.last_change.relative_to(self.prefix): None})
            elif self._step:
                seen = tuple(previous_locks(self._lock_folders))
                step = replace(self._step, held=self._lock_at_start, previous_locks=seen)
                write_last_change(replacement, step)
            proof = read_proof(self.prefix) if self._has_carried_proof else PassedStages()
            replacement.commit()
        if proof.stages:  # the commit dates the packages' records, which would void it
            write_proof(self.prefix, proof)
        self._committed_step = self._step
        locks = (read_state(self.prefix).lock, on_disk.lock_in(self._lock_at_start))
        cache.register(self.prefix, list(filter(None, locks)))

    def begin(self, lock_folder: Path = Path()) -> Replacement:
        """Takes the prefix's lock, if the transaction has not got it yet."""
        prefix = self.prefix
        self._lock_folders |= {lock_folder, prefix.parent, Path()}
        if self._replacement is None:
            self._held.enter_context(exclusive(prefix, self.progress))
            CHANGING_HERE.add(os.path.realpath(prefix))
            self._held.callback(CHANGING_HERE.discard, os.path.realpath(prefix))
            places = journal.Places(prefix)
            _take_back_interrupted(prefix, self.progress)
            migrations.convert_undo_data(prefix, places.state, previous_locks(self._lock_folders))
            shutil.rmtree(places.work, ignore_errors=True)
            places.work.mkdir(exist_ok=True)
            self._start = Environment.read(prefix).stack
            self._lock_at_start = read_state(prefix).lock_text
            self._replacement = Replacement(prefix)
        return self._replacement

    def note_step(self, lock_before: str | None = None, lock_after: str | None = None) -> None:
        """Makes the transaction a step for `undo`. The texts are those of its lock file."""
        if self._step and self._step.lock_after:
            lock_before, lock_after = self._step.lock_before, lock_after or self._step.lock_after
        self._step = LastChange(
            lock_before=lock_before and redact(lock_before),
            lock_after=lock_after and redact(lock_after),
        )

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        try:
            with explaining_failures(self.prefix):
                yield
        except Exception:  # after Ctrl-C the guardian does it, which a second one cannot stop
            self.take_back()
            raise

    def _change(self, change: PrefixChange) -> Applied:
        prefix, progress = self.prefix, self.progress
        replacement = self.begin()
        before = Environment.read(prefix).snapshot()
        if before.stack != change.before:
            raise ChangedMeanwhile(prefix)
        plan = plan_for_change(before, change)
        if plan.outgoing:
            messages.ask_about_jobs(progress, prefix)
        archives = Lock(self.host.platform, tuple(plan.conda), pypi=change.pypi)
        self._downloader(archives).get(plan, before)

        stager = Stager(replacement, before, plan, progress)
        said = stager.build_without_lock(self.db, self.host, change.stack, offline=self.offline)
        if change.preload:
            preload.put_in(replacement)
        files: dict[Path, bytes | None] = {Path(name): data for name, data in change.files.items()}
        files[PROOF] = None  # what `up` has proved of this environment holds no longer
        if plan.conda or plan.outgoing.intersection(before.conda):
            now, lock = Environment.read(prefix), read_state(prefix).lock
            files[history.HISTORY] = history.with_entry(now, plan.changes(), lock)
        replacement.put(files)
        self.note_step()
        for message in said:
            progress.notice(message)
        messages.show_saved(progress, replacement, stager.users_packages_gone)
        return Applied(plan.changes(), bool(plan))

    def _install(self, request: InstallRequest) -> Applied:
        prefix, progress = self.prefix, self.progress
        self._check(request)
        if self._replacement is None:
            recover(prefix, progress)
            if done := self._already_done(request):
                return done
        downloader = self._downloader(request.lock)
        if not prefix.exists():  # it is made only once all has been downloaded
            nothing = Environment(prefix, (), (), None)
            downloader.get(plan_for_lock(nothing, request, State()), nothing)

        replacement = self.begin(request.base)
        before, state = Environment.read(prefix).snapshot(), self._state(request)
        if self._step is None:
            self._lock_at_start = state.lock_text
        self._check_lock_file(request)
        if request.edits is not None and request.lock_file and not _is_written(request):
            # Before the plan, which installs an editable project again for a new pyproject.toml.
            on_disk.write_edits(request.edits, request.lock_file, request.text, replacement.write)
        plan = plan_for_lock(before, request, state)
        if any(each.name == "python" for each in plan.outgoing):
            preflight.check_python_may_go(prefix)
        if before.conda:
            messages.show_and_ask(progress, prefix, request, plan, state)
        downloader.get(plan, before)
        self._replace(replacement, request, before, plan, state)
        is_new = not set(plan.local) <= set(state.lock.local if state.lock else ())
        return Applied(plan.changes(), bool(plan), tuple(plan.left_alone), adds_a_folder=is_new)

    def _downloader(self, lock: Lock) -> Downloader:
        self._held.enter_context(cache.reserved(lock))
        return Downloader(lock, self.prefix, self.progress, offline=self.offline)

    def _check(self, request: InstallRequest) -> None:
        misfits = preflight.check_machine(self.db, request.lock, self.host)
        pypi.check_local_projects(request.lock, request.base)
        for finding in misfits:
            self.progress.warning(
                f"this lock does not suit this machine: {finding.evidence[0]} [{finding.id}]"
            )
        if ":" in str(self.prefix):
            self.progress.warning(
                f"PATH cannot hold {self.prefix}, because of its colon:"
                " after activation its programs will not be found"
            )

    def _already_done(self, request: InstallRequest) -> Applied | None:
        """Found without writing anything, since the environment may be read-only."""
        prefix, state = self.prefix, read_state(self.prefix)
        if not _is_written(request) or not was_installed(request.lock, prefix):
            return None
        is_complete = (
            state == _state_after(prefix, request, state)
            and (prefix / activation.SCRIPT).exists()
            and not preload.is_due(prefix)
            and not history.is_due(prefix, request.lock)
        )
        if not is_complete and os.access(prefix / "conda-meta", os.W_OK):
            return None
        try:
            plan = plan_for_lock(Environment.read(prefix), request, self._state(request))
        except (BadInput, FileNotFoundError):  # another command has just begun to change it
            return None
        if plan:
            return None
        messages.show_left_alone(self.progress, plan)
        return Applied(left_alone=tuple(plan.left_alone))

    def _state(self, request: InstallRequest) -> State:
        """Where only the stamp says which lock it holds, one at hand may be that lock."""
        state = read_state(self.prefix)
        for text in (request.old_text, request.text) if state.lock is None else ():
            lock = on_disk.lock_in(text)
            if text and lock and was_installed(lock, self.prefix):
                return replace(state, lock_text=redact(text))
        return state

    def _replace(
        self,
        replacement: Replacement,
        request: InstallRequest,
        before: Environment,
        plan: Plan,
        state: State,
    ) -> None:
        prefix, progress, lock = self.prefix, self.progress, request.lock
        old_script, proof = state.activation or activation.script(prefix), read_proof(prefix)
        stager = Stager(replacement, before, plan, progress)
        # Where nothing works yet, there is nothing to go back to, and much to go on from.
        keeps_a_part = not before.conda or bool(unbuilt_in(prefix))
        said: list[str] = []
        failure = None
        try:
            said = stager.build(self.db, self.host, lock, offline=self.offline)
        except CompileFailed as error:
            if not keeps_a_part:
                error.details += (f"{prefix} is as it was",)
                raise
            failure = error

        replaced_text = self._write_lock_file(replacement, request)
        if replaced_text or plan or state.lock_text != redact(request.text):
            self.note_step(replaced_text or state.lock_text, request.text)
        after, now = _state_after(prefix, request, state), Environment.read(prefix)
        changed = replacement.touched - _as_they_were(plan, now)
        replace_activation(replacement, old_script, after.activation or "")
        if not os.path.lexists(prefix / _GITIGNORE):
            replacement.put({_GITIGNORE: b"*\n"})
        replacement.put(
            {
                NOTES: after.as_text().encode(),
                STAMP: stamp_of(lock).encode(),
                INCOMPLETE: "".join(f"{name}\n" for name in stager.unbuilt).encode() or None,
                UNFINISHED: None,
                history.HISTORY: history.with_entry(now, plan.changes(), lock),
                PROOF: proof.after(prefix, changed).as_text().encode(),
            }
        )
        self._has_carried_proof = True
        for message in said:
            progress.notice(message)
        messages.show_stranded(progress, before)
        messages.show_saved(progress, replacement, stager.users_packages_gone)
        if failure:
            self.commit()
            failure.details += (f"the rest is installed, and {prefix} is marked incomplete",)
            raise failure

    def _check_lock_file(self, request: InstallRequest) -> None:
        expected = {request.old_text, request.text, *self._written}
        if request.lock_file and on_disk.text_at(request.lock_file) not in expected:
            raise ChangedMeanwhile(request.lock_file)

    def _write_lock_file(self, replacement: Replacement, request: InstallRequest) -> str | None:
        """Returns the text that it has replaced."""
        self._check_lock_file(request)
        path = request.lock_file
        if path is None or (old := on_disk.text_at(path)) == request.text:
            return None
        if old in self._written - {request.old_text}:  # an earlier try is nothing to go back to
            replacement.write(path, request.text)
        else:
            on_disk.replace_lock(path, request.text, replacement.write)
        self._written.add(request.text)
        return old


def _is_written(request: InstallRequest) -> bool:
    path = request.lock_file
    is_edited = all(exact_text(each.path) == each.after for each in request.edits or ())
    return is_edited and (path is None or on_disk.text_at(path) == request.text)


def _as_they_were(plan: Plan, now: Environment) -> set[str]:
    """The files that a local project has brought again, as it does after each `add`."""
    rebuilt = [each for each in plan.outgoing if each.address in plan.local.values()]
    old = {name: file.hash for each in rebuilt for name, file in each.files.items() if file.hash}
    new = (each for each in now.pip if each.address in plan.local.values())
    return {name for x in new for name, file in x.files.items() if old.get(name, "") == file.hash}


def _state_after(prefix: Path, request: InstallRequest, state: State) -> State:
    path = request.lock_file or request.source
    lock_file = os.path.realpath(path) if path else state.lock_file
    return State(redact(request.text), str(prefix), activation.for_a_shell(prefix), lock_file)


def replace_activation(replacement: Replacement, old: str, new: str) -> None:
    """Replaces envfix's part of `activate`, and keeps what the user wrote around it.

    If the user has changed that part, the script is saved.
    """
    script, staging = replacement.prefix / activation.SCRIPT, replacement.new_folder()
    old_part, new_part = (text.encode(errors="surrogateescape") for text in (old, new))
    present = script.read_bytes() if script.is_file() else b""
    if present and old == new:
        return
    is_recognised = old_part in present
    staged = staging / activation.SCRIPT
    staged.write_bytes(present.replace(old_part, new_part) if is_recognised else new_part)
    if script.is_file():
        shutil.copymode(script, staged)
    replacement.swap([staging], is_expendable=lambda name: is_recognised or not present)


@contextlib.contextmanager
def explaining_failures(prefix: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        hint = None
        if error.errno == errno.ENOSPC and preflight.free_inodes(prefix) == 0:
            hint = f"it has run out of inodes: {preflight.FEWER_FILES}"
        elif error.errno in (errno.ENOSPC, errno.EDQUOT):
            hint = "free some space, or choose a larger file system with -p"
        elif error.errno in (errno.EXDEV, errno.EBUSY):
            hint = (
                "a package needs that path, and something is mounted or linked there; remove that"
            )
        details = [str(name) for name in (error.filename, error.filename2) if name]
        message = f"cannot install into {prefix}: {error.strerror or error}"
        raise Unavailable(message, details=details, hint=hint) from None


def _take_back_interrupted(prefix: Path, progress: Progress) -> bool:
    places = journal.Places(prefix)
    if not places.journal.exists():
        return False
    progress.notice(f"Taking back an interrupted change to {prefix}")
    migrations.convert_journal(prefix, places.state)
    journal.roll_back(prefix)
    return True
