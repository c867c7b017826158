"""What a commit notes, beside the files that it replaced, so that `undo` can take it back."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from envfix.base import records
from envfix.base.files import file_hash
from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.install.journal import Places
from envfix.install.replacement import Replacement
from envfix.lock import on_disk

USERS = "the user's"  # in place of the signature of a file that `undo` has given back


@dataclass(frozen=True, kw_only=True)
class LastChange:
    """Paths are relative to the prefix. Locks are without their credentials."""

    folder: str | None = None  # of the replaced files, in Places.undo; None if they are not kept
    brought: dict[str, str] = field(default_factory=dict)  # these three as in FileLog
    saved: dict[str, str] = field(default_factory=dict)
    modes: dict[str, int] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)  # all that it left, by `fingerprint`
    held: str | None = None  # the lock that the environment held before
    lock_before: str | None = None  # what goes back into a lock file that still has `lock_after`
    lock_after: str | None = None
    # The `previous_locks` near the environment. Another one shows that its lock has changed since.
    previous_locks: tuple[str, ...] = ()

    def kept_files(self, prefix: Path) -> Path | None:
        """None once they have been removed."""
        folder = Places(prefix).undo / self.folder if self.folder else None
        return folder if folder and folder.is_dir() else None


def read_last_change(prefix: Path) -> LastChange | None:
    try:
        data = json.loads(Places(prefix).last_change.read_bytes())
        return records.load(LastChange, data, ignore_unknown=True)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def write_last_change(replacement: Replacement, change: LastChange) -> None:
    """The last step before a commit. It adds what `replacement` has done to `change`."""
    prefix, log, kept = replacement.prefix, replacement.log, replacement.kept_folder
    kept.mkdir(parents=True, exist_ok=True)
    # With these links `undo` stays exact when the user has tidied the saved files away.
    for name, place in log.saved.items():
        with contextlib.suppress(OSError):
            if not (prefix / place).is_dir():
                (kept / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(prefix / place, kept / name, follow_symlinks=False)
    note = replacement.places.last_change.relative_to(prefix)
    change = replace(
        change,
        folder=kept.name,
        brought={name: signed for name, signed in log.brought.items() if name != str(note)},
        saved=log.saved,
        modes=log.modes,
        packages={each.record: fingerprint(each) for each in Environment.read(prefix).packages},
    )
    replacement.put({note: json.dumps(vars(change)).encode()})


def fingerprint(package: InstalledPackage) -> str:
    """With its record's name, this tells it from a fork that pip has put in its place."""
    record = package.prefix / package.record
    return "" if package.is_conda or not record.is_file() else file_hash(record)


def previous_locks(folders: Iterable[Path]) -> dict[str, Path]:
    """The files in which locks in these folders keep their earlier text, by `digest_of`."""
    found = {}
    for folder in folders:
        for path in on_disk.previous_paths(folder):
            with contextlib.suppress(OSError):
                if path.is_file():
                    found[digest_of(path)] = path
    return found


def digest_of(previous: Path) -> str:
    return hashlib.sha256(os.fsencode(previous.name) + previous.read_bytes()).hexdigest()
