"""A process that outlives envfix, to end the ranks if envfix is killed outright."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from envfix.burnin.processes import sweep

_DISMISSED = b"dismissed"
_KEEP_LOGS = "--keep-logs"


@contextlib.contextmanager
def keeper(folder: Path, *, keep_logs: bool = False) -> Iterator[None]:
    command = [sys.executable, "-m", "envfix.burnin.keeper", str(folder)]
    if keep_logs:
        command.append(_KEEP_LOGS)
    # Its own session keeps Ctrl-C and group kills away from it; "/" keeps the user's modules out of
    # its path.
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        cwd="/",
    )
    order = b""
    try:
        yield
        order = _DISMISSED
    finally:
        process.communicate(order)


if __name__ == "__main__" and sys.stdin.buffer.read() != _DISMISSED:
    sweep(Path(sys.argv[1]))
    if _KEEP_LOGS not in sys.argv[2:]:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
