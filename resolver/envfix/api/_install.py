"""install"""

from dataclasses import dataclass
from pathlib import Path

from envfix.advice import database
from envfix.api._arguments import PathLike
from envfix.api._events import Callback, Reporter
from envfix.api._results import workflow
from envfix.host.detect import detect
from envfix.install import installer
from envfix.lock.formats import read_lock


@dataclass(frozen=True)
class InstallResult:
    """`changed` is False if the environment held the lock already."""

    prefix: Path
    changed: bool


@workflow
def install(
    lock: PathLike, prefix: PathLike, *, offline: bool = False, progress: Callback | None = None
) -> InstallResult:
    """Installs a lock file into the folder `prefix`, checking every hash."""
    changed = installer.install(
        database.current(),
        read_lock(Path(lock)),
        Path(prefix),
        detect(),
        Reporter(progress),
        offline=offline,
        base=Path(lock).parent,
    )
    return InstallResult(Path(prefix).resolve(), changed)
