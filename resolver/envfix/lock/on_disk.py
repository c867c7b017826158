"""Replacing a lock file so that what it held is kept."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.files import read_input, write_atomically
from envfix.base.text import shell_quoted
from envfix.host import system
from envfix.lock import formats
from envfix.lock.formats import explicit
from envfix.lock.model import Lock


def previous_path(path: Path) -> Path:
    """Where `undo` finds the lock that `path` held before."""
    return path.with_name(f".{path.name}.previous")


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


def replace_lock(
    path: Path, text: str, write: Callable[[Path, str], None] = write_atomically
) -> Path | None:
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
