"""What envfix notes in an environment: the lock that it holds, and the state before that."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.files import write_atomically
from envfix.install.journal import STATE, UNFINISHED
from envfix.lock import formats, on_disk
from envfix.lock.model import Lock

STAMP = Path("conda-meta/envfix-lock")  # the lock's digest, then the names of its PyPI packages
NOTES = STATE / "state.json"


@dataclass(frozen=True)
class State:
    """All fields are empty in an environment that the first release or another tool made."""

    lock_text: str | None = None
    prefix: str | None = None  # the path that it was installed for
    activation: str | None = None  # the part of the `activate` script that envfix wrote
    # What `undo` goes back to: a lock, or the copy of another tool's environment beside this one.
    previous_lock_text: str | None = None
    previous_copy: str | None = None
    saved_folder: str | None = None  # the user's files that the last change moved away
    changed_at: int = 0  # in nanoseconds

    @cached_property
    def lock(self) -> Lock | None:
        return _parsed(self.lock_text)

    @cached_property
    def previous_lock(self) -> Lock | None:
        return _parsed(self.previous_lock_text)

    def has_moved_to(self, prefix: Path) -> bool:
        """Not so if the old path still leads to this very folder."""
        if self.prefix is None:
            return False
        return not (os.path.exists(self.prefix) and os.path.samefile(self.prefix, prefix))

    def as_text(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"


def read_state(prefix: Path) -> State:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        notes = json.loads((prefix / NOTES).read_bytes())
        state = State(**{key: notes[key] for key in notes if key in State.__dataclass_fields__})
        # The first release, run on this environment since, has changed the stamp alone.
        if state.lock is None or read_stamp(prefix)[:1] in ([], [state.lock.digest]):
            return state
    return State()


@contextlib.contextmanager
def as_one_step(prefix: Path, lock_file: Path) -> Iterator[None]:
    """The changes made inside amend the last one: `undo` goes back to before that."""
    before, backup = read_state(prefix), on_disk.previous_path(lock_file)
    backup_text = on_disk.text_at(backup)
    try:
        yield
    finally:
        after = read_state(prefix)
        if after.lock_text != before.lock_text:
            if backup_text is None:
                backup.unlink(missing_ok=True)
            else:
                write_atomically(backup, backup_text)
            amended = replace(
                after,
                previous_lock_text=before.previous_lock_text,
                previous_copy=before.previous_copy,
                saved_folder=before.saved_folder or after.saved_folder,
                changed_at=time.time_ns(),
            )
            write_atomically(prefix / NOTES, amended.as_text())


def read_stamp(prefix: Path) -> list[str]:
    return (prefix / STAMP).read_text().split() if (prefix / STAMP).is_file() else []


def stamp_of(lock: Lock) -> str:
    return "\n".join([lock.digest, *(locked.package.name for locked in lock.pypi)]) + "\n"


def was_installed(lock: Lock, prefix: Path) -> bool:
    return read_stamp(prefix)[:1] == [lock.digest] and not (prefix / UNFINISHED).exists()


def has_packages(prefix: Path) -> bool:
    return any(prefix.glob("conda-meta/*.json"))


def is_foreign(prefix: Path) -> bool:
    """Whether it is an environment that envfix did not make."""
    is_ours = read_stamp(prefix) or read_state(prefix).lock or (prefix / UNFINISHED).exists()
    return has_packages(prefix) and not is_ours


def _parsed(text: str | None) -> Lock | None:
    try:
        return formats.parse(text, str(NOTES)) if text else None
    except BadInput:
        return None
