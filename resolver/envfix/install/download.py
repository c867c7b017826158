"""Gets the archives that a plan needs into the cache, and checks their hashes."""

import asyncio
import hashlib
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

import rattler
from rattler import package_streaming

from envfix.base import cache_folders
from envfix.base.errors import NotServed, Unavailable
from envfix.base.progress import Progress
from envfix.base.text import join_names, plural, size
from envfix.environment.reader import Environment
from envfix.install import preflight
from envfix.install.cache import (
    ARCHIVES,
    DOWNLOADS,
    Locked,
    archive_of,
    lacking,
    remove_abandoned,
    size_in_cache,
)
from envfix.install.plan import Plan
from envfix.lock.model import Lock
from envfix.network import client as network
from envfix.network import sites
from envfix.network.rattler_report import RattlerReport

_PARALLEL = 8
_SILENCE = 60  # seconds without a byte after which a download is given up


class Downloader:
    def __init__(self, lock: Lock, prefix: Path, progress: Progress, *, offline: bool) -> None:
        self._lock, self._prefix, self._progress, self._offline = lock, prefix, progress, offline
        self._checked: set[Locked] = set()

    def get(self, plan: Plan, environment: Environment) -> None:
        incoming: list[Locked] = [*plan.conda, *(each for each in plan.pypi if not each.is_git)]
        missing = lacking([locked for locked in incoming if locked not in self._checked])
        remote = [locked.package.name for locked in missing if not locked.url.startswith("file:")]
        if self._offline and remote:
            raise Unavailable(
                f"not in the cache: {join_names(remote)}",
                hint="install once without --offline, where there is a network",
            )
        at_hand = sum(size_in_cache(locked) for locked in set(incoming) - set(missing))
        to_download, is_exact = self._bytes_of(missing, environment)
        preflight.check_space(self._prefix, to_download, at_hand + to_download)
        if missing:
            title = f"Downloading {plural(len(missing), 'package')}"
            if to_download and not is_exact:
                title += f", at least {size(to_download)}"
            total = to_download if to_download and is_exact else None
            with self._progress.step(title, total, in_bytes=True) as advance:
                _fetch(missing, advance)
            preflight.check_space(self._prefix, 0, sum(map(size_in_cache, incoming)))
        preflight.check_inodes(self._prefix, incoming)
        self._checked.update(incoming)

    def _bytes_of(self, missing: Sequence[Locked], environment: Environment) -> tuple[int, bool]:
        """The least that they weigh, and whether that is exact.

        A lock gives only totals, which are rounded down in its file. The others are taken off.
        """
        lock, meta = self._lock, self._lock.meta
        installed = {
            digest: each.download_bytes for each in environment.conda for digest in each.digests
        }
        files = [locked for locked in lock.pypi if not locked.is_git]
        groups: list[tuple[Sequence[Locked], int | None, int | None]] = [
            (lock.packages, meta.download_bytes, meta.min_download_bytes),
            (files, meta.pypi_download_bytes, meta.min_pypi_download_bytes),
        ]
        in_all, is_exact = 0, True
        for group, exact, least in groups:
            others = [locked for locked in group if locked not in missing]
            if len(others) == len(group):
                continue
            sizes = [installed.get(each.digest) or size_in_cache(each) for each in others]
            if all(sizes):
                in_all += max(0, (exact or least or 0) - sum(sizes))
            is_exact = is_exact and bool(exact) and all(sizes)
        return in_all, is_exact


def _fetch(wanted: Sequence[Locked], advance: Callable[[int], None]) -> None:
    cache_folders.shared(ARCHIVES)
    downloads = cache_folders.shared(DOWNLOADS)
    try:
        remove_abandoned()
        with tempfile.TemporaryDirectory(dir=downloads, ignore_cleanup_errors=True) as scratch:
            places = {locked: Path(scratch, locked.file_name) for locked in wanted}
            _download_all(places, advance, keep=lambda locked: _keep(locked, places[locked]))
    except OSError as error:
        raise cache_folders.unusable(error) from None


def _keep(locked: Locked, download: Path) -> None:
    cache_folders.share(download)
    cache_folders.shared(f"{ARCHIVES}/{locked.digest}")
    download.replace(archive_of(locked))


def _download_all(
    places: dict[Locked, Path], advance: Callable[[int], None], keep: Callable[[Locked], None]
) -> None:
    """Saves each file at its place, and calls `keep` for it once its hash has been checked."""

    async def all_at_once() -> None:
        client, slots = network.client(), asyncio.Semaphore(_PARALLEL)

        async def one(locked: Locked) -> None:
            async with slots:
                await _download(client, locked, places[locked], advance)
            keep(locked)

        await asyncio.gather(*map(one, reversed(places)))  # large packages stand late in a lock

    network.run(all_at_once())


class _Sink:
    """rattler's threads write here, so it calls no code of the caller's."""

    def __init__(self, file: BinaryIO, kind: str) -> None:
        self.size = 0
        self.hash = hashlib.new(kind, usedforsecurity=False)
        self._file = file

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self.hash.update(data)
        self.size += len(data)


async def _download(
    client: rattler.Client, locked: Locked, archive: Path, advance: Callable[[int], None]
) -> None:
    kind = "sha256" if locked.sha256 else "md5"
    for attempts_left in reversed(range(network.RETRIES + 1)):
        with archive.open("wb") as file:
            sink = _Sink(file, kind)
            try:
                await _transfer(client, sites.with_credentials(locked.url), sink, advance)
                break
            except (OSError, RuntimeError) as error:
                if isinstance(error, OSError) and error.errno and not error.filename:
                    raise  # our own disk
                advance(-sink.size)
                # The client has itself retried a failure that came before the first byte.
                if not attempts_left or not sink.size:
                    raise _failure(locked, error) from None
    if (received := sink.hash.hexdigest()) != locked.digest:
        raise Unavailable(
            f"{locked.file_name} does not have the hash that the lock gives",
            details=[
                f"from {locked.url}",
                f"expected {kind} {locked.digest}",
                f"received {kind} {received}",
            ],
            hint="try again; if it repeats, the mirror or the lock has been altered",
        )


def _failure(locked: Locked, error: Exception) -> Unavailable:
    message, details = f"cannot download {locked.url}", [RattlerReport(error).root_cause()]
    if isinstance(error, FileNotFoundError) or RattlerReport(error).http_status() in (404, 410):
        hint = (
            "a mirror may hold only part of its channel:"
            " --latest, given to `up` or `lock -o`, solves with what it has"
        )
        return NotServed(message, details=details, hint=hint)
    hint = "check the network and any proxy, then run the same command again"
    return Unavailable(message, details=details, hint=hint)


async def _transfer(
    client: rattler.Client, url: str, sink: _Sink, advance: Callable[[int], None]
) -> None:
    if url.startswith("file:"):
        with open(url2pathname(urlsplit(url).path), "rb") as source:
            while data := source.read(1 << 20):
                sink.write(data)
                advance(len(data))
        return
    transfer = asyncio.ensure_future(package_streaming.download_to_writer(client, url, sink))
    reported, last_byte = 0, time.monotonic()
    while not transfer.done():
        await asyncio.wait([transfer], timeout=0.2)
        if (received := sink.size) > reported:
            advance(received - reported)
            reported, last_byte = received, time.monotonic()
        elif time.monotonic() - last_byte > _SILENCE and not transfer.done():
            await network.cancel([transfer])
            raise RuntimeError(f"the server sent nothing for {_SILENCE} s")
    transfer.result()
