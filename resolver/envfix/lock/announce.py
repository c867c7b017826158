"""What the user is told, and asked, before a lock or an environment is replaced."""

from collections.abc import Collection
from pathlib import Path

from envfix.base.progress import Progress
from envfix.base.text import join_names
from envfix.lock.model import Lock
from envfix.lock.recorded import named_packages
from envfix.packages.changes import Changes


def show_changes(progress: Progress, place: Path | str, changes: Changes) -> None:
    if changes:
        progress.notice(f"Changes to {place}: {changes.summary()}")
        for line in changes.lines():
            progress.notice(f"  {line}")


def ask_about_named(
    progress: Progress, old: Lock, new: Lock, changes: Changes, excused: Collection[str] = ()
) -> None:
    """Asks if packages go that the user once named, unless they are `excused`."""
    named = named_packages(old).difference(excused)
    if gone := [package.name for package in changes.removed if package.name in named]:
        progress.ask(f"this removes {join_names(gone, 12)}, which you had asked for")
