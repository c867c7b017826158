"""Measures for how long a task's job has made no progress, and gives a report of its ranks."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import psutil

from envfix.diagnose.ranks import places, sides
from envfix.diagnose.ranks.model import Collective, Rank, State, Worker
from envfix.host import procfs
from envfix.job import ras
from envfix.job.activity import Counters, Interval, stack_has_moved
from envfix.job.messages import Pace, RankReport
from envfix.job.process_table import ProcessTable
from envfix.job.progress import RankProgress, progress_of
from envfix.job.snapshot import ProcessSnapshot, ancestors, owner_of
from envfix.job.stragglers import Timesheet

_STATES: dict[str, State] = {"t": "debugged", "T": "stopped", "D": "in-kernel"}
_RECORDER_AFTER = 0.25  # of the time-out
_MOST_WORKERS = 4


class StallClock:
    def __init__(
        self,
        processes: ProcessTable,
        timeout: float,
        read_counters: Callable[[ProcessSnapshot], Counters] = Counters.read,
    ) -> None:
        self._processes = processes
        self._timeout = timeout
        self._read_counters = read_counters
        self.quiet = 0.0
        self._still: dict[int, float] = {}  # for how long each leader has not moved
        self._computing: frozenset[int] = frozenset()
        self._before: dict[int, ProcessSnapshot] = {}
        self._counted: dict[int, Counters] = {}
        self._recorded: dict[int, tuple[Collective, ...]] | None = None
        self._timesheets: dict[int, Timesheet] = {}

    @property
    def wants_a_close_look(self) -> bool:
        """While all is well, a glance at the stacks is enough, and costs next to nothing."""
        return bool(self._counted)

    @property
    def longest_wait(self) -> float:
        snapshots = self._processes.snapshots
        waits = [
            seconds
            for pid, seconds in self._still.items()
            if pid in snapshots and places.may_wait_for_peers(snapshots[pid].as_rank(None))
        ]
        return max(waits, default=0) if self._processes.world_size > 1 else 0

    def paces(self) -> tuple[Pace, ...]:
        return tuple(timesheet.pace() for timesheet in self._timesheets.values())

    def tick(self, seconds: float, *, has_output: bool) -> None:
        """To be called after each look, with the time since the last."""
        snapshots, leaders = self._processes.snapshots, self._processes.leaders
        running = {
            pid
            for pid in leaders
            if pid not in self._before or stack_has_moved(self._before[pid], snapshots[pid])
        }
        is_seen = [pid for pid in leaders if snapshots[pid].is_hooked]
        if (has_output or running) and running >= set(is_seen):
            self._counted = {}
            progress = RankProgress(frozenset(leaders), frozenset(), elsewhere=True)
        else:
            progress = self._from_counters(seconds, running)
        prompting = {pid for pid in snapshots if self._is_at_prompt(pid)}
        self._still = {
            pid: 0 if pid in progress.moved else self._still.get(pid, 0) + seconds
            for pid in leaders
        }
        self._computing = progress.computing
        self._before = dict(snapshots)
        self._note_paces(running)

        if has_output or progress.any or prompting:
            self.quiet, self._recorded = 0, None
            return
        self.quiet += seconds
        if self._recorded is None and self.quiet > _RECORDER_AFTER * self._timeout:
            examined = self._processes.examine(list(leaders), in_detail=False)
            self._recorded = {pid: seen.recorded for pid, seen in examined.items()}

    def _from_counters(self, seconds: float, running: set[int]) -> RankProgress:
        snapshots, before = self._processes.snapshots, self._counted
        self._counted = {pid: self._read_counters(seen) for pid, seen in snapshots.items()}
        if not before:  # there is nothing to compare with yet
            return RankProgress(frozenset(running), frozenset(), elsewhere=True)
        intervals = {
            pid: Interval(self._before[pid], seen, before[pid], self._counted[pid], seconds)
            for pid, seen in snapshots.items()
            if pid in before and pid in self._before
        }
        return progress_of(snapshots, self._processes.leaders, intervals)

    def _is_at_prompt(self, pid: int) -> bool:
        is_traced = pid in self._counted and self._counted[pid].state == "t"
        return is_traced or places.is_at_prompt(self._processes.snapshots[pid].stack)

    def _note_paces(self, running: set[int]) -> None:
        snapshots, known = self._processes.snapshots, self._timesheets
        self._timesheets = {}
        for pid, number in self._processes.numbers.items():
            if snapshots[pid].group_size:
                self._timesheets[pid] = known.get(pid) or Timesheet(number)
                rank = snapshots[pid].as_rank(number)
                if snapshots[pid].has_run is None:  # it holds its GIL, so it is in no collective
                    rank = replace(rank, stack=())
                self._timesheets[pid].note(rank, has_moved=pid in running)

    def report(self, node: str, environ: Mapping[str, str]) -> RankReport:
        processes, leaders = self._processes, self._processes.leaders
        still = [pid for pid in leaders if self._still.get(pid)]
        workers = {pid: self._busy_workers(pid) for pid in still}
        silent = [
            pid for pid in chain(*workers.values()) if processes.snapshots[pid].has_run is None
        ]
        examined = processes.snapshots | processes.examine([*still, *silent], in_detail=True)
        for pid, before in (self._recorded or {}).items():
            if before and pid in examined and examined[pid].recorded not in ((), before):
                self.quiet, self._recorded = 0, None  # another thread has called a collective

        ranks = []
        for pid, number in leaders.items():
            seen = examined[pid]
            stuck = [Worker(each, examined[each].stack) for each in workers.get(pid, ())]
            rank = seen.as_rank(number)
            ranks.append(replace(rank, state=self._state(seen), workers=tuple(stuck)))
        on_gpus = [rank.pid for rank in ranks if rank.uses_cuda and rank.number is not None]
        return RankReport(
            ranks=tuple(replace(rank, node=node) for rank in (*ranks, *processes.the_ended())),
            world_size=processes.world_size,
            quiet=self.quiet,
            doubts=tuple(self._doubts(ranks)),
            from_nccl=ras.troubles(on_gpus, environ) if on_gpus and still else (),
        )

    def _busy_workers(self, leader: int) -> list[int]:
        snapshots = self._processes.snapshots
        if not places.waits_for_batch(snapshots[leader].stack):
            return []
        busy = [
            pid
            for pid, seen in snapshots.items()
            if leader in ancestors(snapshots, pid)
            and (places.is_worker(seen.stack) or (seen.is_hooked and seen.has_run is None))
            and not (places.is_idle_worker(seen.stack) and seen.has_run is not None)
        ]
        return busy[:_MOST_WORKERS]

    def _state(self, seen: ProcessSnapshot) -> State:
        if self._is_at_prompt(seen.pid) or places.is_at_prompt(seen.stack):
            return "debugged"
        if seen.pid in self._counted and self._counted[seen.pid].state in _STATES:
            return _STATES[self._counted[seen.pid].state]
        if not self._still.get(seen.pid):
            return "working"
        return "computing" if seen.pid in self._computing else "waiting"

    def _waits_for_an_unseen_child(self, rank: Rank) -> bool:
        snapshots = self._processes.snapshots
        return places.waits_for_child(rank.stack) and any(
            not seen.stack and rank.pid in ancestors(snapshots, pid)
            for pid, seen in snapshots.items()
        )

    def _doubts(self, ranks: list[Rank]) -> list[str]:
        """What a healthy job could be doing, for all that can be seen."""
        snapshots, doubts = self._processes.snapshots, []
        unread = [rank for rank in ranks if not rank.stack and rank.state != "stopped"]
        is_distributed = bool(self._processes.numbers)
        has_unread_python = any(
            seen.is_python and not seen.stack and owner_of(snapshots, self._still, pid) is None
            for pid, seen in snapshots.items()
        )
        if unread:
            doubts.append(f"the stack of {sides.names(unread)} cannot be read")
        elif (not ranks and not self._processes.ended) or (
            has_unread_python and not is_distributed
        ):
            doubts.append("its stacks cannot be read")
        if waiters := [rank for rank in ranks if self._waits_for_an_unseen_child(rank)]:
            doubts.append(f"a child of {sides.names(waiters)} cannot be seen into")
        # Those that wait in a collective are judged with the ranks of the other tasks.
        has_peers = len(ranks) > 1 or self._processes.world_size > 1
        if computing := [
            rank
            for rank in ranks
            if rank.state == "computing" and not (has_peers and places.awaited(rank))
        ]:
            doubts.append(f"{sides.names(computing)} may be computing, or waiting for a busy GPU")
        if blocked := [pid for pid, counted in self._counted.items() if counted.state == "D"]:
            doubts.append(f"process {blocked[0]} waits for a disk or a driver, which may be slow")
        if any(rank.state == "debugged" for rank in ranks):
            doubts.append("it is at a prompt")
        return doubts


def is_deadlocked(ranks: Sequence[Rank], snapshots: Mapping[int, ProcessSnapshot]) -> bool:
    """Whether a task that stands still is beyond the reach of every other task.

    Each rank, or the DataLoader's workers that it waits for, must wait for a lock in every thread.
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
