"""Downloads a lock's files, and checks their hashes."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

import rattler
from rattler import package_streaming

from envfix.base.errors import NotServed, Unavailable
from envfix.lock.model import LockedPackage, PypiPackage
from envfix.network import client as network
from envfix.network import sites
from envfix.network.rattler_report import RattlerReport

_PARALLEL = 8
_SILENCE = 60  # seconds without a byte after which a download is given up

Locked = LockedPackage | PypiPackage


def download_all(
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
