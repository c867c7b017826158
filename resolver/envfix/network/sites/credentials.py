"""Finds, in the site's settings, the credentials that a lock leaves out."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote_plus

from envfix.base import addresses
from envfix.base.text import redact
from envfix.network.sites import condarc, pip
from envfix.network.sites.access import Access, is_web, web_addresses


def public_channel(channel: str) -> str:
    """A channel's name or address, as a lock may hold it."""
    if is_web(channel) and (access := Access.of(channel, is_channel=True)).has_credentials:
        return access.public
    return redact(channel)


def channel_access(address: str) -> Access:
    """With the credentials of the address itself, or else those of the settings."""
    access = Access.of(address, is_channel=True)
    if access.has_credentials:
        return access
    return Access.of(with_credentials(address), is_channel=True)


def with_credentials(url: str) -> str:
    """`url` with the credentials that the settings give for its server. Locks hold none."""
    if not is_web(url) or redact(url) != url:
        return url
    target = Access.of(url, is_channel=False)
    known = [access for access in _known() if access.origin == target.origin]
    known.sort(key=lambda access: (not access.covers(target), -len(access.path)))
    if not known:
        return url

    # A user and password serve the whole server; a token or a query, only what lies below it.
    login = next((access.login for access in known if access.login), "")
    place, has_fragment, fragment = url.partition("#")
    place, _, query = place.partition("?")
    found = replace(target, login=login, query=query)
    for access in known:
        is_meant = not (access.is_channel and addresses.is_python_file(target.path))
        if is_meant and access.covers(target):
            found = replace(
                found,
                private_path=access.private_path + target.path.removeprefix(access.path),
                query=_joined_queries(query, access.query),
            )
            break
    closing_slashes = place.removeprefix(place.rstrip("/"))
    return found.url(closing_slashes) + has_fragment + fragment


def _joined_queries(first: str, second: str) -> str:
    parameters = dict.fromkeys([*first.split("&"), *second.split("&")])
    return "&".join(filter(None, parameters))


def _known() -> list[Access]:
    """Proxies are left out: their passwords are not for a server."""
    conda = condarc.settings()
    channels = [conda.channel_alias, *conda.custom_channels.values()]
    channels += [*conda.channels, *conda.default_channels]
    for members in (*conda.mirrored_channels.values(), *conda.custom_multichannels.values()):
        channels += members
    if not condarc.is_off(conda.add_anaconda_token):
        channels += _logins()

    options = pip.settings()
    texts = [options.get(name, "") for name in ("index-url", "extra-index-url", "find-links")]
    texts += [value for name, value in os.environ.items() if name.startswith(("UV_", "ENVFIX_"))]
    indexes = web_addresses(" ".join(texts))

    known = [Access.of(address, is_channel=True) for address in filter(is_web, channels)]
    known += [Access.of(address, is_channel=False) for address in indexes]
    return [access for access in known if access.has_credentials]


def _logins() -> Iterator[str]:
    """The tokens that `anaconda login` has stored, each in an address of its server."""
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    folder = Path(config, "binstar")
    if chosen := os.environ.get("BINSTAR_CONFIG_DIR"):
        folder = Path(chosen, "data")
    if not os.path.isdir(folder):
        return
    for file in sorted(folder.glob("*.token")):
        with contextlib.suppress(OSError, UnicodeDecodeError):
            token = file.read_text(encoding="utf-8").strip()
            # The file is named after the server's API, and the channels are beside that.
            server = re.sub(r"(?<=[./])api(?![^./])", "conda", unquote_plus(file.stem), count=1)
            if re.fullmatch(r"[\w-]+", token):
                yield f"{server.rstrip('/')}/t/{token}"
