"""Makes the programs of a venv that was moved or copied name its present place."""

import os
import re
import shlex
import shutil
from pathlib import Path

from envfix.environment.former_place import INTERPRETER, place_named_by

_LARGEST_SCRIPT = 1 << 20


def stage_programs(prefix: Path, former: Path, staging: Path) -> list[str]:
    """Writes the new ones below `staging`, and returns their names."""
    names = []
    for path in sorted((prefix / "bin").iterdir()):
        if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST_SCRIPT:
            continue
        before = path.read_bytes()
        if path.name.startswith("activate"):
            after = _activating(before, former, prefix)
        elif place_named_by(before) == former:
            after = INTERPRETER.sub(lambda found: _first_lines(prefix, found), before)
        else:
            continue
        names.append(f"bin/{path.name}")
        (staging / "bin").mkdir(exist_ok=True)
        (staging / names[-1]).write_bytes(after)
        shutil.copymode(path, staging / names[-1])
    return names


def _activating(script: bytes, former: Path, prefix: Path) -> bytes:
    quoted = os.fsencode(shlex.quote(str(prefix)))
    whole_word = rb"""(["']?)%b\1(?![\w/.-])""" % re.escape(os.fsencode(former))
    return re.sub(whole_word, lambda _: quoted, script)


def _first_lines(prefix: Path, found: re.Match[bytes]) -> bytes:
    """The form that pip writes for any path. It is a shell command, and to Python a string."""
    python = os.fsencode(shlex.quote(f"{prefix}/bin/python")) + (found["options"] or b"")
    return b"#!/bin/sh\n'''exec' %b \"$0\" \"$@\"\n' '''\n" % python
