"""Which of a job's processes are its ranks, and whose the others are."""

from collections.abc import Iterator, Mapping

from envfix.diagnose.ranks import places
from envfix.job.snapshot import ProcessSnapshot

Sights = Mapping[int, ProcessSnapshot]


def ranks_among(sights: Sights) -> dict[int, int]:
    """The number of each rank, by pid.

    A process that has joined a group is a rank. Without that knowledge, RANK tells: but a launcher
    may have one too, and workers inherit it.
    """
    ranks = {pid: sight.group_rank for pid, sight in sights.items() if sight.group_rank is not None}
    candidates = {
        pid: sight.rank_variable
        for pid, sight in sights.items()
        if sight.is_python and sight.rank_variable is not None and _may_be_a_rank(sight)
    }
    launchers = set()
    for pid, number in (candidates | ranks).items():
        for above in ancestors(sights, pid):
            if pid in ranks or candidates.get(above) != number:
                launchers.add(above)
    candidates = {pid: number for pid, number in candidates.items() if pid not in launchers}
    for pid, number in candidates.items():
        inherited = [ranks.get(above, candidates.get(above)) for above in ancestors(sights, pid)]
        if number not in inherited:
            ranks.setdefault(pid, number)
    return ranks


def _may_be_a_rank(sight: ProcessSnapshot) -> bool:
    return not places.is_worker(sight.stack) and not places.is_launcher(sight.stack)


def ancestors(sights: Sights, pid: int) -> Iterator[int]:
    """The nearest first."""
    for _ in sights:  # pids are reused, which could make a circle
        parent = sights[pid].parent
        if parent is None or parent not in sights:
            return
        yield parent
        pid = parent


def owner_of(sights: Sights, ranks: Mapping[int, object], pid: int) -> int | None:
    """The rank that the process is, or descends from."""
    return next((each for each in (pid, *ancestors(sights, pid)) if each in ranks), None)
