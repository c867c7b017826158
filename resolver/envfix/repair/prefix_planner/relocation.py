"""Makes the programs of a venv that was moved or copied name its present place."""

import os
import re
import shlex
from pathlib import Path

from envfix.environment.former_place import INTERPRETER, place_named_by

_LARGEST_SCRIPT = 1 << 20
_LONGEST_FIRST_LINE = 127  # bytes that older kernels read
# Two ways to begin a script with a command for the shell that Python skips. pip's is a string to
# Python, so it pushes the script's docstring aside, and then no `from __future__` may follow that.
# A form feed is a blank to Python and a letter to the shell, so only Python sees a comment there.
_AS_STRING = b"#!/bin/sh\n'''exec'"
_AS_COMMENT = b"#!/bin/sh\n\f# 2>/dev/null; exec"


def programs_for(prefix: Path, former: Path) -> dict[str, bytes]:
    """The new contents of those that name `former`, by their paths in the prefix."""
    programs = {}
    for path in sorted((prefix / "bin").iterdir()):
        if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST_SCRIPT:
            continue
        script = path.read_bytes()
        if script.startswith(_AS_COMMENT):  # from an earlier repair
            script = _AS_STRING + script.removeprefix(_AS_COMMENT)
        if path.name.startswith("activate"):
            programs[f"bin/{path.name}"] = _activating(script, former, prefix)
        elif (header := INTERPRETER.match(script)) and place_named_by(script) == former:
            body = script[header.end() :]
            programs[f"bin/{path.name}"] = _header(prefix, header["options"] or b"", body) + body
    return programs


def _activating(script: bytes, former: Path, prefix: Path) -> bytes:
    quoted = os.fsencode(shlex.quote(str(prefix)))
    whole_word = rb"""(["']?)%b\1(?![\w/.-])""" % re.escape(os.fsencode(former))
    return re.sub(whole_word, lambda _: quoted, script)


def _header(prefix: Path, options: bytes, body: bytes) -> bytes:
    python = f"{prefix}/bin/python"
    line = b"#!" + os.fsencode(python) + options
    if len(line) <= _LONGEST_FIRST_LINE and not re.search(r"\s", python):
        return line + b"\n"
    command = b' %b%b "$0" "$@"' % (os.fsencode(shlex.quote(python)), options)
    if b"from __future__" in body:
        return _AS_COMMENT + command + b" #'''\n"
    return _AS_STRING + command + b"\n' '''\n"
