"""conda-meta/history, from which conda and mamba learn which packages were asked for.

When they remove a package, they also remove all others that this file does not ask for.
"""

import re
import time
from pathlib import Path

from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.environment.search_path import text_of
from envfix.lock.model import Lock
from envfix.packages.changes import Changes
from envfix.packages.stack import PYPI

HISTORY = Path("conda-meta/history")  # conda also takes a folder for an environment by this file

_COMMAND = "# cmd: envfix"
_SPECS = re.compile(r"# *(\w+) specs: *(.*)")
_NAME_IN_SPECS = re.compile(r"""[\[ ,]u?['"](?:[^'"]*::)?([\w.+-]+?)(?=['"=<>!~\[ ])""")


def is_due(prefix: Path, lock: Lock) -> bool:
    """Whether it fails to ask for a package of the lock."""
    return not _names_in(lock) <= _replay(text_of(prefix / HISTORY))[1]


def with_entry(now: Environment, changes: Changes, lock: Lock | None) -> bytes:
    """The file's content, with an entry for the change that has led to `now`.

    Every package of the environment's lock is asked for, as when conda itself installs a lock: one
    from PyPI may need it. A pin of the user's stays, unless its package has moved.
    """
    path = now.prefix / HISTORY
    content = path.read_bytes() if path.is_file() else b""
    known, requested = _replay(content.decode(errors="replace"))
    present = {Path(each.record).stem: each for each in now.conda}
    names = {each.name for each in now.conda}
    lines = [f"-{known[stem]}" for stem in sorted(known.keys() - present.keys())]
    lines += (f"+{_source_of(present[stem])}{stem}" for stem in sorted(present.keys() - known))

    added = {each.name for each in changes.added if each.origin != PYPI}
    moved = {move.new.name for move in changes.moved if move.new.origin != PYPI}
    if wanted := names & (added | moved | (_names_in(lock) - requested)):
        lines.append(f"# update specs: {sorted(wanted)}")
    if unwanted := requested - names:
        lines.append(f"# remove specs: {sorted(unwanted)}")
    if not lines:
        return content
    if content and not content.endswith(b"\n"):
        content += b"\n"
    header = [time.strftime("==> %Y-%m-%d %H:%M:%S <=="), _COMMAND]
    return content + "\n".join([*header, *lines, ""]).encode()


def installed_by_others(environment: Environment) -> set[str]:
    """The names of the packages that conda or mamba has installed."""
    stems: set[str] = set()
    for entry in text_of(environment.prefix / HISTORY).split("==> "):
        if _COMMAND not in entry:
            stems.update(_replay(entry)[0])
    return {each.name for each in environment.conda if Path(each.record).stem in stems}


def _names_in(lock: Lock | None) -> set[str]:
    return {each.package.name for each in lock.packages} if lock else set()


def _source_of(package: InstalledPackage) -> str:
    """As conda writes it. It would take another spelling for a change of the package."""
    subdir = re.search(rb'"subdir": *"([\w-]+)"', package.conda_json)
    channel = package.package.origin
    return f"{channel}/{subdir[1].decode()}::" if channel and subdir else ""


def _replay(text: str) -> tuple[dict[str, str], set[str]]:
    """The packages that it leaves installed, by name-version-build, and the names asked for."""
    installed: dict[str, str] = {}
    requested: set[str] = set()
    for line in text.splitlines():
        stem = line[1:].rpartition("::")[2]
        if line.startswith("+"):
            installed[stem] = line[1:]
        elif line.startswith("-"):
            installed.pop(stem, None)
        elif found := _SPECS.match(line):
            names = set(_NAME_IN_SPECS.findall(found[2]))
            if found[1] in ("remove", "uninstall"):
                requested -= names
            else:
                requested |= names
    return installed, requested
