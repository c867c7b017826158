"""Whether an environment has fallen behind its project, as after `git pull`."""

import contextlib
from pathlib import Path

from envfix.base.errors import EnvfixError
from envfix.base.progress import QUIET
from envfix.install.state import read_state
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.lock import on_disk
from envfix.lock.command import LockCommand
from envfix.lock.obtain import SolveOptions
from envfix.lock.project_change import why_stale
from envfix.lock.project_locks import ProjectLocks
from envfix.lock.request import Request
from envfix.lock.targets import name_of_lock
from envfix.packages.changes import changes
from envfix.project.dependencies import DependencyLists
from envfix.project.folder import candidates_in
from envfix.project.settings import PYPROJECT


def behind_its_project(db: Database, prefix: Path) -> list[Finding]:
    """It uses no network, and runs none of the project's code."""
    with contextlib.suppress(EnvfixError, OSError):  # `up` names what is wrong with a project
        if reason := _reason(db, prefix):
            return [observed("behind-its-project", [reason])]
    return []


def _reason(db: Database, prefix: Path) -> str | None:
    state = read_state(prefix)
    path = Path(state.lock_file or "")
    name = name_of_lock(path)
    lock = on_disk.lock_in(on_disk.text_at(path)) if name else None
    if not (name and lock and state.lock):
        return None
    if lock.digest != state.lock.digest:
        difference = changes(state.lock.stack, lock.stack).summary()
        return f"{path} has changed since it was installed: {difference}"
    project = ProjectLocks.around(db, path)
    if not (project and project.file.settings) or _has_build_code(project):
        return None
    command = LockCommand(Request(), path, options=SolveOptions(offline=True))
    why = why_stale(project.with_found_file(command, QUIET), name, command)
    return why and f"{path} is out of date: {why}"


def _has_build_code(project: ProjectLocks) -> bool:
    """Whether reading its requirements may run a build back end."""
    names = project.settings.file
    paths = candidates_in(project.folder) if names is None else [project.folder / x for x in names]
    return any(
        path.is_dir()
        or path.name in ("setup.py", "setup.cfg")
        or path.suffix == ".py"
        or (path.name == PYPROJECT and not DependencyLists.among([path]))
        for path in paths
    )
