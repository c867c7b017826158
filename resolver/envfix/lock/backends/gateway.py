"""py-rattler's access to the indexes. This module imports little, so that it can be at work while the rest loads."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import rattler
from rattler import exceptions

from envfix import network, sites
from envfix.errors import BadInput
from envfix.files import cache_dir

_INDEX_TIMEOUT = 300
_started: list[tuple[rattler.Gateway, Future[None]]] = []


def start_fetching(channel: str, platform: str) -> None:
    """Begins to read a channel's index, for the next online `open_gateway`."""
    gateway, where = _gateway(offline=False), places([channel], platform)

    async def fetch() -> None:
        await gateway.query(*where, ["pip"])

    _started.append((gateway, ThreadPoolExecutor(1).submit(asyncio.run, fetch())))


def open_gateway(*, offline: bool) -> tuple[rattler.Gateway, Future[None] | None]:
    """With the fetch that it has under way, if any. That must end before the gateway is asked again."""
    return _started.pop() if _started and not offline else (_gateway(offline=offline), None)


def places(channels: Sequence[str], platform: str) -> tuple[list[rattler.Channel], list[rattler.Subdir]]:
    try:
        found = [rattler.Channel(sites.channel_address(name)) for name in channels]
        return found, [rattler.Subdir(platform), rattler.Subdir("noarch")]
    except (exceptions.InvalidChannelError, exceptions.InvalidUrlError, exceptions.ParseSubdirError) as error:
        raise BadInput(f"not a usable channel: {error}") from None


def _gateway(*, offline: bool) -> rattler.Gateway:
    return rattler.Gateway(
        cache_dir=cache_dir() / "index",
        default_config=rattler.SourceConfig(cache_action="force-cache-only" if offline else "cache-or-fetch"),
        client=network.client(_INDEX_TIMEOUT),
    )
