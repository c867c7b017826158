"""The kernel's text files, below a root that tests replace with a recorded tree."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")


def read(path: Path) -> str:
    """The file's text, or nothing where this kernel, container or user lacks it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def counters(path: Path) -> dict[str, int]:
    """The `name value` lines of a file such as meminfo or memory.events, with kB as bytes."""
    found = {}
    for name, value, unit in re.findall(r"^(\w+):?[ \t]+([0-9]+)( kB)?$", read(path), re.MULTILINE):
        found[name] = int(value)
        if unit:
            found[name] *= 1024
    return found


@dataclass(frozen=True)
class Mount:
    point: Path
    source_root: Path  # the part of the file system that is mounted
    filesystem: str
    options: tuple[str, ...]


def mounts(root: Path = ROOT) -> list[Mount]:
    """In the kernel's order: a later mount hides an earlier one at the same point."""
    found = []
    for line in read(root / "proc/self/mountinfo").splitlines():
        before, _, after = line.partition(" - ")
        mount_fields = before.split(" ")
        filesystem_fields = after.split(" ")
        mount = Mount(
            point=_unescape(mount_fields[4]),
            source_root=_unescape(mount_fields[3]),
            filesystem=filesystem_fields[0],
            options=tuple(filesystem_fields[-1].split(",")),
        )
        found.append(mount)
    return found


def _unescape(path: str) -> Path:
    """The kernel writes a space or a tab in a path as a backslash and three octal digits."""
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path))
