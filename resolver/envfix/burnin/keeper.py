"""A process that outlives envfix, to end the ranks if envfix is killed outright."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from envfix.burnin.processes import sweep

_DISMISSED = b"dismissed"


@contextlib.contextmanager
def keeper(folder: Path) -> Iterator[None]:
    # Its own session keeps Ctrl-C and group kills away from it; "/" keeps the user's modules out of
    # its path.
    process = subprocess.Popen(
        [sys.executable, "-m", "envfix.burnin.keeper", str(folder)],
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
    shutil.rmtree(sys.argv[1], ignore_errors=True)
