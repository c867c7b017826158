"""The package cache: archives as they were downloaded, each under its hash.

An archive is checked at every use, and no environment shares a file with the cache. So neither an
edit in an environment nor another user of the cache can change what is installed.

It knows the environments that use it, and so can also free the files that they keep for `undo`.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from envfix.base import cache_folders
from envfix.base.errors import EnvfixError
from envfix.base.files import cache_dir, file_hash, write_atomically
from envfix.base.progress import QUIET, Progress
from envfix.install.journal import Places
from envfix.install.mutex import exclusive
from envfix.install.state import STAMP
from envfix.lock.model import Lock, LockedPackage, PypiPackage

ARCHIVES = "archives"
DOWNLOADS = "downloads"
_ENVIRONMENTS = "environments"
_RESERVATIONS = "reservations"
_DIGEST = re.compile("[0-9a-f]{32}|[0-9a-f]{64}")

_ABANDONED = 24 * 3600  # seconds after which an unfinished download or install is nobody's
_READERS = 8

Locked = LockedPackage | PypiPackage


def archive_of(locked: Locked) -> Path:
    return cache_dir() / ARCHIVES / locked.digest / locked.file_name


def size_in_cache(locked: Locked) -> int:
    try:
        return archive_of(locked).stat().st_size
    except OSError:
        return 0


def lacking(wanted: Sequence[Locked]) -> list[Locked]:
    """Those whose archive is not there, or is not the one that the lock names."""
    with ThreadPoolExecutor(_READERS) as pool:
        whole = list(pool.map(_is_whole, wanted))
    return [locked for locked, is_whole in zip(wanted, whole, strict=True) if not is_whole]


def _is_whole(locked: Locked) -> bool:
    try:
        found = file_hash(archive_of(locked), "sha256" if locked.sha256 else "md5")
    except OSError:
        return False
    return found == locked.digest


def remove_abandoned() -> None:
    """Removes the downloads and reservations that killed installs have left."""
    for folder in filter(_is_abandoned, (cache_dir() / DOWNLOADS).glob("tmp*")):
        shutil.rmtree(folder, ignore_errors=True)
    for path in filter(_is_abandoned, _named_by_hash(cache_dir() / _RESERVATIONS)):
        with contextlib.suppress(OSError):
            path.unlink()


def _is_abandoned(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime > _ABANDONED
    except FileNotFoundError:  # its install has just ended
        return False


@dataclass(frozen=True)
class CacheUsage:
    """In bytes."""

    used: int  # archives of known environments, and of installs under way
    unused: int  # other archives
    indexes: int  # this user's copies of package indexes, uv's files, and compiled extensions
    undo: int  # what this user's environments keep inside them, of their last change


def register(prefix: Path, locks: Sequence[Lock]) -> None:
    """Notes that `prefix` needs these locks' archives, to be repaired or to go back."""
    digests = {digest for lock in locks for digest in _digests(lock)}
    name = hashlib.sha256(os.fsencode(prefix)).hexdigest()[:32]
    with contextlib.suppress(EnvfixError, OSError):  # a site may offer its cache read-only
        path = cache_folders.shared(_ENVIRONMENTS) / f"{name}.json"
        write_atomically(path, json.dumps({"prefix": str(prefix), "digests": sorted(digests)}))
        cache_folders.share(path)


@contextlib.contextmanager
def reserved(lock: Lock) -> Iterator[None]:
    """Keeps `clean` from this lock's archives while they are downloaded and installed."""
    path = cache_dir() / _RESERVATIONS / os.urandom(16).hex()
    with contextlib.suppress(EnvfixError, OSError):  # a site may offer its cache read-only
        cache_folders.shared(_RESERVATIONS)
        write_atomically(path, "\n".join(_digests(lock)))
        cache_folders.share(path)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def _digests(lock: Lock) -> set[str]:
    return {locked.digest for locked in lock.packages} | {locked.digest for locked in lock.pypi}


def _reserved_digests() -> set[str]:
    found = set()
    for path in _named_by_hash(cache_dir() / _RESERVATIONS):
        with contextlib.suppress(OSError, ValueError):
            if not _is_abandoned(path):
                found.update(path.read_text().split())
    return found


def environments() -> dict[Path, set[str]]:
    """Those that still exist, each with the hashes of the archives that it needs."""
    found = {}
    for path in sorted((cache_dir() / _ENVIRONMENTS).glob("*.json")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            note = json.loads(path.read_bytes())
            if _may_exist(Path(note["prefix"])):
                found[Path(note["prefix"])] = set(note["digests"])
    return found


def _may_exist(prefix: Path) -> bool:
    try:
        return (prefix / STAMP).exists() or Places(prefix).state.exists()
    except PermissionError:  # a colleague's
        return True


def usage() -> CacheUsage:
    used, unused = _package_folders()
    kept = [folder for prefix in environments() for folder in _kept_folders(prefix)]
    return CacheUsage(_size(used), _size(unused), _size(_index_folders()), _size(kept))


def clean(progress: Progress, *, everything: bool, undo: bool) -> int:
    """Returns the bytes freed. It removes only what envfix put there, wherever the cache is."""
    used, unused = _package_folders()
    freed = _remove([*unused, *used, *_index_folders()] if everything else unused)
    remove_abandoned()
    for prefix in filter(_kept_folders, environments() if undo else ()):
        # An unfinished change needs its old files, and is not this command's to take back.
        if not Places(prefix).journal.exists():
            with contextlib.suppress(OSError), exclusive(prefix, QUIET):
                if not Places(prefix).journal.exists():
                    progress.notice(f"Removing what {prefix} kept for `undo`.")
                    freed += _remove([*map(_set_aside, _kept_folders(prefix))])
    return freed


def _set_aside(folder: Path) -> Path:
    """If its removal is interrupted, `undo` must not find a part of it."""
    return folder.rename(folder.with_name(f"{folder.name}-removed"))


def _remove(folders: Sequence[Path]) -> int:
    before = _size(folders)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    return before - _size(folders)


def _kept_folders(prefix: Path) -> list[Path]:
    """Those of this user's changes."""
    with contextlib.suppress(OSError):
        folders = Places(prefix).undo.glob("files-*")
        return [folder for folder in folders if folder.lstat().st_uid == os.geteuid()]
    return []


def _package_folders() -> tuple[list[Path], list[Path]]:
    """Those in use, and the others."""
    # In this order, since an install reserves before it downloads, and registers before it ends.
    archives = _named_by_hash(cache_dir() / ARCHIVES)
    needed = _reserved_digests()
    needed.update(*environments().values())
    used = [folder for folder in archives if folder.name in needed]
    unused = [folder for folder in archives if folder.name not in needed]
    return used, unused


def _named_by_hash(parent: Path) -> list[Path]:
    return [folder for folder in parent.glob("*") if _DIGEST.fullmatch(folder.name)]


def _index_folders() -> list[Path]:
    own = cache_dir() / "users" / str(os.geteuid())
    return [own / "index", own / "uv", own / "builds"]


def _size(folders: Iterable[Path]) -> int:
    total = 0
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(OSError):
                    total += os.lstat(os.path.join(parent, name)).st_size
    return total
