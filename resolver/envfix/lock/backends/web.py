"""Small requests to package indexes, with the site's credentials, proxies and certificates."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from envfix import __version__
from envfix.base import cache_folders
from envfix.base.errors import Unavailable
from envfix.base.files import write_atomically
from envfix.lock.model import PypiPackage
from envfix.network import sites

if TYPE_CHECKING:
    import requests

_TIMEOUT = 10  # seconds
_PARALLEL = 8  # requests for sizes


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


class Sizes:
    """Asks a server once for each file, and remembers the answer under the file's hash."""

    def __init__(self, web: Web, *, offline: bool) -> None:
        self._web, self._offline = web, offline
        self._asked: set[str] = set()

    def filled(self, packages: Sequence[PypiPackage]) -> list[PypiPackage]:
        with ThreadPoolExecutor(_PARALLEL) as pool:
            sizes = list(pool.map(self._size, packages))
        return [replace(package, size=size) for package, size in zip(packages, sizes, strict=True)]

    def _size(self, package: PypiPackage) -> int | None:
        if package.size is not None or package.is_git:
            return package.size
        if package.url.startswith("file:"):
            with contextlib.suppress(OSError):
                return os.path.getsize(unquote(urlsplit(package.url).path))
            return None
        note = cache_folders.private("sizes") / package.digest
        with contextlib.suppress(OSError, ValueError):
            return int(note.read_text())
        if self._offline or package.url in self._asked:
            return None
        self._asked.add(package.url)
        size = self._ask(package.url)
        if size is None:
            return None
        try:
            write_atomically(note, str(size))
        except Unavailable:  # --offline could not give the same answer
            return None
        return size

    def _ask(self, url: str) -> int | None:
        answer = self._web.ask("HEAD", url, {"Accept-Encoding": "identity"})
        if answer is None:
            return None
        length = answer.headers.get("Content-Length", "")
        is_page = answer.headers.get("Content-Type", "").startswith("text/html")  # a login form
        if answer.status_code != 200 or is_page or not re.fullmatch("[1-9][0-9]{0,14}", length):
            return None
        return int(length)
