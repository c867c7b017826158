"""py-rattler's access to the indexes of conda channels."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler import exceptions

from envfix.base import cache_folders
from envfix.base.errors import BadInput, Unavailable
from envfix.base.progress import QUIET, Progress
from envfix.base.text import duration
from envfix.network import client, sites
from envfix.network.rattler_report import RattlerReport

T = TypeVar("T")

UNREADABLE = (
    exceptions.GatewayError,
    exceptions.FetchRepoDataError,
    exceptions.CacheDirError,
    OSError,
)

_INDEX_TIMEOUT = 300
_MOST_WAITS = 5
_PATIENCE = 180  # seconds, for all the waits of one read
_USUAL_WAIT = 5


class ChannelGone(Unavailable):
    """The server answers, or the folder is read, but it has no such channel."""


class ChannelReader:
    """Reads the indexes of some channels. rattler sees their addresses without credentials."""

    def __init__(
        self, names: Sequence[str], platform: str, *, offline: bool, progress: Progress = QUIET
    ) -> None:
        self._offline = offline
        self._progress = progress
        self._remote: list[sites.Access] = []
        addresses = [address for name in names for address in sites.channel_addresses(name)]
        try:
            channels = {channel.base_url: channel for channel in map(self._add, addresses)}
            self.subdirs = [rattler.Subdir(platform), rattler.Subdir("noarch")]
        except (
            exceptions.InvalidChannelError,
            exceptions.InvalidUrlError,
            exceptions.ParseSubdirError,
        ) as error:
            raise BadInput(f"not a usable channel: {error}") from None
        self.channels = list(channels.values())
        self._is_trusting = False  # that the cache is recent enough
        self._has_read = False
        self._sharded = set(channels) if sites.uses_shards() else set()
        self.gateway = self._open()

    def _add(self, address: str) -> rattler.Channel:
        channel = rattler.Channel(sites.public_channel(address))
        if "://" not in address:  # a bare name, or a folder
            address = channel.base_url
        if channel.base_url.startswith(("http://", "https://")):
            self._remote.append(sites.channel_access(address))
        return channel

    def _open(self) -> rattler.Gateway:
        def config(*, sharded: bool) -> rattler.SourceConfig:
            if self._offline or self._is_trusting:
                return rattler.SourceConfig(
                    sharded_enabled=sharded, cache_action="force-cache-only"
                )
            return rattler.SourceConfig(sharded_enabled=sharded)

        return rattler.Gateway(
            cache_dir=cache_folders.private("index"),
            default_config=config(sharded=bool(self._sharded)),
            per_channel_config={
                channel.base_url: config(sharded=channel.base_url in self._sharded)
                for channel in self.channels
            },
            client=client.channel_client(self._remote, _INDEX_TIMEOUT),
        )

    def accept_recent(self, seconds: float) -> None:
        """Does without the network, if the indexes were fetched no longer ago than this."""
        with contextlib.suppress(OSError):
            if not self._has_read and time.time() - self._stamp().stat().st_mtime < seconds:
                self._is_trusting = True
                self.gateway = self._open()

    def _note_reading(self) -> None:
        if not (self._has_read or self._is_trusting or self._offline):
            with contextlib.suppress(OSError):
                self._stamp().touch()
        self._has_read = True

    def _stamp(self) -> Path:
        places = [*(channel.base_url for channel in self.channels), *map(str, self.subdirs)]
        digest = hashlib.sha256(" ".join(places).encode()).hexdigest()
        return cache_folders.private("index") / f"fetched-{digest}"

    def read(self, work: Callable[[rattler.Gateway], Coroutine[Any, Any, T]]) -> T:
        """Does the work again after the wait that a server asks for, or with the flat index."""
        errors: list[RattlerReport] = []
        waits: list[float] = []
        while True:
            try:
                result = client.run(work(self.gateway))
            except UNREADABLE as error:
                errors.append(RattlerReport(error))
            else:
                self._note_reading()
                return result
            if self._is_trusting:  # the cache lacks something
                self._is_trusting = False
                errors.clear()
            elif errors[-1].http_status() == 429:
                waits.append(self._wait(errors[-1], waits))
            elif not self._give_up_shards(errors[-1]):
                raise self._failure(*errors)
            self.gateway = self._open()

    def _wait(self, error: RattlerReport, earlier: Sequence[float]) -> float:
        url = error.url() or ""
        target = sites.Access.of(url, is_channel=True)
        for channel in sorted(self._remote, key=lambda channel: len(channel.path)):
            if channel.covers(target):
                url = channel.url(target.path.removeprefix(channel.path))
        asked = client.retry_after(url)
        seconds = _USUAL_WAIT if asked is None else max(asked, 1)
        if len(earlier) == _MOST_WAITS or sum(earlier) + seconds > _PATIENCE:
            details = []
            if earlier:
                details.append(f"envfix has waited {duration(sum(earlier))}")
            if asked:
                details.append(f"it asks for a pause of {duration(asked)}")
            raise Unavailable(
                f"{target.origin} refuses more requests for now (HTTP 429)",
                details=details,
                hint="try again later; ENVFIX_SHARDS=off makes far fewer requests",
            )
        self._progress.notice(f"{target.origin} limits requests: waiting {duration(seconds)}.")
        time.sleep(seconds)
        return seconds

    def _give_up_shards(self, error: RattlerReport) -> bool:
        """Whether the flat index may help. rattler turns to it by itself only on 404 and 501."""
        is_server_down = error.is_of_shard_index() and error.is_unanswered()
        if not self._sharded or is_server_down or not error.is_of_shards():
            return False
        # A single shard may lie anywhere, so only the index shows whose fault it is.
        target = sites.Access.of(error.url() or "", is_channel=True)
        owner = target.public.rsplit("/", 2)[0] + "/"
        if error.is_of_shard_index() and owner in self._sharded:
            self._sharded.remove(owner)
        else:
            self._sharded.clear()
        return True

    def _failure(self, *errors: RattlerReport) -> Unavailable:
        """What to tell the user of these errors, which came in this order."""
        where = ", ".join(channel.base_url for channel in self.channels)
        if self._offline:
            if name := errors[0].uncached_package():
                return Unavailable(
                    f"the cached index of {where} lacks {name}",
                    details=["of a sharded index, the cache holds only what earlier locks needed"],
                    hint="run once without --offline; with ENVFIX_SHARDS=off, that caches it all",
                )
            return Unavailable(
                f"the index of {where} is not in the cache", hint="run once without --offline"
            )
        hint = "check the network and any proxy; --offline uses the index of an earlier run"
        if errors[-1].http_status() in (401, 403):
            hint = "check the channel's password or token, and any stored by `anaconda login`"
        kind = ChannelGone if any(error.lacks_channel() for error in errors[-2:]) else Unavailable
        return kind(
            f"cannot read the index of {where}",
            details=[self._without_secrets(error.root_cause()) for error in errors[-2:]],
            hint=hint,
        )

    def _without_secrets(self, text: str) -> str:
        """A channel's query is secret whatever its form, which `redact` cannot know."""
        for channel in self._remote:
            if channel.query:
                text = text.replace(f"?{channel.query}", "")
        return text
