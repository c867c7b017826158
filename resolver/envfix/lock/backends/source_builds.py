"""Looks into the source packages of a solution, for those that are compiled against torch."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from envfix.base import cache_folders, records
from envfix.base.errors import Unavailable
from envfix.base.files import write_atomically
from envfix.lock.backends.web import Web
from envfix.lock.model import PypiPackage
from envfix.project import source_build
from envfix.project.source_build import SourceBuild

_LARGEST = 100 << 20


class SourceBuilds:
    """An archive is read once, and the answer kept under its hash."""

    def __init__(self, web: Web, *, offline: bool) -> None:
        self._web, self._offline = web, offline
        self._known: dict[str, SourceBuild] = {}

    def of(self, package: PypiPackage) -> SourceBuild:
        if package.url not in self._known:
            read = _of_checkout if package.is_git else self._of_archive
            self._known[package.url] = read(package)
        return self._known[package.url]

    def _of_archive(self, package: PypiPackage) -> SourceBuild:
        note = cache_folders.private("source-builds") / package.digest
        with contextlib.suppress(OSError, ValueError):
            return records.load(SourceBuild, json.loads(note.read_bytes()))
        content = self._content(package)
        if hashlib.sha256(content).hexdigest() != package.sha256:
            return SourceBuild()
        found = source_build.of_archive(content)
        with contextlib.suppress(Unavailable):
            write_atomically(note, json.dumps(records.plain(found)))
        return found

    def _content(self, package: PypiPackage) -> bytes:
        if (package.size or 0) > _LARGEST:
            return b""
        if package.url.startswith("file:"):
            return Path(unquote(urlsplit(package.url).path)).read_bytes()
        headers = {"Accept-Encoding": "identity"}
        answer = None if self._offline else self._web.ask("GET", package.url, headers)
        return answer.content if answer else b""


def _of_checkout(package: PypiPackage) -> SourceBuild:
    """uv has just checked it out, into a folder that is named after the start of its commit."""
    address = urlsplit(package.url)
    commit = address.path.rpartition("@")[2]
    below = parse_qs(address.fragment).get("subdirectory", [""])[0]
    cache = Path(os.environ.get("UV_CACHE_DIR") or cache_folders.private("uv"))
    for git in cache.glob(f"git-v*/checkouts/*/{commit[:7]}*/.git"):
        return source_build.of_folder(git.parent / below)
    return SourceBuild()
