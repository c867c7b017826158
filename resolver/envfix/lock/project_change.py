"""What one command changes in a project: its settings, its pyproject.toml, and every lock.

Nothing is written here. `ProjectChange.files_with` gives the texts, to be written all or none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envfix.base.errors import BadInput, Unfit
from envfix.base.progress import QUIET, Progress
from envfix.base.text import join_names
from envfix.host import system
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock import announce, formats, merge, on_disk, recorded, reuse
from envfix.lock.assemble import NewLock
from envfix.lock.command import LockCommand, LockTask, check_installable, record_in, task_for
from envfix.lock.formats import Format
from envfix.lock.model import Lock
from envfix.lock.obtain import obtain
from envfix.lock.on_disk import FileEdit
from envfix.lock.pins import carried_repairs
from envfix.lock.previous import PreviousLock
from envfix.lock.project_locks import ProjectLocks
from envfix.lock.request import Request
from envfix.lock.settings_edits import edits_for, settings_with
from envfix.lock.targets import ProjectTarget
from envfix.lock.together import TargetTask, agreed, followers_of, tell_exceptions
from envfix.packages.changes import changes
from envfix.packages.names import TORCH, name_in, plain_name
from envfix.packages.stack import Package
from envfix.project import editing
from envfix.project.settings import DEFAULT_TARGET

if TYPE_CHECKING:
    from envfix.lock.existing.reader import Existing


@dataclass
class ProjectChange:
    db: Database
    target: ProjectTarget  # the one that the command is about
    own: TargetTask
    progress: Progress
    kept: Lock | None = None  # its lock, if that is to stay
    is_stale: bool = True  # its lock does not follow from what is asked for
    existing: "Existing | None" = None  # what --from has read
    may_lock_again: bool = True  # False if the request is not known, so that a lock would lose some
    others: Sequence[tuple[ProjectTarget, TargetTask]] = ()
    edits: Sequence[FileEdit] = ()  # of the settings and pyproject.toml
    # For a lock that had no settings. They are written only together with a change.
    is_migration: bool = False
    versions_from: Path | None = None  # another tool's lock
    _solved: dict[str, Lock] = field(default_factory=dict)

    @property
    def task(self) -> LockTask:
        return self.own.task

    def solve(self) -> NewLock | None:
        """Solves all targets that need it. None if the lock of this command's own target stays."""
        new = None if self.kept else self._own_lock()
        lock = new.lock if new else self.kept
        assert lock
        tasks = [task for _, task in self.others]
        self._solved = agreed(self.db, lock, self.own, tasks, self.progress)
        if self.lock.meta.stack != lock.meta.stack:
            self.progress.notice(
                f"To agree with the other targets, {self.target.path} gets"
                f" {self.lock.meta.stack} instead."
            )
        return replace(new, lock=self.lock) if new else None

    @property
    def lock(self) -> Lock:
        """Of this command's target, once that is solved."""
        return self._solved[self.target.name]

    def files_with(self, lock: Lock) -> tuple[FileEdit, ...] | None:
        """All files that change beside `lock`, which may be a repair of the one that was solved.

        None where there is no project.
        """
        if self.task.command.edited is None:
            return None
        locks = self._solved
        if lock != self.lock:
            locks = followers_of(self.db, lock, self.own, [x for _, x in self.others], QUIET)
        edits = list(self.edits)
        for target, task in self.others:
            if not task.is_current:
                form = formats.format_of(target.text) if target.text else Format.EXPLICIT
                edit = FileEdit.of(target.path, formats.render(locks[target.name], form))
                if edit.after != target.text:  # an earlier try may be on disk
                    edits.append(replace(edit, for_undo=target.text))
        if self.is_migration and lock == self.target.lock and not self.others:
            return ()
        return tuple(edits)

    def tell(self) -> None:
        """What changes besides this command's own lock."""
        earlier = {each.name: each.lock for each, _ in self.others if each.lock}
        for target, _ in self.others:
            old, new = target.lock, self._solved[target.name]
            if old is None or old.meta.stack != new.meta.stack:
                self.progress.notice(f"Locked {target.path} too: {new.meta.stack}")
            elif difference := changes(old.stack, new.stack):
                self.progress.notice(f"Locked {target.path} too: {difference.summary()}")
        if self.target.lock:
            earlier[self.target.name] = self.target.lock
        if self.task.command.options.latest:
            earlier = {}  # whoever hoped to join the versions is told which remain
        if self.others:
            is_afresh = not any(task.previous for _, task in self.others)
            tell_exceptions(self.db, self._solved, earlier, self.progress, is_afresh=is_afresh)

    def _own_lock(self) -> NewLock:
        task, previous = self.task, self.own.previous
        options = task.command.options
        if previous is None:  # a new target takes the versions of one that is locked
            current = [x.previous for _, x in self.others if x.is_current and x.previous]
            previous = replace(current[0], across_sources=True) if current else None
        repairs = carried_repairs(self.db, task.request, None if options.latest else previous)
        request, existing = replace(task.request, repairs=repairs), self.existing
        if self.versions_from and not (previous or options.latest or request.as_of):
            from envfix.lock import other_tools  # slow to import

            previous = other_tools.versions_to_keep(
                self.db, self.versions_from, task, self.progress
            )
        new = self.obtained(request, previous, use_catalog=existing is None)
        if existing:
            new = replace(new, lock=existing.noted_in(new.lock))
            place = "the packages that --from has read"
            announce.show_changes(self.progress, place, existing.changes_in(new.lock))
        return new

    def obtained(
        self,
        request: Request,
        previous: PreviousLock | None,
        failed: Sequence[Package] = (),
        *,
        use_catalog: bool = True,
    ) -> NewLock:
        """A lock for this command's target, without the request's repairs if they do not solve."""
        command = self.task.command
        try:
            return obtain(
                self.db,
                request,
                self.task.machines,
                command.path.parent,
                command.options,
                self.progress,
                failed,
                previous,
                use_catalog=use_catalog
                and not (request.repairs or (previous and command.is_follow_up)),
                only_new_notes=command.is_follow_up,
                will_install=command.prefix is not None,
            )
        except Unfit:
            if not request.repairs:
                raise
        self.progress.notice("That does not solve with the lock's repairs. Trying without them.")
        return self.obtained(
            replace(request, repairs=()), previous, failed, use_catalog=use_catalog
        )


def change_of_lock(
    db: Database,
    command: LockCommand,
    this_machine: Callable[[], Host],
    progress: Progress,
    source: Path | None = None,
) -> ProjectChange:
    """For a lock that stands alone. Its header is all that is known of its request."""
    if command.request.local or command.group or command.target:
        raise BadInput(
            f"{command.path} is not the lock of a project's target",
            hint="leave out -o: --target, --group and folders need a project's settings",
        )
    target = ProjectTarget(DEFAULT_TARGET, command.path, None)
    if source:
        return _of_source(db, source, target, command, progress)
    return _of_header(db, target, command, this_machine, progress, follows=not command.is_follow_up)


def change_of_project(
    project: ProjectLocks,
    name: str,
    command: LockCommand,
    this_machine: Callable[[], Host],
    progress: Progress,
    source: Path | None = None,
) -> ProjectChange:
    """`name` is the target that the command is about. What was typed is added to the settings."""
    db, file, target = project.db, project.file, project.target(name)
    command = replace(command, path=target.path)
    is_migration = file.settings is None and name == DEFAULT_TARGET and bool(target.text)
    pyproject = None
    if command.is_follow_up:
        from envfix.lock.add_remove import with_pyproject_edited  # it loads py-rattler

        command, pyproject = with_pyproject_edited(db, target, command, this_machine, progress)
    edited = {pyproject.path: editing.as_read(pyproject.after)} if pyproject else {}
    command = replace(command, edited=edited)
    follows = _is_for_this_machine(db, target, command)
    if source:
        change = _of_source(db, source, target, command, progress)
    elif is_migration:
        alone = replace(target, request=None)
        change = _of_header(db, alone, command, this_machine, progress, follows=follows)
        if not change.may_lock_again:
            return change
    else:
        old = _lock_of(target, command, progress)
        task = task_for(
            db,
            command,
            old,
            this_machine,
            progress,
            settled=target.request,
            follows_machine=follows,
        )
        change = _change(db, target, task, progress, is_stale=_is_stale(target, task))

    settings = settings_with(project, name, change.task.request)
    edits = edits_for(project, settings, name, pyproject)
    later = replace(project, settings=settings)
    others = [
        _other(later, other, command, this_machine) for other in later.targets if other != name
    ]
    return replace(
        change,
        others=others,
        edits=edits,
        is_migration=is_migration,
        versions_from=project.versions_from,
    )


def why_stale(project: ProjectLocks, name: str, command: LockCommand) -> str | None:
    """Why a target's lock does not follow from the settings."""
    target = project.target(name)
    if target.text is None:
        return "it does not exist"
    if formats.sides_of_conflict(target.text):
        return "it has a merge conflict"
    if target.lock is None or target.lock.meta.request is None:
        return "it is damaged, or envfix did not write it"
    if lacking := _lacking_in(target.lock):
        return f"it lacks {join_names(lacking)}"
    if not _other(project, name, replace(command, edited={}), _any_machine)[1].is_current:
        return "the settings or the project's files have changed"
    return None


def _lacking_in(lock: Lock) -> list[str]:
    """The named packages whose lines are gone, as after a merge by hand."""
    present = {plain_name(each.name) for each in lock.stack.packages}
    return sorted({TORCH, *map(plain_name, lock.meta.named)} - present)


def _any_machine() -> Host:
    """Enough to read a project's files. Whether a lock is stale does not depend on the GPUs."""
    return Host(system.platform())


def _of_header(
    db: Database,
    target: ProjectTarget,
    command: LockCommand,
    this_machine: Callable[[], Host],
    progress: Progress,
    *,
    follows: bool,
) -> ProjectChange:
    old = _lock_of(target, command, progress)
    is_bare = bool(command.prefix and command.is_bare and target.lock)
    try:
        task = task_for(db, command, old, this_machine, progress, follows_machine=follows)
    except BadInput:  # the lock can be installed without the project's files
        if not is_bare or old is None or recorded.gpus_misfit(db, old, None, this_machine()):
            raise
        check_installable(command, old.platform)
        task = LockTask(Request(), recorded.made_for(db, old), command)
        return replace(_change(db, target, task, progress, is_stale=False), may_lock_again=False)
    is_stale = _is_stale(target, task)
    if is_bare and old and follows:
        asked = task.request.target
        is_named = asked.elsewhere or asked.driver
        misfit = not is_named and recorded.gpus_misfit(db, old, task.request, this_machine())
        is_stale = is_stale or bool(misfit) or task.machines[0].platform != old.platform
    return _change(db, target, task, progress, is_stale=is_stale)


def _of_source(
    db: Database, source: Path, target: ProjectTarget, command: LockCommand, progress: Progress
) -> ProjectChange:
    """For --from."""
    from envfix.lock.existing.start import task_from  # slow to import

    record = _lock_of(target, command, progress)
    task, existing = task_from(db, source, command, record, progress, target.request)
    own = TargetTask(target.name, replace(task, command=command), existing.kept, is_current=False)
    return ProjectChange(db, target, own, progress, existing=existing)


def _lock_of(target: ProjectTarget, command: LockCommand, progress: Progress) -> Lock | None:
    """Or what is left of it. A command that installs refuses one that it would have to guess at."""
    text, path = target.text, target.path
    if text and command.prefix:
        on_disk.check_ours(path, text, command.prefix)
        if not (target.lock or command.options.latest or "all" in command.forget):
            formats.parse(text, str(path))
    if target.sides and target.request:
        progress.notice(f"{path} has a merge conflict. Locking again, with both sides' versions.")
    elif target.sides and "all" not in command.forget:
        formats.parse(text or "", str(path))  # only settings can say what both sides want
    return record_in(target.lock, text, command, progress)


def _is_stale(target: ProjectTarget, task: LockTask) -> bool:
    if target.lock is None or target.sides or _lacking_in(target.lock):
        return True
    # An earlier release may have worded the same request in another way.
    can_differ = target.request is not None or task.request.project is not None
    return can_differ and target.lock.meta.request != task.request.as_text()


def _change(
    db: Database, target: ProjectTarget, task: LockTask, progress: Progress, *, is_stale: bool
) -> ProjectChange:
    command, kept = task.command, None
    if command.is_bare and not is_stale and (command.prefix or target.request):
        kept = target.lock
    elif command.prefix and target.lock and not (target.sides or command.is_follow_up):
        latest = command.options.latest
        kept = reuse.reusable(db, target.path, task.request, task.machines, latest=latest)
    own = TargetTask(target.name, task, _previous(target, command, is_own=True), bool(kept))
    return ProjectChange(db, target, own, progress, kept, is_stale=is_stale)


def _previous(target: ProjectTarget, command: LockCommand, *, is_own: bool) -> PreviousLock | None:
    lock = target.lock
    if lock is None or (command.options.latest and not is_own):
        return None
    names = {plain_name(each.name) for each in lock.stack.packages}
    theirs = [each for side in target.sides[1:] for each in side.stack.packages]
    moving = set()
    for name in command.moving:
        found = {
            each.name for each in lock.stack.packages if plain_name(each.name) == merge.key_of(name)
        }
        if is_own and (not found or name_in(name) != name.strip().lower().rpartition(":")[2]):
            hint = "`update` takes names; `envfix add` takes a new package, or a version"
            raise BadInput(f"{target.path} has no package {name}", hint=hint)
        moving |= found
    new = tuple(each for each in theirs if plain_name(each.name) not in names)
    return PreviousLock(lock, frozenset(moving), installed=new)


def _other(
    project: ProjectLocks, name: str, command: LockCommand, this_machine: Callable[[], Host]
) -> tuple[ProjectTarget, TargetTask]:
    """A target that the command is not about, and that only follows the settings."""
    target = project.target(name)
    if target.text and not target.sides:
        on_disk.check_ours(target.path, target.text)
        formats.parse(target.text, str(target.path))
    plain = LockCommand(Request(), target.path, options=command.options, edited=command.edited)
    task = task_for(
        project.db,
        plain,
        target.lock,
        this_machine,
        QUIET,
        settled=target.request,
        follows_machine=False,
    )
    is_current = not (_is_stale(target, task) or command.moving or command.options.latest)
    return target, TargetTask(name, task, _previous(target, command, is_own=False), is_current)


def _is_for_this_machine(db: Database, target: ProjectTarget, command: LockCommand) -> bool:
    """Only if the user has said something new of the target does this machine's hardware count."""
    typed = command.request
    if command.is_follow_up and target.lock:
        return False
    if typed.gpus is not None or typed.target != Request().target or "target" in command.forget:
        return True
    if target.lock is None or target.request is None or "gpus" in command.forget:
        return True
    try:
        return recorded.request_in_header(db, target.lock, Path()).gpus != target.request.gpus
    except BadInput:
        return False
