"""The course of `lock`, which installs nothing."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import BadInput, Unfit
from envfix.base.progress import Progress
from envfix.base.text import join_names
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock import announce, formats, on_disk
from envfix.lock.command import LockCommand
from envfix.lock.project_change import ProjectChange, change_of_lock, change_of_project, why_stale
from envfix.lock.project_locks import ProjectLocks
from envfix.lock.recorded import named_packages
from envfix.lock.targets import ProjectTarget, name_of_lock
from envfix.packages.changes import changes
from envfix.project.root import project_folder
from envfix.project.settings import DEFAULT_TARGET, OWN_FILE, PYPROJECT, read_settings

STANDARD_OUTPUT = Path("-")


def change_for_lock(
    db: Database,
    command: LockCommand,
    source: Path | None,
    this_machine: Callable[[], Host],
    progress: Progress,
    *,
    to_stdout: bool,
) -> tuple[ProjectChange, bool]:
    """The change, and whether it is to be written. `source` is what --from names."""
    is_named = command.path != STANDARD_OUTPUT
    project = ProjectLocks.around(db, command.path) if is_named else None
    is_for_settings = command.keeps_the_request and not (command.no_project or source)
    if not is_named and (command.target or is_for_settings):
        folder = project_folder() or Path()
        if command.target or read_settings(folder).settings:
            project = ProjectLocks.read(db, folder)
        elif os.path.isfile(PYPROJECT):
            progress.notice(
                f"This lock is without {PYPROJECT}. `envfix lock -o env.lock` reads it."
            )
    elif not (is_named or command.no_project) and os.path.isfile(OWN_FILE):
        progress.notice(
            f"This lock is for what you typed, without {OWN_FILE}. To change the project, use"
            " `envfix add`, or give --target NAME."
        )
    names_packages = source or command.request.specs
    if project and (project.file.settings or command.target or not names_packages):
        project = project.with_found_file(command, progress)
    is_read = project and (project.settings.file or project.settings.source)
    is_found = is_read and not on_disk.text_at(command.path)
    if project is None or not (
        project.file.settings or is_found or command.target or command.request.local
    ):
        return change_of_lock(db, command, this_machine, progress, source), is_named

    name = command.target or (name_of_lock(command.path) if is_named else None)
    if command.target:
        project = project.with_typed_target(command, None)
    if name is None:  # one that must be solved anyway leads
        known = list(project.targets)
        name = next((x for x in known if why_stale(project, x, command)), known[0])
    writes = is_named or bool(project.settings.named_targets or command.target)
    change = change_of_project(project, name, command, this_machine, progress, source)
    return change, writes and not to_stdout


def write_locks(change: ProjectChange, text: str) -> None:
    """`text` is that of the command's own target."""
    path, old, new, progress = change.target.path, change.target.lock, change.lock, change.progress
    on_disk.check_replaceable(path)
    if old:
        difference = changes(old.stack, new.stack)
        announce.show_changes(progress, path, difference, named_packages(new))
        announce.ask_about_named(progress, old, new, difference, change.task.unwanted)
        change.task.ask_about_sources(change.db, old, new, progress)
    edits = change.files_with(new)
    if edits is not None and not edits and text == change.target.text:
        way = "" if change.task.command.options.latest else " --latest solves afresh."
        progress.notice(f"The locks are up to date.{way}")
        return
    if edits is not None:
        on_disk.write_edits(edits, path, text)
    if kept := on_disk.replace_lock(path, text):
        progress.notice(f"envfix did not write {path}. It is kept as {kept}")
    if edits is not None:
        progress.notice(f"Wrote {join_names(map(str, [path, *(x.path for x in edits)]), 20)}.")


def check_locks(
    db: Database, command: LockCommand, this_machine: Callable[[], Host], progress: Progress
) -> str:
    """Raises Unfit if a lock no longer follows from the settings. Returns the text of the first."""
    project = ProjectLocks.around(db, command.path)
    if project and project.file.settings:
        project = project.with_found_file(command, progress)
        targets = list(project.targets.values())
        reasons = {each.path: why_stale(project, each.name, command) for each in targets}
        for path in sorted(project.folder.glob("env.*.lock")):
            if path not in reasons:
                progress.notice(f"{path} is not checked, since the settings have no such target.")
        way = "envfix lock" if project.settings.named_targets else "envfix lock -o env.lock"
        if project.folder != Path():
            way = replace(command, path=targets[0].path).command("lock")
    else:
        targets = [ProjectTarget(DEFAULT_TARGET, command.path, None)]
        if targets[0].text is None:
            raise BadInput(f"there is no lock {command.path}", hint="name one with -o")
        formats.parse(targets[0].text, str(command.path))
        on_disk.check_ours(command.path, targets[0].text)
        change = change_of_lock(db, command, this_machine, progress)
        reasons = {command.path: "the project's files have changed" if change.is_stale else None}
        way = command.command("lock")
    if stale := {path: why for path, why in reasons.items() if why}:
        raise Unfit(
            "the locks do not follow from what the project asks for",
            details=[f"{path}: {why}" for path, why in stale.items()],
            hint=f"run `{way}` or `envfix up`, and commit the result",
        )
    progress.notice(f"Up to date: {join_names(map(str, reasons), 20)}")
    return targets[0].text or ""
