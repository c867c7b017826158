"""undo"""

import contextlib
import os
from pathlib import Path

from envfix.api._arguments import PathLike, project_lock
from envfix.api._events import Callback, Confirm, Reporter
from envfix.api._results import workflow
from envfix.base.errors import BadInput
from envfix.environment.prefix import active_prefix
from envfix.host.detect import detect
from envfix.install import which
from envfix.install.behind import behind_its_project
from envfix.install.last_change import read_last_change
from envfix.install.transaction import transaction
from envfix.install.undo import UndoResult, undo_last_change
from envfix.knowledge import database
from envfix.lock import on_disk
from envfix.lock.targets import name_of_lock
from envfix.project.settings import DEFAULT_TARGET, read_settings


@workflow
def undo(
    *,
    prefix: PathLike | None = None,
    output: PathLike = "env.lock",
    offline: bool = False,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
) -> UndoResult:
    """Brings back the lock file `output` and the environment as they were before the last change.

    A second call takes the first one back.
    """
    db, reporter = database.current(), Reporter(progress, confirm)
    path = project_lock(output, reporter)
    is_in_a_project = name_of_lock(path) == DEFAULT_TARGET
    place = Path(prefix or which.USUAL)
    if prefix is None and is_in_a_project:
        place = _meant_environment(path, reporter)
    if is_in_a_project:  # the lock that changed last, of whichever target
        path = on_disk.last_edited_lock(path.parent) or path
    folder, is_named = Path(os.path.realpath(place)), Path(prefix or "env") != Path("env")
    with transaction(folder, db, detect(), reporter, offline=offline) as change:
        result = undo_last_change(change, path, is_prefix_named=is_named)
    for finding in behind_its_project(db, folder) if result.prefix else ():
        reporter.warning(f"{finding.evidence[0]}. `envfix up` follows the project again")
    return result


def _meant_environment(lock_file: Path, reporter: Reporter) -> Path:
    """Outside a project it is the active one, unless a project's lock was its last change."""
    file = read_settings(lock_file.parent)
    if file.settings or which.USUAL.exists() or on_disk.previous_path(lock_file).exists():
        return which.to_change(file, os.environ, reporter)
    with contextlib.suppress(BadInput):
        active = active_prefix(os.environ)
        last = read_last_change(active)
        if last is None or last.lock_after is None:
            return active
    return which.USUAL
