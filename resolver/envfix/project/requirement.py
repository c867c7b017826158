"""One requirement as pip takes it: a path, an address, or PEP 508."""

import hashlib
import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from envfix.base.errors import BadInput
from envfix.base.text import redact
from envfix.packages.names import PYPI_MARK, name_in
from envfix.packages.stack import normalised
from envfix.project.model import Local, NamedIndex, Pin, Project

_ADDRESS = re.compile(r"(git\+)?[a-z]+://")
_EXTRAS = re.compile(r"\[[\w, -]*\]$")
_HASH_FRAGMENT = re.compile(r"(?<=[#&])(md5|sha1|sha224|sha256|sha384|sha512)=([^&\s]*)&?")
# As in `>=3.6.*` and `>=1.10+cu102`, which pip took until 2024.
_NEEDLESS_BUILD = re.compile(r"((?:[<>]=?|~=) *[0-9.]*[0-9])\+[\w.]+")
_NEEDLESS_STAR = re.compile(r"([<>]=? *[0-9.]*[0-9])\.\*")
_LONGEST = 4096  # characters; also Linux's limit for a path


def parse(
    text: str, folder: Path, where: str, project: Project, *, editable: bool = False
) -> Pin | Local:
    """A path is relative to `folder`."""
    check_length(text, where)
    if re.match(r"(git\+)?git@[\w.-]+:", text):
        text = git_address(text)
    place, marker = _split_marker(text)
    local = _without_file_scheme(place)
    if _is_path(local, editable=editable):
        found = _local(local, folder, project, is_address=local != place)
        return replace(found, editable=editable, marker=marker, where=where)
    if _ADDRESS.match(text):
        address = _named_by_egg(place)
        if marker:
            address += f" ; {marker}"
        return Pin(address, where)
    text = _NEEDLESS_BUILD.sub(r"\1", _NEEDLESS_STAR.sub(r"\1", text))
    return Pin(str(pep508(text, where)), where)


def add(entry: Pin | Local, project: Project) -> None:
    if isinstance(entry, Local):
        project.local.append(entry)
    else:
        project.pypi.append(entry)


def pep508(text: str, where: str) -> Requirement:
    check_length(text, where)
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        hint = None
        if re.search(r"\w=\w", text):
            hint = "pip writes == where conda writes ="
        raise BadInput(f"{where}: {redact(text)[:80]!r} is not a requirement", hint=hint) from None


def name_of(text: str) -> str:
    """The normalised name that a requirement starts with."""
    return normalised(name_in(PYPI_MARK + text))


def git_address(repository: str) -> str:
    """As pip wants it. `git@HOST:PATH` is ssh's shorthand."""
    repository = repository.removeprefix("git+")
    return "git+" + re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", repository)


def index_at(url: str) -> NamedIndex:
    """An index that its file gives no name, for the packages that are tied to it."""
    name = "index-" + hashlib.sha256(redact(url).encode()).hexdigest()[:8]
    return NamedIndex(url, name, explicit=True)


def with_marker(text: str, marker: str) -> str:
    return f"{text} ; {marker}" if marker else text


def python_pin(versions: str, where: str) -> Pin:
    """A `requires-python`, as a conda package."""
    versions = _NEEDLESS_STAR.sub(r"\1", "".join(versions.split()))
    return Pin(f"python {versions}", where)


def check_length(text: str, where: str) -> None:
    if len(text) > _LONGEST:
        raise BadInput(f"{where}: this entry is longer than {_LONGEST} characters, the limit")


def absolute(place: str, folder: Path, project: Project) -> Path:
    path = os.path.abspath(folder / place)
    project.spellings.setdefault(path, os.path.normpath(place))
    return Path(path)


def split_hash(address: str) -> tuple[str, tuple[str, ...]]:
    """`ADDRESS#sha256=0a` gives the address, and `sha256:0a`. The fragment's other parts stay."""
    base, mark, fragment = address.partition("#")
    found = _HASH_FRAGMENT.findall(mark + fragment)
    rest = _HASH_FRAGMENT.sub("", mark + fragment).rstrip("#&")
    return base + rest, tuple(f"{kind}:{digits.lower()}" for kind, digits in found)


def _split_marker(text: str) -> tuple[str, str]:
    """An address may hold a semicolon, so there pip wants a space beside it."""
    separator = "; | ;" if "://" in text else ";"
    parts = re.split(separator, text, maxsplit=1)
    if len(parts) == 1:
        return text, ""
    return parts[0].strip(), parts[1].strip()


def _local(text: str, folder: Path, project: Project, *, is_address: bool) -> Local:
    extras = ""
    if found := _EXTRAS.search(text):
        text, extras = text[: found.start()], found[0]
    hashes: tuple[str, ...] = ()
    if is_address:
        text, hashes = split_hash(text)
        text, _, fragment = text.partition("#")
        if subdirectory := re.search("subdirectory=([^&]*)", fragment):
            text += f"/{subdirectory[1]}"
        text = unquote(text)
    return Local(absolute(text, folder, project), editable=False, extras=extras, hashes=hashes)


def _without_file_scheme(text: str) -> str:
    """`file:./tool` gives `./tool`, and `tool[fast] @ file:./tool` gives `./tool[fast]`."""
    extras = ""
    if named := re.fullmatch(r"[\w.-]+(\[[^\]]*\])? *@ *(file:.*)", text):
        extras = named[1] or ""
        text = named[2]
    return re.sub(r"^file:(//)?", "", text) + extras


def _is_path(text: str, *, editable: bool) -> bool:
    if "://" in text:
        return False
    if text.startswith((".", "/")) or re.fullmatch(r"[\w.-]+/[^@;]*|\S+\.whl(\[[\w, -]*\])?", text):
        return True
    return editable and "@" not in text


def _named_by_egg(address: str) -> str:
    """`ADDRESS#egg=tool` gives `tool @ ADDRESS`. The fragment's other parts stay."""
    egg = re.search(r"[#&]egg=([\w.-]+(?:\[[\w,-]*\])?)", address)
    if not egg:
        return address
    address = re.sub(r"#egg=[^&]*&", "#", address)
    address = re.sub(r"[#&]egg=[^&]*", "", address)
    return f"{egg[1]} @ {address}"
