"""What the user is told, and asked, before a lock or an environment is replaced."""

from collections.abc import Collection
from pathlib import Path

from envfix.base.progress import Progress
from envfix.base.text import join_names
from envfix.lock.model import Lock
from envfix.lock.recorded import named_packages
from envfix.packages.changes import Changes
from envfix.packages.names import TORCH, plain_name
from envfix.packages.stack import Package

_MOST_LINES = 8


def show_changes(
    progress: Progress, place: Path | str, changes: Changes, named: Collection[str] = ()
) -> None:
    """First come the `named` packages, torch, Python and downgrades. A long rest is one line."""
    if not changes:
        return
    leading = {*map(plain_name, named), TORCH, "python"}

    def part(*, leads: bool) -> tuple[list[str], Changes]:
        """The lines of its downgrades, and its other changes."""

        def belongs(package: Package) -> bool:
            return (plain_name(package.name) in leading) == leads

        moved = [move for move in changes.moved if belongs(move.new)]
        downgrades = Changes(moved=tuple(move for move in moved if move.is_downgrade))
        return [f"{line} (downgrade)" for line in downgrades.lines()], Changes(
            added=tuple(filter(belongs, changes.added)),
            removed=tuple(filter(belongs, changes.removed)),
            moved=tuple(move for move in moved if not move.is_downgrade),
        )

    (first, second), (third, rest) = part(leads=True), part(leads=False)
    lines = [*first, *second.lines(), *third]
    count = len(rest.lines())
    if count > 1 and len(lines) + count > _MOST_LINES:
        lines.append(f"other packages: {rest.summary()}")
    else:
        lines += rest.lines()
    progress.notice(f"Changes to {place}: {changes.summary()}")
    for line in lines:
        progress.notice(f"  {line}")


def ask_about_named(
    progress: Progress, old: Lock, new: Lock, changes: Changes, excused: Collection[str] = ()
) -> None:
    """Asks if packages go that the user once named, unless they are `excused`."""
    named = named_packages(old).difference(excused)
    if gone := [package.name for package in changes.removed if package.name in named]:
        progress.ask(f"this removes {join_names(gone, 12)}, which you had asked for")
