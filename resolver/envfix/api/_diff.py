"""diff"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envfix.api import _arguments as arguments
from envfix.api._arguments import PathLike
from envfix.api._results import SCHEMA, workflow
from envfix.base import records
from envfix.base.errors import BadInput
from envfix.environment.reader import Environment
from envfix.lock.formats import read_lock
from envfix.packages.changes import Changes, changes
from envfix.packages.stack import Stack


@dataclass(frozen=True)
class DiffResult(Changes):
    """`added` and `removed` are packages, and each of `moved` has an `old` and a `new` one."""

    def to_json(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return {"schema": SCHEMA, **records.plain(self)}


@workflow
def diff(old: PathLike, new: PathLike) -> DiffResult:
    """How the packages of two locks or environments differ. The result is false if they do not."""
    old, new = arguments.path("old", old), arguments.path("new", new)
    before, after = _stack_at(old), _stack_at(new)
    if new.is_dir() and not old.is_dir():
        before = before.as_installed_in(after)
    elif old.is_dir() and not new.is_dir():
        after = after.as_installed_in(before)
    return DiffResult(**vars(changes(before, after)))


def _stack_at(path: Path) -> Stack:
    if not path.is_dir():
        return read_lock(path).stack
    if not (path / "conda-meta").is_dir() and not (path / "pyvenv.cfg").is_file():
        raise BadInput(
            f"the folder {path} is not an environment", hint="name a lock, a conda prefix or a venv"
        )
    return Environment.read(path).stack
