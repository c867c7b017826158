"""Follows the progress of ranks and workers, and tells who stopped from who is only waiting."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.host import procfs
from envfix.host.sensors import Process

# For this many seconds after a page came from disk, a process counts as still loading.
_PAGING = 2.0
_SLOW = 3  # times the stall time-out. NCCL has taken a minute to start on eight large GPUs.
_STATES = {
    "T": "is stopped by a signal",
    "t": "is held by a debugger",
    "D": "is blocked in the kernel",
}


@dataclass(frozen=True)
class ProcessStatus:
    """The last word of a process, and what the kernel says of it now."""

    process: Process
    rank: int
    worker: int | None = None
    doing: str = "starting Python"
    waits_for: str | None = None
    loading: bool = True
    slow: bool = False
    beats: int = 0
    collectives: int = 0
    is_rank: bool = True

    @property
    def name(self) -> str:
        rank_and_pid = f"rank {self.rank} (pid {self.process.pid})"
        if self.is_rank:
            return rank_and_pid
        if self.worker is None:
            return f"a starting worker of {rank_and_pid}"
        return f"worker {self.worker} of {rank_and_pid}"

    def __str__(self) -> str:
        state = _STATES.get(self.process.state, "made no progress")
        return f"{self.name} {state}; last seen: {self.doing}"


class Watchdog:
    """Reads the status files in `folder`. `pids` are the ranks', and each leads a session."""

    def __init__(self, folder: Path, pids: Sequence[int], import_timeout: float) -> None:
        self._folder = folder
        self._pids = pids
        self._import_timeout = import_timeout
        self.statuses: dict[int, ProcessStatus] = {}
        self._ended: set[str] = set()
        self._progressed: dict[int, float] = {}
        self._paged: dict[int, float] = {}

    def restart(self, now: float) -> None:
        """Counts every rank's silence from `now`."""
        self._progressed = dict.fromkeys(range(len(self._pids)), now)

    def look(self, now: float) -> None:
        """Brings `statuses` up to date, and notes which ranks have made progress."""
        names = {path.stem for path in self._folder.glob("*.status")} - self._ended
        for pid in {*map(int, names), *self._pids}:
            old = self.statuses.get(pid)
            new = self._read(pid)
            if new is None:
                self._ended.add(str(pid))
                self.statuses.pop(pid, None)
                continue
            self.statuses[pid] = new
            if old is None or old.beats != new.beats:
                self._progressed[new.rank] = now
            elif old.process.major_faults != new.process.major_faults:
                self._paged[new.rank] = now

    def _read(self, pid: int) -> ProcessStatus | None:
        process = Process.read(pid)
        if process is None or process.session not in self._pids:
            return None
        try:
            fields = json.loads(procfs.read(self._folder / f"{pid}.status"))
        except ValueError:  # not written yet, or being written
            if pid in self.statuses:
                return replace(self.statuses[pid], process=process)
            rank = self._pids.index(process.session)
            return ProcessStatus(process, rank, is_rank=pid in self._pids)
        del fields["pid"]
        return ProcessStatus(process, **fields, is_rank=pid in self._pids)

    def stalled(self, now: float, busy: Collection[int], timeout: float) -> list[ProcessStatus]:
        """The processes to blame, or none while all is well.

        `busy` are the ranks that have not finished the step.
        """
        silent: dict[int, list[ProcessStatus]] = {}
        for rank in busy:
            group = [status for status in self.statuses.values() if status.rank == rank]
            if group and self._overdue(now, group, timeout):
                silent[rank] = group
        if not silent:
            return []

        stopped = [status for status in self.statuses.values() if status.process.stopped]
        if stopped:
            if any(status.rank in silent or status.rank not in busy for status in stopped):
                return stopped
            return []  # the stopped ones' own time is not up yet

        leaders = [status for group in silent.values() for status in group if status.is_rank]
        stuck = []
        for leader in leaders:
            if leader.waits_for != "peers":
                stuck += _culprits_within(leader, silent[leader.rank])
        if stuck:
            return stuck
        if not leaders or len(silent) < len(busy):
            return []
        # All are inside collectives. The others wait for the rank that has entered the fewest.
        fewest = min(leader.collectives for leader in leaders)
        return [leader for leader in leaders if leader.collectives == fewest]

    def _overdue(self, now: float, group: list[ProcessStatus], timeout: float) -> bool:
        rank = group[0].rank
        paging = now - self._paged.get(rank, -_PAGING) < _PAGING
        loading = paging or any(status.loading for status in group)
        stopped = any(status.process.stopped for status in group)
        if any(status.slow for status in group) and not stopped:
            timeout *= _SLOW
        if loading and not stopped:
            timeout = max(timeout, self._import_timeout)
        return now - self._progressed[rank] > timeout


def _culprits_within(rank: ProcessStatus, group: list[ProcessStatus]) -> list[ProcessStatus]:
    """The workers that a silent rank is waiting for, or else the rank itself."""
    working = [status for status in group if not status.is_rank and status.waits_for is None]
    if rank.waits_for == "workers" and working:
        return working
    return [rank]
