"""Whether a task that stands still is beyond the reach of every other task."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from envfix.diagnose.ranks.model import Rank
from envfix.host import procfs
from envfix.job.snapshot import ProcessSnapshot


def is_deadlocked(ranks: Sequence[Rank], snapshots: Mapping[int, ProcessSnapshot]) -> bool:
    """Each rank, or the DataLoader's workers that it waits for, waits for a lock in every thread.

    A task that waits for another one sleeps between looks at a file, or reads, or has a socket.
    """
    living = [rank for rank in ranks if not rank.has_ended]
    waiting = [pid for rank in living for pid in [each.pid for each in rank.workers] or [rank.pid]]
    in_locks = all(pid in snapshots and _waits_for_locks(snapshots[pid]) for pid in waiting)
    return bool(waiting) and in_locks and not any(map(_may_have_a_socket, snapshots))


def _waits_for_locks(seen: ProcessSnapshot) -> bool:
    folder = Path(f"/proc/{seen.pid}/task")
    threads = {str(thread) for thread in (seen.pid, *seen.python_threads)}
    if not seen.is_hooked:  # then any thread may be Python's
        with contextlib.suppress(OSError):
            threads = {thread.name for thread in folder.iterdir()}
    return all("futex" in procfs.read(folder / thread / "wchan") for thread in threads)


def _may_have_a_socket(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        # psutil 6 renamed it.
        return bool((getattr(process, "net_connections", None) or process.connections)("inet"))
    except psutil.NoSuchProcess:
        return False
    except (psutil.Error, OSError):
        return True
