"""Finds the wheel that an extension's makers built for one torch, CUDA, Python and C++ ABI."""

import contextlib
import hashlib
import html
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urljoin, urlsplit

from envfix.base import cache_folders
from envfix.base.errors import Unavailable
from envfix.base.files import file_hash, write_atomically
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.extensions import Extension
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.model import PypiPackage
from envfix.packages.stack import normalised
from envfix.packages.versions import major_minor
from envfix.project import markers

MIRROR_VARIABLE = "ENVFIX_EXTENSION_WHEELS"

_LINK = re.compile(r"""href=["']([^"'#]+\.whl)""")
_WHEEL = re.compile(r"(?P<name>[^-]+)-(?P<version>[^-]+)-(?P<tags>[^-]+-[^-]+-[^-]+)\.whl")
_NO_COMPRESSION = {"Accept-Encoding": "identity"}


@dataclass(frozen=True)
class WheelQuery:
    version: str
    torch: TorchBuild
    python: str  # its series


class MakersWheels:
    def __init__(self, releases: PypiReleases, platform: str, *, offline: bool) -> None:
        self._releases, self._web, self._offline = releases, releases.web, offline
        self._machine = markers.machine_of(platform)
        self._answers: dict[str, bool] = {}

    def are_in_reach(self, extension: Extension) -> bool:
        base = _base_of(extension)
        if base is None or base.startswith("file:"):
            return base is not None and _path_of(base).is_dir()
        if base not in self._answers:
            self._answers[base] = not self._offline and self._web.ask("HEAD", base, {}) is not None
        return self._answers[base]

    def address(self, extension: Extension, wanted: WheelQuery) -> str | None:
        base, cuda = _base_of(extension), wanted.torch.toolkit
        if base is None or extension.wheels is None or cuda is None:
            return None
        fields = _fields(wanted.torch, cuda, self._machine)
        fields |= {"version": wanted.version, "python": "cp" + wanted.python.replace(".", "")}
        for template in extension.wheels.file:
            address = base + quote(template.format(**fields))
            if _note_of(address).exists() or self._exists(address):
                return address
        for page in self._pages(extension, wanted.torch):
            for link in _LINK.findall(self._text(page)):
                address = urljoin(page, html.unescape(link))
                if self._is_wanted(extension, address, wanted):
                    return address
        return None

    def page(self, extension: Extension, torch: TorchBuild) -> str | None:
        """The page of links that has wheels of this extension for this torch."""
        pages = self._pages(extension, torch)
        return next((page for page in pages if self._releases.on_page(page, extension.name)), None)

    def _pages(self, extension: Extension, torch: TorchBuild) -> list[str]:
        base = _base_of(extension)
        if base is None or extension.wheels is None or not extension.wheels.page:
            return []
        template = extension.wheels.page
        if not torch.toolkit:
            template = template.replace("cu{cuda}", "cpu")
        fields = _fields(torch, torch.toolkit or "", self._machine)
        # A patch release of torch has the wheels of its .0 unless it has a page of its own.
        numbers = (fields["torch"], f"{fields['torch_series']}.0")
        names = (template.format(**fields | {"torch": number}) for number in numbers)
        return [base + quote(name) for name in dict.fromkeys(names)]

    def locked(self, extension: Extension, address: str) -> PypiPackage | None:
        """Makers publish no hashes, so the file is read once to find its own."""
        named = _WHEEL.fullmatch(_file_name(address))
        found = self._hash_and_size(address)
        if not named or not found:
            return None
        return PypiPackage(extension.name, named["version"], address, found[0], size=found[1])

    def _is_wanted(self, extension: Extension, address: str, wanted: WheelQuery) -> bool:
        named = _WHEEL.fullmatch(_file_name(address))
        return bool(
            named
            and normalised(named["name"]) == extension.name
            and named["version"].partition("+")[0] == wanted.version
            and self._releases.suits(named["tags"], wanted.python)
        )

    def _exists(self, address: str) -> bool:
        if address.startswith("file:"):
            return _path_of(address).is_file()
        if address not in self._answers:
            self._answers[address] = not self._offline and bool(self._web.ask("HEAD", address, {}))
        return self._answers[address]

    def _text(self, address: str) -> str:
        if address.startswith("file:"):
            with contextlib.suppress(OSError):
                return _path_of(address).read_text(errors="replace")
            return ""
        answer = None if self._offline else self._web.ask("GET", address, {})
        return answer.text if answer else ""

    def _hash_and_size(self, address: str) -> tuple[str, int] | None:
        if address.startswith("file:"):
            return file_hash(_path_of(address), "sha256"), _path_of(address).stat().st_size
        with contextlib.suppress(OSError, ValueError):
            digest, size = _note_of(address).read_text().split()
            return digest, int(size)
        answer = self._web.ask("GET", address, _NO_COMPRESSION, stream=True)
        if not answer:
            return None
        content, length = hashlib.sha256(), 0
        with contextlib.suppress(OSError), answer:
            for block in answer.iter_content(1 << 20):
                if not length and not block.startswith(b"PK"):  # such as a login form
                    return None
                content.update(block)
                length += len(block)
            with contextlib.suppress(Unavailable):
                write_atomically(_note_of(address), f"{content.hexdigest()} {length}")
            return content.hexdigest(), length
        return None


def _base_of(extension: Extension) -> str | None:
    """A site's mirror has a folder for each extension, laid out as its makers' is."""
    if extension.wheels is None:
        return None
    mirror = os.environ.get(MIRROR_VARIABLE)
    if mirror and mirror.startswith("/"):
        mirror = Path(mirror).as_uri()
    base = f"{mirror.rstrip('/')}/{extension.name}" if mirror else extension.wheels.base
    return base.rstrip("/") + "/"


def _fields(torch: TorchBuild, cuda: str, machine: str) -> dict[str, str]:
    series = major_minor(torch.version)
    has_new_abi = series >= (2, 7) or (series == (2, 6) and cuda == "12.6")
    return {
        "torch": torch.version,
        "torch_series": f"{series[0]}.{series[1]}",
        "cuda": cuda.replace(".", ""),
        "cuda_major": cuda.partition(".")[0],
        "abi": "TRUE" if has_new_abi else "FALSE",
        "machine": machine,
    }


def _file_name(address: str) -> str:
    return unquote(urlsplit(address).path.rpartition("/")[2])


def _path_of(address: str) -> Path:
    return Path(unquote(urlsplit(address).path))


def _note_of(address: str) -> Path:
    return cache_folders.private("makers-wheels") / hashlib.sha256(address.encode()).hexdigest()
