"""Replacing a lock, and a project's other files with it, so that what they held is kept."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from envfix.base import records
from envfix.base.errors import BadInput, ChangedMeanwhile
from envfix.base.files import read_input, write_atomically
from envfix.base.progress import Progress
from envfix.base.text import join_names, redact, shell_quoted
from envfix.host import system
from envfix.lock import formats
from envfix.lock.formats import explicit
from envfix.lock.model import Lock
from envfix.project.editing import exact_text

OWN_FOLDER = ".envfix"  # in a project. It ignores itself in git
_LAST_EDITS = f"{OWN_FOLDER}/last-edits.json"

Write = Callable[[Path, str], None]


@dataclass(frozen=True)
class FileEdit:
    """Of a project's settings, its pyproject.toml, or the lock of another target."""

    path: Path
    before: str  # empty if there was no such file
    after: str
    for_undo: str | None = None  # what `undo` writes, if not `before`

    @classmethod
    def of(cls, path: Path, after: str) -> "FileEdit":
        return cls(path, exact_text(path), after)


@dataclass(frozen=True)
class _LastEdits:
    """What `undo` takes back together with a lock."""

    lock: str  # the name of its file
    lock_after: str  # a hash of its text
    files: dict[str, tuple[str, ...]]  # each text before and after, by its path from the folder


def previous_path(path: Path) -> Path:
    """Where `undo` finds the lock that `path` held before."""
    if os.path.exists(path.parent / _LAST_EDITS):
        return path.parent / OWN_FOLDER / f"{path.name}.previous"
    return path.with_name(f".{path.name}.previous")


def previous_paths(folder: Path) -> list[Path]:
    return [*folder.glob(".*.previous"), *folder.glob(f"{OWN_FOLDER}/*.previous")]


def own_folder(folder: Path) -> Path:
    (folder / OWN_FOLDER).mkdir(exist_ok=True)
    if not (folder / OWN_FOLDER / ".gitignore").exists():
        write_atomically(folder / OWN_FOLDER / ".gitignore", "*\n")
    return folder / OWN_FOLDER


def write_edits(
    edits: Sequence[FileEdit], lock: Path, text: str, write: Write = write_atomically
) -> None:
    """Writes a project's other files, and notes them for `undo`. `lock` is to get `text`."""
    for edit in edits:
        if exact_text(edit.path) not in (edit.before, edit.after):
            raise ChangedMeanwhile(edit.path)
    files: dict[str, tuple[str, ...]] = {
        os.path.relpath(edit.path, lock.parent): (before, edit.after)
        for edit in edits
        if (before := edit.for_undo or edit.before)
    }
    own_folder(lock.parent)
    note = lock.parent / _LAST_EDITS
    write(note, json.dumps(vars(_LastEdits(lock.name, _hash(text), files))))
    for edit in edits:
        write(edit.path, edit.after)
        with contextlib.suppress(PermissionError):  # the note may be a colleague's
            note.chmod(note.stat().st_mode & (edit.path.stat().st_mode | 0o600))


def last_edited_lock(folder: Path) -> Path | None:
    last = _last_edits(folder)
    return folder / os.path.basename(last.lock) if last else None


def undo_edits(lock: Path, text: str, progress: Progress, write: Write = write_atomically) -> None:
    """Takes back what was written together with `lock`, which is about to get `text` again."""
    last, folder = _last_edits(lock.parent), lock.parent
    if last is None or (last.lock, last.lock_after) != (lock.name, _hash(text_at(lock) or "")):
        return
    edits = []
    for name, (before, after) in last.files.items():
        if exact_text(folder / name) == after:
            edits.append(FileEdit(folder / name, after, before))
        else:
            progress.warning(f"{folder / name} stays as it is, since you have edited it since")
    write_edits(edits, lock, text, write)
    if edits:
        progress.notice(f"Taking back the change to {join_names(str(x.path) for x in edits)} too.")


def _last_edits(folder: Path) -> _LastEdits | None:
    try:
        return records.load(_LastEdits, json.loads((folder / _LAST_EDITS).read_bytes()))
    except (OSError, ValueError):
        return None


def _hash(text: str) -> str:
    return hashlib.sha256(redact(text).encode()).hexdigest()


def unused_name(path: Path) -> Path:
    """For what envfix keeps when it replaces another tool's work at `path`."""
    candidate, number = path.with_name(f"{path.name}.before-envfix"), 1
    while os.path.lexists(candidate):
        number += 1
        candidate = path.with_name(f"{path.name}.before-envfix-{number}")
    return candidate


def text_at(path: Path) -> str | None:
    """None where there is nothing to lose: no file, an empty one, or a pipe."""
    text = read_input(path, "lock") if path.is_file() else ""
    return text if text.strip() else None


def is_ours(text: str) -> bool:
    return "envfix-lock" in text and formats.is_lock(text)


def lock_in(text: str | None) -> Lock | None:
    """None also for a damaged lock, such as one with the marks of a merge conflict."""
    try:
        return formats.parse(text, "") if text else None
    except BadInput:
        return None


def header_in(text: str) -> Lock:
    """A damaged explicit lock without its packages. The header often survives."""
    return explicit.parse(explicit.MARKER.split(text)[0], system.platform())


def check_ours(path: Path, text: str, prefix: Path = Path("env")) -> None:
    if not is_ours(text):
        install = f"envfix install {shell_quoted(str(path))} -p {shell_quoted(str(prefix))}"
        hint = f"install it with `{install}`, or name another file with -o"
        raise BadInput(f"{path} was not written by envfix, and would be overwritten", hint=hint)


def check_replaceable(path: Path) -> None:
    try:
        text = text_at(path)
        is_something_else = text is not None and not formats.is_lock(text)
    except BadInput:
        is_something_else = True
    if is_something_else:
        raise BadInput(
            f"{path} is not a lock, and would be overwritten",
            hint="name another file with -o, such as env.lock or conda-lock.yml",
        )


def replace_lock(path: Path, text: str, write: Write = write_atomically) -> Path | None:
    """Returns where another tool's lock is now kept, if `path` held one."""
    old = text_at(path)
    if old == text:
        return None
    kept_for_good = unused_name(path) if old and not is_ours(old) else None
    if old:
        for backup in filter(None, (kept_for_good, previous_path(path))):
            write(backup, old)
            shutil.copymode(path, backup)
    write(path, text)
    return kept_for_good
