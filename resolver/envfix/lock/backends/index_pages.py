"""Reads the list of a package's files from one index, in JSON (PEP 691) or HTML (PEP 503)."""

import contextlib
import hashlib
import json
import os
import re
import time
from collections.abc import Collection
from html.parser import HTMLParser
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from envfix.base import cache_folders
from envfix.base.errors import Unavailable
from envfix.base.files import write_atomically
from envfix.lock.backends.web import Web

FRESH_SECONDS = 600  # as long as PyPI itself lets its pages be kept
_OTHER_SYSTEMS = re.compile(r"-(macosx|win|musllinux|ios|android)[^-]*\.whl$")  # most of a page
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


class Listed(NamedTuple):
    """A file on a page. What the page does not say is empty."""

    file_name: str
    uploaded: str = ""  # YYYY-MM-DD
    requires_python: str = ""
    sha256: str = ""
    is_yanked: bool = False


class Pages:
    """Keeps the pages that it has read, without their addresses, which may hold credentials."""

    def __init__(self, web: Web, *, offline: bool) -> None:
        self._web, self._offline = web, offline

    def read(
        self, address: str, *, afresh: bool = False, absent: Collection[int] = (404,)
    ) -> list[Listed] | None:
        """Empty if there is no such page, as a status in `absent` says. None if unreadable."""
        if not address.startswith(("http://", "https://")):
            return _read_local(address)
        note = cache_folders.private("pages") / hashlib.sha256(address.encode()).hexdigest()
        with contextlib.suppress(OSError, ValueError, TypeError):
            is_fresh = not afresh and time.time() - note.stat().st_mtime < FRESH_SECONDS
            if is_fresh or self._offline:
                return [Listed(*fields) for fields in json.loads(note.read_bytes())]
        files = None if self._offline else self._fetch(address, absent)
        if files is not None:
            files = [file for file in files if not _OTHER_SYSTEMS.search(file.file_name)]
            with contextlib.suppress(Unavailable):
                write_atomically(note, json.dumps(files))
        return files

    def _fetch(self, address: str, absent: Collection[int]) -> list[Listed] | None:
        answer = self._web.ask("GET", address, {"Accept": _ACCEPT})
        if answer is None or answer.status_code not in (200, *absent):
            return None
        if answer.status_code in absent:
            return []
        text = answer.content.decode(errors="replace")
        if "json" in answer.headers.get("Content-Type", ""):
            return from_json(text)
        return from_html(text)


def from_json(text: str) -> list[Listed] | None:
    try:
        return [
            Listed(
                str(file["filename"]),
                uploaded=str(file.get("upload-time") or "")[:10],
                requires_python=str(file.get("requires-python") or ""),
                sha256=str(file.get("hashes", {}).get("sha256", "")),
                is_yanked=bool(file.get("yanked")),
            )
            for file in json.loads(text)["files"]
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def from_html(text: str) -> list[Listed]:
    links = _Links()
    with contextlib.suppress(AssertionError):  # its answer to a damaged declaration
        links.feed(text)
    return links.files


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[Listed] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag != "a" or "href" not in values:
            return
        address, _, fragment = values["href"].partition("#")
        self.files.append(
            Listed(
                unquote(address.partition("?")[0].rpartition("/")[2]),
                uploaded=values.get("data-upload-time", "")[:10],
                requires_python=values.get("data-requires-python", ""),
                sha256=fragment.partition("sha256=")[2],
                is_yanked="data-yanked" in values,
            )
        )


def _read_local(address: str) -> list[Listed]:
    """A page on disk, or a folder of files, as pip's --find-links takes one."""
    path = Path(unquote(urlsplit(address).path) if address.startswith("file:") else address)
    for page in (path / "index.html", path):
        with contextlib.suppress(OSError):
            return from_html(page.read_text(errors="replace"))
    with contextlib.suppress(OSError):
        return [Listed(name) for name in sorted(os.listdir(path))]
    return []
