"""The package cache: archives as they were downloaded, each under its hash.

An archive is checked at every use, and no environment shares a file with the cache. So neither an
edit in an environment nor another user of the cache can change what is installed.
"""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from envfix.base import cache_folders
from envfix.base.files import cache_dir, file_hash
from envfix.lock.model import LockedPackage, PypiPackage

ARCHIVES = "archives"
DOWNLOADS = "downloads"

_ABANDONED = 24 * 3600  # seconds after which an unfinished download is nobody's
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


def fetch(wanted: Sequence[Locked], advance: Callable[[int], None]) -> None:
    from envfix.install.download import download_all  # `envfix cache` does without py-rattler

    cache_folders.shared(ARCHIVES)
    downloads = cache_folders.shared(DOWNLOADS)
    try:
        remove_abandoned_downloads()
        with tempfile.TemporaryDirectory(dir=downloads, ignore_cleanup_errors=True) as scratch:
            places = {locked: Path(scratch, locked.file_name) for locked in wanted}
            download_all(places, advance, keep=lambda locked: _keep(locked, places[locked]))
    except OSError as error:
        raise cache_folders.unusable(error) from None


def _keep(locked: Locked, download: Path) -> None:
    cache_folders.share(download)
    cache_folders.shared(f"{ARCHIVES}/{locked.digest}")
    download.replace(archive_of(locked))


def remove_abandoned_downloads() -> None:
    for folder in (cache_dir() / DOWNLOADS).glob("tmp*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > _ABANDONED:
                shutil.rmtree(folder, ignore_errors=True)
