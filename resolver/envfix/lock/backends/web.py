"""Small requests to package indexes, with the site's credentials, proxies and certificates."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from envfix import __version__
from envfix.network import sites

if TYPE_CHECKING:
    import requests

_TIMEOUT = 10  # seconds


class Web:
    """For what a lock can do without. A server that fails once is not asked again."""

    def __init__(self, places: Sequence[str], trusted_hosts: Sequence[str]) -> None:
        """`places` are the project's own addresses, which may hold credentials."""
        import requests

        self._places, self._trusted_hosts = places, trusted_hosts
        self._silent_servers: set[str] = set()
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"envfix/{__version__}"

    def ask(
        self, method: str, url: str, headers: Mapping[str, str], *, stream: bool = False
    ) -> "requests.Response | None":
        import requests

        server = _server(url)
        if server in self._silent_servers:
            return None
        variables = sites.network_variables()
        proxies = {}
        if not requests.utils.should_bypass_proxies(url, no_proxy=None):
            for scheme in ("http", "https"):
                if proxy := variables.get(f"{scheme.upper()}_PROXY"):
                    proxies[scheme] = proxy
        try:
            return self._session.request(
                method,
                self._with_credentials(url),
                headers=dict(headers),
                proxies=proxies,
                verify=self._certificates(url),
                timeout=_TIMEOUT,
                stream=stream,
            )
        except (OSError, ValueError):  # requests' own errors are among these
            self._silent_servers.add(server)
            return None

    def is_silent(self, url: str) -> bool:
        return _server(url) in self._silent_servers

    def _with_credentials(self, url: str) -> str:
        if "@" in urlsplit(url).netloc:
            return url
        for place in self._places:
            found = re.search(r"https?://[^/\s]*@[^/\s]*", place)
            if found and _server(found[0]) == _server(url):
                return f"{found[0]}/{url.split('/', 3)[3]}"
        return sites.with_credentials(url)

    def _certificates(self, url: str) -> str | bool:
        """A bundle, or whether to check against the usual one."""
        trusted = {*self._trusted_hosts, *sites.pip_indexes().trusted_hosts}
        if trusted & {urlsplit(url).hostname, _server(url).partition("://")[2]}:
            return False
        variables = {**os.environ, **sites.network_variables()}
        return variables.get("SSL_CERT_FILE") or True


def _server(url: str) -> str:
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.partition('/')[0].rpartition('@')[2]}"
