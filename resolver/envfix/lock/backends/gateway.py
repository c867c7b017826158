"""py-rattler's access to the indexes of conda channels."""

import contextlib
import threading
from collections.abc import Sequence

import rattler
from rattler import exceptions

from envfix import cache_folders, network, sites
from envfix.errors import BadInput

UNREADABLE = (
    exceptions.GatewayError,
    exceptions.FetchRepoDataError,
    exceptions.CacheDirError,
    OSError,
)

_INDEX_TIMEOUT = 300


def open_gateway(*, offline: bool) -> rattler.Gateway:
    config = rattler.SourceConfig(cache_action="force-cache-only" if offline else "cache-or-fetch")
    return rattler.Gateway(
        cache_dir=cache_folders.private("index"),
        default_config=config,
        client=network.client(_INDEX_TIMEOUT),
    )


def places(
    channels: Sequence[str], platform: str
) -> tuple[list[rattler.Channel], list[rattler.Subdir]]:
    try:
        found = [rattler.Channel(sites.channel_address(name)) for name in channels]
        return found, [rattler.Subdir(platform), rattler.Subdir("noarch")]
    except (
        exceptions.InvalidChannelError,
        exceptions.InvalidUrlError,
        exceptions.ParseSubdirError,
    ) as error:
        raise BadInput(f"not a usable channel: {error}") from None


def start_fetching(channel: str, platform: str) -> None:
    """Reads a channel's index into the cache, in the background."""
    query = open_gateway(offline=False).query(*places([channel], platform), ["pip"])

    def fetch() -> None:
        with contextlib.suppress(*UNREADABLE):  # the solve that needs the index will report it
            network.run(query)

    threading.Thread(target=fetch).start()
