"""Where a conda channel is at this site."""

import os
from collections.abc import Iterable, Iterator

from envfix.base.parse_cache import cached
from envfix.base.text import redact
from envfix.network.sites import condarc
from envfix.network.sites.access import Access, is_web

# What repository managers add to the name of a channel that they mirror.
_MIRROR_ENDINGS = ("", "-remote", "-proxy", "-mirror", "-virtual")


def channel_addresses(name: str) -> list[str]:
    """Several for a multichannel, in the order of their priority."""
    settings = condarc.settings()
    members = settings.custom_multichannels.get(name)
    if members and not settings.mirrored_channels.get(name):
        return [_address(member, settings) for member in members]
    return [_address(name, settings)]


def channel_address(name: str) -> str:
    """A channel's address at this site, or its bare name where the library's default applies."""
    found = channel_addresses(name)
    return _named(name, found) or found[0]


def channel_url(name: str) -> str:
    """With a closing slash, and without credentials."""
    address = channel_address(name)
    if is_web(address):
        return Access.of(address, is_channel=True).public + "/"
    if "://" in address:
        return redact(address).rstrip("/") + "/"

    def ask_library() -> str:
        import rattler

        return str(rattler.Channel(address.rstrip("/")).base_url)

    if _is_place(address):
        return ask_library()
    return cached("channel", address, ask_library)


def uses_shards() -> bool:
    """Whether to ask channels for a sharded index before the flat one."""
    setting = os.environ.get("ENVFIX_SHARDS") or condarc.settings().repodata_use_shards
    return not condarc.is_off(setting)


def _is_place(channel: str) -> bool:
    return "://" in channel or channel.startswith(("/", ".", "~"))


def _address(name: str, settings: condarc.Settings) -> str:
    if _is_place(name):
        return name
    members = [*settings.default_channels]
    for channels in settings.custom_multichannels.values():
        members += channels
    for parent, label in _parents(name):
        if mirrors := settings.mirrored_channels.get(parent):
            return _joined(mirrors[0], label)
        if base := settings.custom_channels.get(parent):
            return _joined(base, f"/{name}")
        # conda names a member of a multichannel after its whole path.
        for member in filter(is_web, members):
            if Access.of(member, is_channel=True).path == f"/{parent}":
                return _joined(member, label)
    if settings.channel_alias:
        return _joined(settings.channel_alias, f"/{name}")
    for parent, label in _parents(name):
        if mirror := _named(parent, filter(_is_place, [*settings.channels, *members])):
            return _joined(mirror, label)
    return name


def _parents(name: str) -> Iterator[tuple[str, str]]:
    """`a/b` gives (`a/b`, ``) and then (`a`, `/b`)."""
    parent = name.rstrip("/")
    while parent:
        yield parent, name.removeprefix(parent).rstrip("/")
        parent = parent.rpartition("/")[0]


def _named(name: str, addresses: Iterable[str]) -> str | None:
    """The first address that ends in this channel's name."""
    endings = tuple(f"/{name}{ending}" for ending in _MIRROR_ENDINGS)
    for address in addresses:
        path = f"/{address}".rstrip("/")
        if is_web(address):
            path = Access.of(address, is_channel=True).path
        # A label may bear the name of another channel.
        if path.endswith(endings) and not path.endswith(f"/label/{name}"):
            return address
    return None


def _joined(base: str, below: str) -> str:
    if is_web(base):
        return Access.of(base, is_channel=True).url(below)
    return base.rstrip("/") + below
