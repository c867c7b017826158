"""install"""

from dataclasses import dataclass, field
from pathlib import Path

from envfix.api import _arguments as arguments
from envfix.api._arguments import PathLike
from envfix.api._events import Callback, Confirm, Reporter
from envfix.api._results import workflow
from envfix.base.files import read_input
from envfix.host.detect import detect
from envfix.install import preflight
from envfix.install.plan import InstallRequest
from envfix.install.transaction import transaction
from envfix.knowledge import database
from envfix.lock import formats
from envfix.packages.changes import Changes


@dataclass(frozen=True)
class InstallResult:
    """`changed` is False if the environment held the lock already."""

    prefix: Path
    changed: bool
    changes: Changes = field(default_factory=Changes)


@workflow
def install(
    lock: PathLike,
    prefix: PathLike,
    *,
    offline: bool = False,
    progress: Callback | None = None,
    confirm: Confirm | None = None,
) -> InstallResult:
    """Installs a lock file into the folder `prefix`, checking every hash.

    Locked packages that were damaged, edited or replaced are restored, and the edits saved.
    """
    lock = arguments.path("lock", lock)
    text = read_input(lock, "lock")
    request = InstallRequest(
        lock=formats.parse(text, str(lock)),
        text=text,
        base=lock.parent,
        exact=True,
        source=lock if lock.is_file() else None,
    )
    folder, reporter = preflight.resolved_prefix(Path(prefix)), Reporter(progress, confirm)
    with transaction(folder, database.current(), detect(), reporter, offline=offline) as change:
        applied = change.apply(request)
        change.commit()
    return InstallResult(folder, applied.has_changed_packages, applied.changes)
