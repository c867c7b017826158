"""Which ranks have moved between two looks, and whether the job has."""

from collections.abc import Mapping
from dataclasses import dataclass

from envfix.diagnose.ranks import places
from envfix.job.activity import Interval
from envfix.job.snapshot import ProcessSnapshot, ancestors, owner_of


@dataclass(frozen=True)
class RankProgress:
    moved: frozenset[int]  # the pids of the ranks that have
    # Those that use a core and run no Python, with a GPU. A wait for a GPU looks the same as work.
    computing: frozenset[int]
    elsewhere: bool  # a rank's other thread or child, or a process of no rank's

    @property
    def any(self) -> bool:
        return bool(self.moved) or self.elsewhere


def progress_of(
    snapshots: Mapping[int, ProcessSnapshot],
    ranks: Mapping[int, int | None],
    intervals: Mapping[int, Interval],
) -> RankProgress:
    """A process without an interval is new."""
    moved, computing, elsewhere = set(), set(), False
    all_wait = bool(ranks) and all(_waits_for_peers(snapshots[pid]) for pid in ranks)
    is_distributed = any(number is not None for number in ranks.values())
    for pid in snapshots:
        interval, owner = intervals.get(pid), owner_of(snapshots, ranks, pid)
        if owner == pid and interval:
            if _rank_has_moved(interval):
                moved.add(pid)
            elif interval.is_busy:
                computing.add(pid)
            elsewhere |= _threads_have_moved(interval)
        elif owner is not None:
            elsewhere |= _helper_has_moved(interval, is_awaited=_is_awaited(snapshots, pid, owner))
        elif not is_distributed:
            elsewhere |= _helper_has_moved(interval, is_awaited=True)
        elif interval and not places.is_launcher(interval.now.stack):
            elsewhere |= interval.moves_data or (interval.is_busy and not all_wait)
    return RankProgress(frozenset(moved), frozenset(computing), elsewhere)


def _rank_has_moved(interval: Interval) -> bool:
    if interval.main_thread_has_moved or interval.moves_data or interval.python_threads_are_busy:
        return True
    return interval.is_busy and not interval.now.uses_cuda and not _spins_in_a_wait(interval)


def _threads_have_moved(interval: Interval) -> bool:
    return not _waits_for_peers(interval.now) and interval.other_threads_have_moved


def _spins_in_a_wait(interval: Interval) -> bool:
    """It runs Python and still has not moved, as in `while True: pass`."""
    return bool(interval.now.has_run)


def _helper_has_moved(interval: Interval | None, *, is_awaited: bool) -> bool:
    if interval is None:
        return is_awaited
    if interval.moves_data:
        return True
    if not is_awaited or places.is_launcher(interval.now.stack):
        return False
    is_working = interval.is_busy and not _spins_in_a_wait(interval)
    return interval.main_thread_has_moved or is_working or interval.other_threads_have_moved


def _is_awaited(snapshots: Mapping[int, ProcessSnapshot], helper: int, owner: int) -> bool:
    """Whether the rank could be waiting for this process of its own."""
    if _waits_for_peers(snapshots[owner]):
        return False
    if places.waits_for_batch(snapshots[owner].stack):
        line = [helper, *ancestors(snapshots, helper)]
        is_unseen = (
            not snapshots[helper].stack
            and snapshots[helper].is_python
            and snapshots[helper].is_hooked
        )
        return is_unseen or any(places.is_worker(snapshots[pid].stack) for pid in line)
    return True


def _waits_for_peers(snapshot: ProcessSnapshot) -> bool:
    return places.awaited(snapshot.as_rank(None)) is not None
