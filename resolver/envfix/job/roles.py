"""Which of a job's processes are its ranks, and whose the others are."""

from collections.abc import Iterator, Mapping

from envfix.diagnose.ranks import places
from envfix.job.snapshot import ProcessSnapshot

Snapshots = Mapping[int, ProcessSnapshot]


def ranks_among(snapshots: Snapshots) -> dict[int, int]:
    """The number of each rank, by pid.

    A process that has joined a group is a rank. Without that knowledge, RANK tells: but a launcher
    may have one too, and workers inherit it.
    """
    ranks = {
        pid: snapshot.group_rank
        for pid, snapshot in snapshots.items()
        if snapshot.group_rank is not None
    }
    candidates = {
        pid: snapshot.rank_variable
        for pid, snapshot in snapshots.items()
        if snapshot.is_python and snapshot.rank_variable is not None and _may_be_a_rank(snapshot)
    }
    launchers = set()
    for pid, number in (candidates | ranks).items():
        for above in ancestors(snapshots, pid):
            if pid in ranks or candidates.get(above) != number:
                launchers.add(above)
    candidates = {pid: number for pid, number in candidates.items() if pid not in launchers}
    for pid, number in candidates.items():
        inherited = [ranks.get(above, candidates.get(above)) for above in ancestors(snapshots, pid)]
        if number not in inherited:
            ranks.setdefault(pid, number)
    return ranks


def _may_be_a_rank(snapshot: ProcessSnapshot) -> bool:
    return not places.is_worker(snapshot.stack) and not places.is_launcher(snapshot.stack)


def ancestors(snapshots: Snapshots, pid: int) -> Iterator[int]:
    """The nearest first."""
    for _ in snapshots:  # pids are reused, which could make a circle
        parent = snapshots[pid].parent
        if parent is None or parent not in snapshots:
            return
        yield parent
        pid = parent


def owner_of(snapshots: Snapshots, ranks: Mapping[int, object], pid: int) -> int | None:
    """The rank that the process is, or descends from."""
    return next((each for each in (pid, *ancestors(snapshots, pid)) if each in ranks), None)
