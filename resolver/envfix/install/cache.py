"""The package cache. A package enters it unpacked, under its hash, once that is checked.

rattler's own cache does not check packages that come from a local channel, so it is only used to
link from.
"""

import asyncio
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

import rattler
from rattler import package_streaming

from envfix import network, sites
from envfix.errors import NotServed, Unavailable
from envfix.files import cache_dir
from envfix.lock.model import LockedPackage, PypiPackage

_PARALLEL = 8
_SILENCE = 60  # seconds without a byte after which a download is given up
_ABANDONED = 24 * 3600


@dataclass(frozen=True)
class _Cached:
    locked: LockedPackage | PypiPackage

    @property
    def layer(self) -> Path:
        return cache_dir() / "packages" / self.locked.digest


@dataclass(frozen=True)
class CachedPackage(_Cached):
    locked: LockedPackage

    @property
    def folder(self) -> Path:
        package = self.locked.package
        return self.layer / f"{package.name}-{package.version}-{package.build}"

    def archive(self) -> dict[str, Any]:
        """The size and hashes of the file that was unpacked."""
        return dict(json.loads((self.layer / "archive.json").read_bytes()))

    def files(self) -> list[dict[str, Any]]:
        listing = self.folder / "info/paths.json"
        return list(json.loads(listing.read_bytes())["paths"]) if listing.exists() else []

    def is_whole(self) -> bool:
        """Scratch file systems purge files, and a hard link carries an edit in here."""
        try:
            self.archive()
            return (self.folder / "info/index.json").exists() and all(
                map(self._holds, self.files())
            )
        except (OSError, ValueError):
            return False

    def _holds(self, file: dict[str, Any]) -> bool:
        size = os.lstat(f"{self.folder}/{file['_path']}").st_size
        return file.get("path_type") != "hardlink" or file.get("size_in_bytes", size) == size


@dataclass(frozen=True)
class CachedFile(_Cached):
    """Kept as the file it is, for uv to install."""

    locked: PypiPackage

    @property
    def file(self) -> Path:
        return self.layer / self.locked.file_name

    def is_whole(self) -> bool:
        return self.file.is_file()


def fetch(entries: Sequence[CachedPackage | CachedFile], advance: Callable[[int], None]) -> None:
    staging = cache_dir() / "downloads"
    staging.mkdir(parents=True, exist_ok=True)
    (cache_dir() / "packages").mkdir(exist_ok=True)
    for leftover in staging.iterdir():
        if time.time() - leftover.stat().st_mtime > _ABANDONED:
            shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=staging, ignore_cleanup_errors=True) as scratch:
        network.run(_fetch_all(entries, Path(scratch), advance))


async def _fetch_all(
    entries: Sequence[CachedPackage | CachedFile], scratch: Path, advance: Callable[[int], None]
) -> None:
    client = network.client()
    slots = asyncio.Semaphore(_PARALLEL)

    async def fetch_one(entry: CachedPackage | CachedFile) -> None:
        async with slots:
            archive = scratch / entry.locked.file_name
            size = await _download(client, entry.locked, archive, advance)
        if isinstance(entry, CachedFile):
            entry.layer.mkdir(exist_ok=True)
            archive.replace(entry.file)
            return
        layer = scratch / entry.locked.digest
        try:
            sha256, md5 = await package_streaming.download_and_extract(
                client, archive.as_uri(), layer / entry.folder.name
            )
        except OSError as error:
            raise Unavailable(
                f"cannot unpack {archive.name} in {cache_dir()}",
                details=[network.root_cause(error)],
            ) from None
        archive.unlink()
        (layer / "archive.json").write_text(
            json.dumps({"size": size, "sha256": sha256.hex(), "md5": md5.hex()})
        )
        # rattler fetches a package again unless it finds its own note: a revision number, then the
        # hash.
        (layer / f"{entry.folder.name}.lock").write_bytes((1).to_bytes(8, "big") + sha256)
        if not entry.is_whole():  # another install may have got there first
            shutil.rmtree(entry.layer, ignore_errors=True)
            layer.rename(entry.layer)

    await asyncio.gather(
        *map(fetch_one, reversed(entries))
    )  # the large packages stand late in a lock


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
    client: rattler.Client,
    locked: LockedPackage | PypiPackage,
    archive: Path,
    advance: Callable[[int], None],
) -> int:
    """Returns the size, once the strongest hash that the lock gives has been checked."""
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
                if isinstance(error, FileNotFoundError) or re.search(r"\((404|410) ", str(error)):
                    hint = (
                        "a mirror may hold only part of its channel:"
                        " `envfix lock --latest` solves with what it has"
                    )
                    raise NotServed(
                        f"cannot download {locked.url}",
                        details=[network.root_cause(error)],
                        hint=hint,
                    ) from None
                if (
                    not attempts_left or not sink.size
                ):  # the client has retried failures before the first byte
                    hint = "check the network and any proxy, then run the same command again"
                    raise Unavailable(
                        f"cannot download {locked.url}",
                        details=[network.root_cause(error)],
                        hint=hint,
                    ) from None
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
    return sink.size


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
