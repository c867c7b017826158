"""conda's @EXPLICIT format, with our header in its comments."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envfix.base.text import redact
from envfix.lock.model import Lock, LockedPackage, PypiPackage

MARKER = re.compile(r"^[ \t]*@EXPLICIT[ \t\r]*$", re.MULTILINE | re.IGNORECASE)

_HEADER = re.compile(r"#\s*([a-z][a-z0-9_.+-]*):\s*(.*)", re.IGNORECASE)
_LONGEST_LINE = 8192  # servers refuse longer addresses


def render(lock: Lock) -> str:
    lines = [
        "# Written by envfix. Install it with: envfix install FILE -p PREFIX",
        f"# platform: {lock.platform}",
        *(f"# {key}: {value}" for key, value in lock.header.items()),
        "@EXPLICIT",
        *(f"{redact(package.url)}#{package.digest}" for package in lock.packages),
        *map(_pypi_line, lock.pypi),
    ]
    return "\n".join(lines) + "\n"


def _pypi_line(package: PypiPackage) -> str:
    line = f"# pip {package.name} @ {redact(package.url)}"
    return f"{line}#sha256={package.sha256}" if package.sha256 else line


def parse(text: str, default_platform: str) -> Lock:
    """As in conda, only what follows the marker names packages."""
    header: dict[str, str] = {}
    packages: list[LockedPackage | PypiPackage] = []
    in_body = False
    for number, line in enumerate((line.strip() for line in text.split("\n")), 1):
        if MARKER.match(line):
            in_body = True
        elif not in_body:
            if entry := _HEADER.fullmatch(line):
                header[entry[1].lower()] = entry[2]
        elif line.startswith("# pip ") or line[:1] not in ("", "#"):
            try:
                if len(line) > _LONGEST_LINE:
                    raise ValueError("too long for the address of a package")
                packages.append(_pypi_package(line) if line.startswith("#") else _package(line))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    conda = tuple(package for package in packages if isinstance(package, LockedPackage))
    pypi = tuple(package for package in packages if isinstance(package, PypiPackage))
    subdirs = [
        package.subdir for package in conda if re.fullmatch(r"(linux|osx|win)-\w+", package.subdir)
    ]
    stated = header.pop("platform", default_platform).lower()
    return Lock(
        subdirs[0] if subdirs else stated,
        conda,
        header if "envfix-lock" in header else {},
        pypi=pypi,
    )


def _pypi_package(line: str) -> PypiPackage:
    name, _, address = line.removeprefix("# pip ").partition(" @ ")
    url, _, digest = address.partition("#sha256=")
    file_name = unquote(urlsplit(url).path).rpartition("/")[2][-255:]  # none has a longer name
    number = re.search(r"-([0-9][\w.+!]*?)(-[^/]*\.whl|\.tar\.\w+|\.zip)$", file_name)
    return PypiPackage(name, number[1] if number else "0", url, digest or None)


def _package(line: str) -> LockedPackage:
    address, _, fragment = line.partition("#")
    address = os.path.expanduser(os.path.expandvars(address))
    if unset := re.match(r"\$\{?(\w+)", address):
        raise ValueError(f"the variable {unset[1]} is not set")
    url = Path(address).as_uri() if address.startswith("/") else address
    digest = fragment.lower().removeprefix("sha256:")
    return (
        LockedPackage(url, None, digest)
        if len(fragment) == 32
        else LockedPackage(url, digest or None, None)
    )
