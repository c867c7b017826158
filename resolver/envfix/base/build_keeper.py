"""A process that outlives envfix, to end a build and its compilers if envfix is killed.

It runs as a script, so it imports nothing of envfix's.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

_MARK = "ENVFIX_BUILD"
_DISMISSED = b"dismissed"
_MOST_ROUNDS = 100


@contextlib.contextmanager
def build_keeper() -> Iterator[dict[str, str]]:
    """Yields a variable for the build's environment.

    Unless the block ends normally, every process that has inherited it is killed. A process group
    would not do, because ninja gives each compiler one of its own.
    """
    token = os.urandom(16).hex()
    keeper = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, token],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of Ctrl-C, and of a signal to our group
    )
    message = b""
    try:
        yield {_MARK: token}
        message = _DISMISSED
    finally:
        keeper.communicate(message)


def _kill_marked(token: str) -> bool:
    """Kills the processes that carry the mark, and returns whether there were any."""
    found = False
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as variables:
            if f"{_MARK}={token}".encode() in variables.read().split(b"\0"):
                os.kill(int(pid), signal.SIGKILL)
                found = True
    return found


if __name__ == "__main__" and sys.stdin.buffer.read() != _DISMISSED:
    for _ in range(_MOST_ROUNDS):  # a process may start another just before it dies
        if not _kill_marked(sys.argv[1]):
            break
        time.sleep(0.02)
