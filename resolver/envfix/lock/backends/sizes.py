"""The sizes of PyPI files whose index does not state them."""

import contextlib
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from envfix.base import cache_folders
from envfix.base.errors import Unavailable
from envfix.base.files import write_atomically
from envfix.lock.backends.web import Web
from envfix.lock.model import PypiPackage

_PARALLEL = 8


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
