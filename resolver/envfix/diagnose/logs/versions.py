"""What a log gives away about the versions that wrote it."""

import re

from envfix.knowledge.conditions import Situation
from envfix.packages.stack import Package, Stack

_PATTERNS = {
    "python": (r"\bPython(?: version:)? (3\.[0-9]{1,2}\.[0-9]{1,2})\b", r"/python(3\.[0-9]{1,2})/"),
    "torch": (r"\b(?:PyTorch version:? |torch(?:==|-))([12]\.[0-9]{1,2}\.[0-9]{1,2})",),
    "nccl": (r"\bNCCL version (2\.[0-9]{1,2}\.[0-9]{1,2})",),
}
_MOST_PATCHES = 30


def _situations_in(log: str) -> list[Situation]:
    """Each that the log leaves possible.

    A path names Python's minor version only, so there is one for every patch.
    """
    packages = {}
    for name, patterns in _PATTERNS.items():
        found = _first_matches(patterns, log)
        if len(found) == 1:  # a launcher and its job may run on different ones
            packages[name] = found.pop()
    python = packages.pop("python", None)
    others = tuple(Package(name, number) for name, number in packages.items())
    if python is None:
        return [Situation(stack=Stack(others))]
    if python.count(".") == 2:
        patches = [python]
    else:
        patches = [f"{python}.{patch}" for patch in range(_MOST_PATCHES)]
    return [Situation(stack=Stack((Package("python", patch), *others))) for patch in patches]


def _first_matches(patterns: tuple[str, ...], log: str) -> set[str]:
    """What the first pattern that matches at all finds."""
    for pattern in patterns:
        if found := set(re.findall(pattern, log)):
            return found
    return set()
