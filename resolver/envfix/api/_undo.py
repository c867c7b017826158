"""undo"""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from envfix.api._arguments import PathLike
from envfix.api._events import Callback, Confirm, Reporter
from envfix.api._results import workflow
from envfix.base.errors import BadInput
from envfix.environment.prefix import active_prefix
from envfix.host.detect import detect
from envfix.install import earlier, installer, preflight
from envfix.install.exclusive import recover
from envfix.install.handback import hand_back
from envfix.install.state import read_state, was_installed
from envfix.knowledge import database
from envfix.lock import announce, formats, on_disk
from envfix.packages.changes import Changes, changes


@dataclass(frozen=True)
class UndoResult:
    """`prefix` and `lock` are None where that one had no change to take back."""

    prefix: Path | None
    lock: Path | None
    changes: Changes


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
    reporter, path = Reporter(progress, confirm), Path(output)
    meant = _meant_environment(Path(prefix), path)
    if recover(meant, reporter):  # that was the last change
        return UndoResult(meant, None, Changes())
    if _was_repaired_last(meant, path if Path(prefix) == Path("env") else None):
        return UndoResult(meant, None, earlier.bring_back(meant, reporter))
    folder = preflight.resolved_prefix(Path(prefix))
    if not folder.exists() and Path(prefix) != Path("env"):
        raise BadInput(f"the environment {folder} does not exist", hint="check the path after -p")
    state, text = read_state(folder), on_disk.text_at(path)
    lock = on_disk.lock_in(text)
    # An environment that holds the lock goes on holding it. Otherwise, what changed last goes back.
    go_together = lock is not None and was_installed(lock, folder)
    previous_file = on_disk.previous_path(path)
    environment_changed_last = bool(state.previous_lock_text or state.previous_copy) and (
        not previous_file.is_file() or previous_file.stat().st_mtime_ns <= state.changed_at
    )

    if environment_changed_last and state.previous_copy:
        copy = folder.with_name(state.previous_copy)
        return UndoResult(folder, None, hand_back(folder, copy, state, reporter))
    old_text = (
        state.previous_lock_text if environment_changed_last else on_disk.text_at(previous_file)
    )
    if old_text is None:
        raise BadInput(
            f"there is no earlier state of {path} or {folder} to go back to",
            hint="-o and -p name another lock and environment",
        )
    old_lock = formats.parse(old_text, str(previous_file))
    if not environment_changed_last and not go_together:
        difference = changes(lock.stack, old_lock.stack) if lock else Changes()
        announce.show_changes(reporter, path, difference)
        on_disk.replace_lock(path, old_text)
        return UndoResult(None, path, difference)

    saved = state.saved_folder if environment_changed_last else None
    order = installer.InstallRequest(
        lock=old_lock,
        text=old_text,
        base=path.parent,
        offline=offline,
        lock_file=path if go_together else None,
        old_text=text,
        excused=frozenset(each.name for each in state.lock.stack.packages)
        if state.lock
        else frozenset(),
        bring_back=folder / saved if saved else None,
    )
    with installer.changing(database.current(), order, folder, detect(), reporter) as change:
        change.commit()
    return UndoResult(folder, order.lock_file, change.changes)


def _meant_environment(prefix: Path, lock_file: Path) -> Path:
    """Outside a project, it is the active one."""
    is_in_a_project = prefix.exists() or on_disk.previous_path(lock_file).exists()
    if prefix == Path("env") and not is_in_a_project:
        with contextlib.suppress(BadInput):
            prefix = active_prefix(os.environ)
    return Path(os.path.realpath(prefix))


def _was_repaired_last(prefix: Path, lock_file: Path | None) -> bool:
    """Whether `fix` made the last change, to it or to the lock."""
    repair = earlier.read_earlier(prefix)
    if repair is None:
        return False
    others = [read_state(prefix).changed_at]
    if lock_file and on_disk.previous_path(lock_file).is_file():
        others.append(on_disk.previous_path(lock_file).stat().st_mtime_ns)
    return repair.changed_at > max(others)
