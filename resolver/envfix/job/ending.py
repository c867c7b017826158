"""Ends a stuck job."""

import contextlib
import signal
import time
from collections.abc import Collection

import psutil

from envfix.host import sensors

_SECONDS_TO_END = 10  # seconds, as for a handler that saves a checkpoint


def _end_processes(pids: Collection[int]) -> None:
    """Ends a stuck job with SIGTERM, and then SIGKILL for those that are left."""
    processes = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            processes.append(psutil.Process(pid))  # which notices if the pid is used again
    _signal_all(processes, signal.SIGTERM)
    _signal_all(processes, signal.SIGCONT)
    deadline = time.monotonic() + _SECONDS_TO_END
    while time.monotonic() < deadline and any(sensors.Process.read(each.pid) for each in processes):
        time.sleep(0.05)
    _signal_all(processes, signal.SIGKILL)


def _signal_all(processes: Collection[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
