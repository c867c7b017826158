"""The processes on this machine that run from an environment."""

import contextlib
import os
from pathlib import Path

from envfix.host import procfs


def running_from(prefix: Path) -> list[str]:
    """Each as its id and the start of its command. Other users' show only by their command."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        words = procfs.read(folder / "cmdline").split("\0")
        programs = words[:2]  # a script comes after its interpreter
        with contextlib.suppress(OSError):
            programs.append(os.readlink(folder / "exe"))
        is_inside = any(program.startswith(f"{prefix}/bin/") for program in programs)
        if is_inside and int(folder.name) != os.getpid():
            # Later arguments may hold secrets.
            names = [os.path.basename(word) for word in words[:2] if not word.startswith("-")]
            found.append(f"{folder.name} ({' '.join(names).strip()[:60]})")
    return found
