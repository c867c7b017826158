"""Whether an environment was moved or copied. Its programs then still name the old place."""

import os
import re
from pathlib import Path

# The second form is for a path that is too long for a first line, or has a space.
INTERPRETER = re.compile(
    rb"""\A#!(?:(?P<plain>/.*)/bin/python[0-9.]*(?P<options>(?: -\w+)*)"""
    rb"""|/bin/sh\n'''exec' ["']?(?P<quoted>/.*?)/bin/python[0-9.]*["']? "\$0" "\$@\""""
    rb"""(?:\n'| #) ?''')\n"""
)
_ACTIVATED = re.compile(rb"""^\s*(?:export )?VIRTUAL_ENV=["']?(/.*?)["']?$""", re.MULTILINE)
_PROGRAMS = ("torchrun", "f2py", "pip")
_ENOUGH = 4096  # bytes


def former_place(prefix: Path) -> Path | None:
    named = [place_named_by(_start_of(prefix / "bin" / name)) for name in _PROGRAMS]
    if (prefix / "pyvenv.cfg").is_file():
        activated = _ACTIVATED.search(_start_of(prefix / "bin/activate"))
        named.append(Path(os.fsdecode(activated[1])) if activated else None)
    return next((place for place in named if place and not is_same_folder(place, prefix)), None)


def place_named_by(program: bytes) -> Path | None:
    found = INTERPRETER.match(program)
    return Path(os.fsdecode(found["plain"] or found["quoted"])) if found else None


def is_same_folder(first: Path, second: Path) -> bool:
    return os.path.isdir(first) and first.samefile(second)


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_ENOUGH)
    except OSError:
        return b""
