"""The order of a lock's packages."""

import re
from collections.abc import Sequence

from envfix.lock.model import LockedPackage


def in_stable_order(packages: Sequence[LockedPackage]) -> tuple[LockedPackage, ...]:
    """By the length of their longest chain of dependencies, and then by name.

    conda and micromamba link an explicit lock from the top, so dependencies must come first. A
    package's place depends only on what it needs, so a new one moves no other line.
    """
    names = {locked.package.name for locked in packages}
    direct = {
        locked.package.name: names & {re.split(r"[^\w.+-]", spec)[0] for spec in locked.depends}
        for locked in packages
    }
    needed = {name: _reachable(name, direct) for name in names}
    depth: dict[str, int] = {}
    for name in sorted(names, key=lambda each: len(needed[each])):
        # The members of a cycle, such as python and pip, have the same depth.
        below = [depth[other] for other in needed[name] if name not in needed[other]]
        depth[name] = 1 + max(below, default=0)

    def place(locked: LockedPackage) -> tuple[int, bool, str]:
        return depth[locked.package.name], locked.needs_python, locked.package.name

    return tuple(sorted(packages, key=place))


def _reachable(start: str, direct: dict[str, set[str]]) -> set[str]:
    found, waiting = {start}, [start]
    while waiting:
        new = direct[waiting.pop()] - found
        found |= new
        waiting += new
    return found
