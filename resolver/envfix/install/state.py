"""What envfix notes in an environment: the lock that it holds, and for which path."""

import contextlib
import json
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.environment.prefix import UNFINISHED, is_unfinished
from envfix.install.journal import STATE
from envfix.lock import formats
from envfix.lock.model import Lock

STAMP = Path("conda-meta/envfix-lock")  # the lock's digest, then the names of its PyPI packages
NOTES = STATE / "state.json"


@dataclass(frozen=True)
class State:
    """All fields are empty in an environment that the first release or another tool made."""

    lock_text: str | None = None
    prefix: str | None = None  # the path that it was installed for
    activation: str | None = None  # the part of the `activate` script that envfix wrote
    lock_file: str | None = None  # the real path of the lock that it was installed from

    @cached_property
    def lock(self) -> Lock | None:
        return _parsed(self.lock_text)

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
        # A stamp of another lock is the later word.
        if state.lock is None or read_stamp(prefix)[:1] in ([], [state.lock.digest]):
            return state
    return State()


def read_stamp(prefix: Path) -> list[str]:
    return (prefix / STAMP).read_text().split() if (prefix / STAMP).is_file() else []


def stamp_of(lock: Lock) -> str:
    return "\n".join([lock.digest, *(locked.package.name for locked in lock.pypi)]) + "\n"


def was_installed(lock: Lock, prefix: Path) -> bool:
    return read_stamp(prefix)[:1] == [lock.digest] and not is_unfinished(prefix)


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
