"""undo"""

import contextlib
import os
from pathlib import Path

from envfix.api._arguments import PathLike
from envfix.api._events import Callback, Confirm, Reporter
from envfix.api._results import workflow
from envfix.base.errors import BadInput
from envfix.environment.prefix import active_prefix
from envfix.host.detect import detect
from envfix.install.last_change import read_last_change
from envfix.install.transaction import transaction
from envfix.install.undo import UndoResult, undo_last_change
from envfix.knowledge import database
from envfix.lock import on_disk


@workflow
def undo(
    *,
    prefix: PathLike = "env",
    output: PathLike = "env.lock",
    offline: bool = False,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
) -> UndoResult:
    """Brings back the lock file `output` and the environment as they were before the last change.

    A second call takes the first one back.
    """
    folder, is_named = _meant_environment(Path(prefix), Path(output)), Path(prefix) != Path("env")
    reporter = Reporter(progress, confirm)
    with transaction(folder, database.current(), detect(), reporter, offline=offline) as change:
        return undo_last_change(change, Path(output), is_prefix_named=is_named)


def _meant_environment(prefix: Path, lock_file: Path) -> Path:
    """Outside a project it is the active one, unless a project's lock was its last change."""
    is_in_a_project = prefix.exists() or on_disk.previous_path(lock_file).exists()
    if prefix == Path("env") and not is_in_a_project:
        with contextlib.suppress(BadInput):
            active = active_prefix(os.environ)
            last = read_last_change(active)
            if last is None or last.lock_after is None:
                prefix = active
    return Path(os.path.realpath(prefix))
