"""Stacks as py-spy reads them, from outside a process."""

import re
from collections.abc import Collection

from envfix.diagnose.ranks.model import Frame
from envfix.host.stacks import innermost, py_spy

_FRAME = re.compile(r"(?P<name>\S+) \((?P<file>.*):(?P<line>[0-9]+)\)")
_DEEPEST = 300


def traced_stacks(pids: Collection[int]) -> dict[int, list[Frame]]:
    """The main thread's stack of those processes that py-spy may read, the innermost first."""
    stacks = {}
    for pid, text in py_spy(pids).items():
        found = filter(None, map(_FRAME.fullmatch, innermost(text, _DEEPEST)))
        if stack := [Frame(each["file"], int(each["line"]), each["name"]) for each in found]:
            stacks[pid] = stack
    return stacks
