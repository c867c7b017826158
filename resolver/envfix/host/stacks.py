"""Reads the stacks of Python processes from outside, and what py-spy and faulthandler print."""

import os
import re
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Collection

_TIMEOUT = 1.5


def py_spy(pids: Collection[int]) -> dict[int, str]:
    """The stacks as py-spy prints them; nothing for a process that we may not trace."""
    search_path = f"{sysconfig.get_path('scripts')}:{os.environ.get('PATH', '')}"
    program = shutil.which("py-spy", path=search_path)
    if program is None:
        return {}
    running = {}
    for pid in pids:
        # Without --nonblocking it fails on a stopped process.
        command = [program, "dump", "--nonblocking", "--pid", str(pid)]
        running[pid] = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    deadline = time.monotonic() + _TIMEOUT
    stacks = {}
    for pid, process in running.items():
        try:
            output, _ = process.communicate(timeout=max(0.05, deadline - time.monotonic()))
            stacks[pid] = output.decode(errors="replace")
        except subprocess.TimeoutExpired:
            process.kill()
    return stacks


def innermost(stack: str, count: int = 4) -> list[str]:
    """The main thread's top frames. faulthandler prints that thread last, py-spy first."""
    threads = re.findall(r"^(?:Current t|T)hread .*(?:\n +\S.*)*", stack, re.MULTILINE)
    if not threads:
        return []
    main = next((thread for thread in threads if '"MainThread"' in thread), threads[-1])
    _heading, *frames = main.splitlines()
    return [frame.strip() for frame in frames[:count]]
