"""list"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envfix.api._arguments import PathLike, optional_text, project_lock
from envfix.api._events import Callback, Reporter
from envfix.api._results import SCHEMA, workflow
from envfix.base import records
from envfix.install import which
from envfix.install.listing import ListedPackage, listed, target_to_list
from envfix.knowledge import database
from envfix.lock.project_locks import ProjectLocks


@dataclass(frozen=True)
class ListResult:
    """What a lock holds."""

    lock: Path
    packages: tuple[ListedPackage, ...]  # those that you asked for come first
    is_installed: bool  # only then is it known which package needs which

    def to_json(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return {"schema": SCHEMA, **records.plain(self)}


@workflow
def list_locked(
    name: str | None = None,
    *,
    target: str | None = None,
    prefix: PathLike | None = None,
    output: PathLike = "env.lock",
    progress: Callback | None = None,
) -> ListResult:
    """What is locked, and why. With `name`, that package and then all that leads to it."""
    db, reporter = database.current(), Reporter(progress)
    path = project_lock(output, reporter)
    project = ProjectLocks.around(db, path)
    folder = Path(prefix or which.USUAL)
    if project and not prefix:
        folder = which.to_change(project.file, os.environ, reporter)
    chosen = target_to_list(project, path, optional_text("target", target), folder)
    packages, is_installed = listed(db, project, chosen, folder, optional_text("name", name))
    return ListResult(chosen.path, packages, is_installed)
