"""What the cache holds, which environments use it, and cleaning it."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from envfix.base import cache_folders
from envfix.base.errors import EnvfixError
from envfix.base.files import cache_dir, write_atomically
from envfix.install import cache
from envfix.install.state import STAMP
from envfix.lock.model import Lock

_ENVIRONMENTS = "environments"
_DIGEST = re.compile("[0-9a-f]{32}|[0-9a-f]{64}")


@dataclass(frozen=True)
class CacheUsage:
    """In bytes."""

    used: int  # archives of known environments
    unused: int  # other archives
    indexes: int  # this user's copies of package indexes, uv's files, and compiled extensions


def register(prefix: Path, locks: Sequence[Lock]) -> None:
    """Notes that `prefix` needs these locks' archives, to be repaired or to go back."""
    digests = {locked.digest for lock in locks for locked in lock.packages}
    digests |= {locked.digest for lock in locks for locked in lock.pypi}
    name = hashlib.sha256(os.fsencode(prefix)).hexdigest()[:32]
    with contextlib.suppress(EnvfixError, OSError):  # a site may offer its cache read-only
        path = cache_folders.shared(_ENVIRONMENTS) / f"{name}.json"
        write_atomically(path, json.dumps({"prefix": str(prefix), "digests": sorted(digests)}))
        cache_folders.share(path)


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
        (prefix / STAMP).stat()
    except PermissionError:  # a colleague's
        return True
    except OSError:
        return False
    return True


def usage() -> CacheUsage:
    used, unused = _package_folders()
    return CacheUsage(used=_size(used), unused=_size(unused), indexes=_size(_index_folders()))


def clean(*, everything: bool) -> int:
    """Returns the bytes freed. It removes only what envfix put there, wherever the cache is."""
    used, unused = _package_folders()
    doomed = [*unused, *used, *_index_folders()] if everything else unused
    before = _size(doomed)
    for folder in doomed:
        shutil.rmtree(folder, ignore_errors=True)
    cache.remove_abandoned_downloads()
    return before - _size(doomed)


def _package_folders() -> tuple[list[Path], list[Path]]:
    """Those in use, and the others."""
    needed = set().union(*environments().values())
    archives = _named_by_hash(cache_dir() / cache.ARCHIVES)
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
