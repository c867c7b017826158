"""Reading and writing locks in either format."""

import re
from collections import Counter
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.base.yaml_limits import check_aliases
from envfix.host import system
from envfix.lock.formats import explicit
from envfix.lock.formats.conflicts import first_marker, sides_of_conflict
from envfix.lock.meta import FORMAT_VERSION
from envfix.lock.model import Lock
from envfix.lock.naming import Format, format_for, misleads_micromamba

__all__ = [
    "Format",
    "format_for",
    "format_of",
    "is_lock",
    "misleads_micromamba",
    "parse",
    "read_lock",
    "render",
    "sides_of_conflict",
]


def render(lock: Lock, form: Format) -> str:
    if form is Format.EXPLICIT:
        text = explicit.render(lock)
    else:
        from envfix.lock.formats import conda_lock  # half a second to import

        text = conda_lock.render(lock)
    return f"{text}# {lock.meta.last_line}\n" if lock.meta.last_line else text


def is_lock(text: str) -> bool:
    """Whether `text` is meant as a lock, whole or not."""
    return bool(
        explicit.MARKER.search(text)
        or re.search(r"^(metadata:|# envfix-lock:)", text, re.MULTILINE)
    )


def format_of(text: str) -> Format:
    return Format.CONDA_LOCK if re.search("^metadata:", text, re.MULTILINE) else Format.EXPLICIT


def read_lock(path: Path) -> Lock:
    return parse(read_input(path, "lock"), str(path))


def parse(text: str, source: str) -> Lock:
    again = "restore it, or make it again by giving it to `envfix lock` with -o"
    if not text.strip():
        raise BadInput(
            f"the lock {source} is empty",
            hint=f"a failed `envfix lock > FILE` leaves it so; {again}",
        )
    if line := first_marker(text):
        raise BadInput(
            f"the lock {source} has an unresolved merge conflict, at line {line}",
            hint="in a project, run `envfix up`. Give any other lock to `envfix lock` with -o",
        )
    if not is_lock(text):
        raise BadInput(
            f"{source} is not a lock: it has no @EXPLICIT line and no conda-lock metadata",
            hint=again,
        )
    try:
        if format_of(text) is Format.CONDA_LOCK:
            from envfix.lock.formats import conda_lock

            check_aliases(_from_first_key(text))
            lock = conda_lock.parse(text, system.platform())
        else:
            lock = explicit.parse(text, system.platform())
        _check_whole(lock, text)
    except ValueError as error:
        raise BadInput(f"cannot use the lock {source}: {error}", hint=again) from None
    return lock


def _from_first_key(text: str) -> str:
    """What conda-lock's reader parses: it passes over the lines above, such as a prompt."""
    first = re.search(r"^(version|metadata|package):", text, re.MULTILINE)
    start = first.start() if first else 0
    return "\n" * text.count("\n", 0, start) + text[start:]


def _check_whole(lock: Lock, text: str) -> None:
    if (lock.meta.format_version or 0) > FORMAT_VERSION:
        raise ValueError("a newer envfix wrote it; upgrade")
    if not lock.packages:
        raise ValueError("it lists no packages, so it is empty or cut short")
    if (last := lock.meta.last_line) and f"# {last}" not in map(str.strip, text.split("\n")):
        raise ValueError(f"it is cut short: its last line, `# {last}`, is missing")
    if (listed := len(lock.stack.packages)) < (expected := lock.meta.packages or 0):
        raise ValueError(f"it is cut short: it lists {listed} of its {expected} packages")
    if lock.header and (
        unhashed := [locked.file_name for locked in lock.packages if not locked.sha256]
    ):
        raise ValueError(f"the hash of {unhashed[0]} is cut short")
    name, count = Counter(locked.package.name for locked in lock.packages).most_common(1)[0]
    if count > 1:
        raise ValueError(f"it lists {name} more than once")
