"""What the user is told, and asked, about the files and jobs that a change concerns."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from envfix.base.hints import project_command
from envfix.base.progress import Progress
from envfix.base.text import join_names, plural
from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.host import procfs
from envfix.install import preload
from envfix.install.plan import InstallRequest, Plan
from envfix.install.replacement import Replacement
from envfix.install.state import State, is_foreign
from envfix.lock import announce
from envfix.lock.recorded import named_packages


def ask_about_jobs(progress: Progress, prefix: Path) -> None:
    if jobs := _running_from(prefix):
        progress.ask(
            f"{prefix} is in use by {join_names(jobs)};"
            " a running job may fail when it next loads a package that is replaced"
        )


def _running_from(prefix: Path) -> list[str]:
    """Each as its id and the start of its command. Other users' show only by their command."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        words = procfs.read(folder / "cmdline").split("\0")
        programs = words[:2]  # a script comes after its interpreter
        with contextlib.suppress(OSError):
            programs.append(os.readlink(folder / "exe"))
        is_inside = any(program.startswith(f"{prefix}/bin/") for program in programs)
        if is_inside and int(folder.name) != os.getpid():
            # Later arguments may hold secrets.
            names = [os.path.basename(word) for word in words[:2] if not word.startswith("-")]
            found.append(f"{folder.name} ({' '.join(names).strip()[:60]})")
    return found


def show_and_ask(
    progress: Progress, prefix: Path, request: InstallRequest, plan: Plan, state: State
) -> None:
    """All that the user must know before an environment that has packages gets a lock."""
    named = {name for lock in (state.lock, request.lock) if lock for name in named_packages(lock)}
    announce.show_changes(progress, prefix, plan.changes(), named)
    for text in plan.local:
        if state.lock and text not in state.lock.local:
            progress.notice(f"Adding {text}")
    _show_damage(progress, plan)
    show_left_alone(progress, plan)
    if preload.is_due(prefix):
        progress.notice("Adding envfix_preload.py, which lets torch be imported in any order.")
    undo = project_command("undo", (), request.lock_file or Path("env.lock"), prefix)
    if plan and is_foreign(prefix):
        progress.ask(
            f"envfix did not make {prefix}. Until its next change, `{undo}` brings it back"
        )
    elif plan and state.lock is None:
        progress.notice(f"The lock that {prefix} holds is not at hand. `{undo}` brings it back.")
    if state.has_moved_to(prefix):
        progress.ask(
            f"{prefix} was installed as {state.prefix}, so the lock's packages are installed"
            " again for this path. Programs that you installed yourself still use the old one"
        )
    if state.lock:
        announce.ask_about_named(
            progress, state.lock, request.lock, plan.changes(), request.excused
        )
    if plan.outgoing:
        ask_about_jobs(progress, prefix)


def _show_damage(progress: Progress, plan: Plan) -> None:
    for installed, files in plan.damaged.items():
        progress.notice(
            f"Repairing {installed.package}: {plural(len(files), 'file')} missing or changed,"
            f" such as {files[0]}"
        )


def show_left_alone(progress: Progress, plan: Plan) -> None:
    if plan.left_alone:
        progress.notice(
            f"Left as you changed them: {join_names(map(str, plan.left_alone))}."
            " `envfix install` restores the lock's."
        )


def show_stranded(progress: Progress, before: Environment) -> None:
    """What is left in the folder of a Python that has gone."""
    if not before.conda_named("python") or Environment.read(before.prefix).series == before.series:
        return
    site = before.prefix / f"lib/python{before.series}/site-packages"
    # Some wheels have empty folders, which no record lists.
    paths = (path for path in site.glob("*") if not path.is_dir() or any(path.glob("*")))
    if left := sorted(path.name for path in paths if path.name != "__pycache__"):
        progress.warning(f"the new Python does not see what you have in {site}: {join_names(left)}")


def show_saved(
    progress: Progress, replacement: Replacement, gone: Iterable[InstalledPackage]
) -> None:
    """`gone` are packages that the user had installed with pip."""
    folder, gone = replacement.prefix / replacement.saved_folder, list(gone)
    if gone:
        names = join_names(
            sorted(f"{each.package.name}-{each.package.version}" for each in gone), 12
        )
        progress.notice(
            "These, which pip had installed, make way for other packages or another Python:"
            f" {names}. They are kept in {folder}"
        )
    of_packages = {name for each in gone for name in each.files}
    if files := [name for name in replacement.saved if name not in of_packages]:
        progress.notice(
            f"Moved to {folder}, because you had made or edited them: {join_names(files)}"
        )
