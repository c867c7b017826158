"""What `up`, `add`, `remove` and `update` are to do: to which environment, with which lock."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.progress import Progress
from envfix.base.text import join_names, shell_quoted, size
from envfix.burnin.plan import BurninOptions
from envfix.host.model import Host
from envfix.install import preflight, which
from envfix.install.journal import Places
from envfix.install.plan import InstallRequest
from envfix.install.state import has_packages, read_state, was_installed
from envfix.install.transaction import recover
from envfix.knowledge.database import Database
from envfix.lock import announce, formats, on_disk, recorded, targets
from envfix.lock.command import LockCommand
from envfix.lock.formats import Format
from envfix.lock.lock_only import write_locks
from envfix.lock.model import Lock
from envfix.lock.project_change import ProjectChange, change_of_lock, change_of_project
from envfix.lock.project_locks import ProjectLocks
from envfix.packages.changes import Changes, changes
from envfix.packages.stack import Stack, normalised
from envfix.project.settings import DEFAULT_TARGET
from envfix.repair.lock_planner import LockPlanner
from envfix.repair.model import RepairAttempt
from envfix.repair.up import bring_up


@dataclass(frozen=True)
class UpPlan:
    change: ProjectChange  # solved
    prefix: Path
    place: Path  # the same, as the user or the settings name it
    host: Host
    project: ProjectLocks | None  # None for a lock that stands alone
    progress: Progress

    @property
    def gpus(self) -> int | None:
        """To prove it on. A recorded --gpus may be more than this machine has."""
        task, here = self.change.task, len(self.host.gpus)
        is_recorded = task.command.request.gpus is None
        gpus = task.request.gpus
        return min(gpus, here) if is_recorded and gpus and here else gpus

    def show(self) -> Changes:
        """For a dry run: what would change in the environment, and which files."""
        change, held = self.change, read_state(self.prefix).lock
        new = change.lock
        if Places(self.prefix).journal.exists():
            self.progress.notice(
                f"It would first wait for, or take back, a change to {self.place}."
            )
        difference = changes(held.stack if held else Stack(), new.stack)
        named = {*recorded.named_packages(new), *(recorded.named_packages(held) if held else ())}
        announce.show_changes(self.progress, self.place, difference, named)
        paths = [] if change.kept or new == change.target.lock else [change.target.path]
        if paths := [*paths, *(each.path for each in change.files_with(new) or ())]:
            self.progress.notice(f"It would write {join_names(map(str, paths), 20)}.")
        return difference

    def write_only(self, form: Format) -> Changes:
        """For --no-install. Returns what has changed in the lock."""
        old, new = self.change.target.lock, self.change.lock
        write_locks(self.change, formats.render(new, form))
        return changes(old.stack if old else Stack(), new.stack)

    def carry_out(
        self, burn: BurninOptions, form: Format, smoke: str | None
    ) -> RepairAttempt[InstallRequest]:
        change, command = self.change, self.change.task.command
        if self.project and self.project.settings.smoke and not (smoke or command.is_follow_up):
            smoke = self.project.settings.smoke
            self.progress.notice(f"The proof ends with the settings' smoke command: {smoke}")
            if self.project.folder != Path():
                smoke = f"cd {shell_quoted(str(self.project.folder.resolve()))} || exit; {smoke}"
        machines = self._machines_to_prove_for()
        self._ask_about_cuda()
        is_edited = bool(change.files_with(change.lock) and change.edits)
        planner = LockPlanner(
            change=change,
            prefix=self.prefix,
            host=self.host,
            form=form,
            progress=self.progress,
            may_repair=burn.triage,
        )
        attempt = bring_up(planner, replace(burn, gpus=self.gpus), machines, smoke)
        if attempt.is_kept and attempt.plan:
            if is_edited:
                self.progress.notice(f"Saved in {_names(change.edits)}.")
            if self.project:
                which.remember(self.prefix, self.project.file, self.progress)
            self._tell_what_stays(attempt.plan.edit.lock)
        return attempt

    def _machines_to_prove_for(self) -> Sequence[Host]:
        change, task = self.change, self.change.task
        if not self.host.gpus or task.command.request.target.elsewhere:
            return task.machines
        misfit = recorded.gpus_misfit(change.db, change.lock, task.request, self.host)
        if misfit is None:
            return (self.host,) if change.kept else task.machines
        if task.command.is_follow_up:
            return task.machines
        words = ("--target", "NAME", "--gpus", str(len(self.host.gpus)))
        way = f"`envfix up {' '.join(words)}` adds a target for these"
        if self.project is None:
            way = f"`{task.command.command('up', '--forget', 'target')}` locks it for these instead"
        self.progress.notice(
            f"{task.command.path} is for other machines, and does not suit the GPUs here"
            f" ({misfit}). {way}."
        )
        return task.machines

    def _ask_about_cuda(self) -> None:
        """A laptop is not to download gigabytes unawares. A login node or an image may want to."""
        command, lock = self.change.task.command, self.change.kept
        is_unasked = command.is_bare and not command.target and not has_packages(self.prefix)
        if not (self.project and lock and is_unasked) or lock.meta.cpu_reason or self.host.gpus:
            return
        total = (lock.meta.download_bytes or 0) + (lock.meta.pypi_download_bytes or 0)
        concern = (
            f"this machine has no GPU, but {command.path} is for GPUs, with up to {size(total)} to"
            " download. `envfix up --gpus 0` adds a target for the CPU instead"
        )
        if targets.may_be_a_login_node(self.host):
            self.progress.notice(concern.replace("this", "This", 1) + ".")
        else:
            self.progress.ask(concern)

    def _tell_what_stays(self, new: Lock) -> None:
        previous, notice = self.change.own.previous, self.progress.notice
        repairs = {normalised(each.name): each for each in recorded.recorded_repairs(new)}
        for package in new.stack.named(*sorted(previous.moving)) if previous else ():
            if previous and package in previous.stack.packages:
                why = "no newer version fits the request and the other packages"
                if repair := repairs.get(normalised(package.name)):
                    why = f"the lock has the repair `{repair}`, because {repair.reason}"
                elif self.change.others:
                    why += " on all targets"
                notice(f"{package.name} stays at {package.version}: {why}")
        if staying := new.stack.named(*self.change.task.unwanted):
            listing = join_names(package.name for package in staying)
            who = (
                "an import needs"
                if all(normalised(x.name) in repairs for x in staying)
                else "other packages need"
            )
            notice(f"Still in the lock, as {who} it: {listing}")


def plan_up(
    db: Database,
    command: LockCommand,
    named: Path | None,
    detect: Callable[[], Host],
    environ: Mapping[str, str],
    progress: Progress,
    *,
    dry_run: bool = False,
) -> UpPlan:
    """`named` is the environment that -p gives. `command.path` is env.lock unless -o names one."""
    project = ProjectLocks.around(db, command.path)
    place = named or (which.to_change(project.file, environ, progress) if project else which.USUAL)
    prefix, command = (
        preflight.resolved_prefix(place),
        replace(command, prefix=named or which.USUAL),
    )
    if not dry_run and recover(prefix, progress):  # which may have put the settings back
        project = ProjectLocks.around(db, command.path)
    host = detect()
    if project is None:
        _check_there_is_a_request(command)
        change = change_of_lock(db, command, lambda: host, progress)
    else:
        if (name := targets.name_of_lock(command.path)) != DEFAULT_TARGET:
            command = replace(command, target=name)
        project = project.with_found_file(command, progress)
        if project.file.settings is None and not project.settings.file:
            _check_there_is_a_request(command)
        project, name = project.choose(command, host, _lock_of(prefix, project), progress)
        change = change_of_project(project, name, command, lambda: host, progress)
    if change.kept:
        path, stack = change.target.path, change.kept.meta.stack
        progress.notice(f"Keeping {path} ({stack}); --latest solves again.")
    change.solve()
    change.tell()
    return UpPlan(change, prefix, place, host, project, progress)


def _lock_of(prefix: Path, project: ProjectLocks) -> Path | None:
    """The file that the environment was installed from. Earlier releases did not note it."""
    held = (x.path for x in project.targets.values() if x.lock and was_installed(x.lock, prefix))
    return which.installed_from(prefix) or next(held, None)


def _check_there_is_a_request(command: LockCommand) -> None:
    """For `add`, `remove` and `update`, where there are no settings."""
    if not command.is_follow_up:
        return
    text = on_disk.text_at(command.path)
    if text is None:
        hint = f"start with `{command.command('up')}`, or name it with -o"
        raise BadInput(f"there is no lock {command.path}", hint=hint)
    lock = on_disk.lock_in(text)
    if not on_disk.is_ours(text) or (lock and lock.meta.request is None):
        hint = "`envfix up -f FILE -o NEW.lock` starts from the project's own file"
        message = f"{command.path} was not written by envfix, so it records no request"
        raise BadInput(message, hint=hint)


def _names(edits: Sequence[on_disk.FileEdit]) -> str:
    return join_names(str(edit.path) for edit in edits)
