"""Keeps what a repair replaced inside the environment, and brings it back."""

import json
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from envfix.base import records
from envfix.base.errors import BadInput
from envfix.base.progress import Progress
from envfix.environment.distributions import text_of
from envfix.environment.prefix import read_packages
from envfix.install import copies, journal, messages
from envfix.install.contents import Contents
from envfix.install.exclusive import exclusive
from envfix.install.installer import explaining_failures
from envfix.install.replacement import Replacement
from envfix.lock import announce
from envfix.packages.changes import Changes, changes

_NOTE = "note.json"
_FILES = "files"


@dataclass(frozen=True)
class Earlier:
    changed_at: int  # in nanoseconds
    brought: tuple[str, ...]  # the files that came in place of those that are kept


def folder_of(prefix: Path) -> Path:
    return journal.Places(prefix).state / "before-fix"


def read_earlier(prefix: Path) -> Earlier | None:
    try:
        return records.load(Earlier, json.loads(text_of(folder_of(prefix) / _NOTE)))
    except ValueError:
        return None


def keep_earlier(replacement: Replacement) -> None:
    """The last step of a change. What an earlier repair kept goes."""
    prefix, staging = replacement.prefix, replacement.new_folder()
    inside = folder_of(prefix).relative_to(prefix)
    note = Earlier(time.time_ns(), tuple(sorted(replacement.brought)))
    (staging / inside / _FILES).mkdir(parents=True)
    (staging / inside / _NOTE).write_text(json.dumps(records.plain(note)))
    for name, place in replacement.gone.items():
        kept = staging / inside / _FILES / name
        kept.parent.mkdir(parents=True, exist_ok=True)
        copies.link(str(prefix / place), str(kept))
    old = [str(inside / name) for name in copies.files_below(prefix / inside)]
    replacement.swap([staging], old, is_expendable=lambda name: True)
    replacement.finish()


def bring_back(prefix: Path, progress: Progress) -> Changes:
    """It keeps what it replaces in turn, so that a second call takes the first one back."""
    with explaining_failures(prefix), exclusive(prefix, progress):
        earlier, kept = read_earlier(prefix), folder_of(prefix) / _FILES
        if earlier is None:
            raise BadInput(f"what {prefix} held before its repair is gone")
        contents, before = Contents(prefix), read_packages(prefix)
        _check_nothing_came_between(contents, Contents(kept), earlier.brought)
        messages.ask_about_jobs(progress, prefix)

        replacement = Replacement(prefix)
        staging = replacement.new_folder()
        copies.copy_files(kept, copies.files_below(kept), staging)
        brought = set(earlier.brought)

        def is_expendable(name: str) -> bool:
            if name in brought:
                return (prefix / name).lstat().st_mtime_ns <= earlier.changed_at
            return contents.is_unedited(name)

        replacement.swap([staging], brought, is_expendable)
        keep_earlier(replacement)
        difference = changes(before, read_packages(prefix))
        announce.show_changes(progress, prefix, difference)
        replacement.commit()
    messages.show_saved(progress, replacement, ())
    return difference


def _check_nothing_came_between(now: Contents, kept: Contents, brought: Collection[str]) -> None:
    """Files of two versions of a package would otherwise be mixed."""
    were_brought = [name for name in brought if Replacement.is_record(name)]
    changed = [name for name in were_brought if not (now.prefix / name).exists()]
    returning = {each.package.name for each in kept.pip}
    changed += [
        each.record
        for each in now.pip
        if each.package.name in returning and each.record not in brought
    ]
    if changed:
        raise BadInput(
            f"packages that the repair of {now.prefix} concerned have been changed since",
            details=sorted(changed)[:5],
            hint=f"the files from before the repair are in {kept.prefix}",
        )
