"""Fetches a newer database. Nothing in it is unpacked to disk, or run."""

import io
import json
import lzma
import tarfile
import time
import zlib
from dataclasses import dataclass
from pathlib import PurePosixPath

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from envfix.base.errors import BadInput, Unavailable
from envfix.base.files import write_atomically
from envfix.base.text import redact, size
from envfix.knowledge import database
from envfix.network import sites

MAX_BYTES = 8 << 20  # packed, and again unpacked
_TIMEOUT = 15
_DEADLINE = 120


@dataclass(frozen=True)
class Update:
    edition: str
    installed: bool


def update(url: str) -> Update:
    if not url.lower().startswith(("http://", "https://")):
        raise BadInput(f"{url} is not an http or https address")
    current = database.newest_edition()
    stored = database.stored_update()
    answer = _download(url, stored.get("etag") if stored.get("url") == redact(url) else None)
    if answer is None:
        return Update(current.about.edition, installed=False)
    files = _unpack(answer[0], url)
    offered = database.load(files, url)
    if offered.about.edition <= current.about.edition:
        return Update(current.about.edition, installed=False)
    if missing := sorted(
        database.bundled().advisories.keys() - offered.advisories.keys()
    ):  # ids are permanent
        raise BadInput(
            f"{url} lacks the advisory {missing[0]}", hint="the database in use is unchanged"
        )
    database.update_path().parent.mkdir(parents=True, exist_ok=True)
    write_atomically(
        database.update_path(), json.dumps({"url": redact(url), "etag": answer[1], "files": files})
    )
    return Update(offered.about.edition, installed=True)


def _download(url: str, etag: str | None) -> tuple[bytes, str | None] | None:
    """None if the server says that nothing has changed."""
    retries = Retry(
        2,
        backoff_factor=0.3,
        status_forcelist=(429, 500, 502, 503, 504),
        respect_retry_after_header=False,
    )
    deadline = time.monotonic() + _DEADLINE
    content = bytearray()
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=retries))
            headers = {"If-None-Match": etag} if etag else {}
            options = sites.request_options(url)
            with session.get(
                url, headers=headers, timeout=_TIMEOUT, stream=True, **options
            ) as response:
                if response.status_code == requests.codes.not_modified:
                    return None
                response.raise_for_status()
                for chunk in response.iter_content(1 << 12):
                    content += chunk
                    if len(content) > MAX_BYTES:
                        raise _too_large(url)
                    if time.monotonic() > deadline:
                        raise requests.Timeout
                return bytes(content), response.headers.get("ETag")
    except requests.RequestException as error:
        # The exception's own text repeats the address in pieces, where a token would escape
        # redaction.
        reason = (
            type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        )
        raise Unavailable(
            f"cannot download {url}", details=[reason], hint="the database in use is unchanged"
        ) from None


def _unpack(archive: bytes, url: str) -> dict[str, str]:
    """The TOML files below the folder that holds database.toml."""
    files = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:*") as tar:
            for member in tar:
                if member.offset_data + member.size > MAX_BYTES:
                    raise _too_large(url)
                if (
                    member.isfile()
                    and member.name.endswith(".toml")
                    and not PurePosixPath(member.name).name.startswith("._")  # macOS adds those
                    and (file := tar.extractfile(member))
                ):
                    files[PurePosixPath(member.name)] = file.read().decode("utf-8-sig")
            # tarfile takes an archive that is cut between two members for a whole one.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError
    except (tarfile.TarError, zlib.error, lzma.LZMAError, OSError, EOFError, UnicodeDecodeError):
        raise BadInput(
            f"{url} is not a whole tar archive of a database", hint="the one in use is unchanged"
        ) from None
    root = next((path.parent for path in files if path.name == database.ABOUT), PurePosixPath())
    return {
        str(path.relative_to(root)): text
        for path, text in files.items()
        if path.is_relative_to(root)
    }


def _too_large(url: str) -> BadInput:
    return BadInput(f"{url} is larger than {size(MAX_BYTES)}, the limit for a database")
