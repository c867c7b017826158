"""The stacks of stuck processes."""

import contextlib
import os
import time
from collections.abc import Collection
from pathlib import Path

from envfix.burnin.workload.beacon import STACK_SIGNAL
from envfix.host import procfs
from envfix.host.stacks import py_spy


def dump(folder: Path, pids: Collection[int], suspects: Collection[int]) -> dict[int, str]:
    """The stack of each process, by pid.

    faulthandler answers for every process that can still take a signal; py-spy reads the suspects
    that cannot.
    """
    listening = [pid for pid in pids if (folder / f"{pid}.status").exists()]
    for pid in listening:
        with contextlib.suppress(OSError):
            os.kill(pid, STACK_SIGNAL)
    time.sleep(0.25)
    stacks = {pid: procfs.read(folder / f"{pid}.stack") for pid in pids}
    unanswered = [pid for pid in suspects if not stacks.get(pid)]
    for pid, text in py_spy(unanswered).items():
        stacks[pid] = text
        (folder / f"{pid}.stack").write_text(text)
    return stacks
