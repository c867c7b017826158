"""Counts the bytes that a job writes, and those of the other processes that hold its log.

The kernel keeps one count for each process, whatever the file. A parent's count takes in that of
each child that it reaps.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from envfix.host import procfs

_YOUNG = 3  # looks in which a new process may still turn its output to the log
_ANY_NUMBER = 1 << 60


@dataclass(frozen=True)
class Counts:
    """Of bytes written between two looks."""

    job: int | None  # None if they could not be counted
    envfix: int = 0
    ancestors: int = 0  # with the short commands that they ran
    holders: Mapping[str, int] = field(default_factory=dict)  # by the topmost, as NODE:PID
    has_stray: bool = False  # whether one of those may be a daemon that the job started

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            None if self.job is None or other.job is None else self.job + other.job,
            self.envfix + other.envfix,
            self.ancestors + other.ancestors,
            Counter(self.holders) + Counter(other.holders),
            self.has_stray or other.has_stray,
        )

    def at_most(self, most: int) -> "Counts":
        if most <= 0:
            return Counts(0)
        return replace(self, job=most if self.job is None else min(self.job, most))


class Writers:
    """To be made before the job starts."""

    def __init__(self, logs: Collection[str], node: str) -> None:
        self._logs, self._node, self._me = logs, node, os.getpid()
        self._ancestors = set(_ancestors())
        self._job: set[int] = set()
        self._holders: dict[int, set[int]] = {}  # each family under its topmost process
        self._strays: set[int] = set()
        self._parents: dict[int, int] = {}
        self._looks: dict[int, int] = {}  # that each other process has had
        self._counts: dict[int, int | None] = {}
        # Some kernels and sandboxes keep no counts, or only zeros.
        self._is_counted = bool(procfs.counters(Path("/proc/self/io")).get("rchar"))
        if logs:
            self.count()
            self._looks = dict.fromkeys(self._looks, _YOUNG)

    def follow(self, pid: int) -> None:
        self._job.add(pid)
        self._parents[pid] = self._me

    def count(self) -> Counts:
        """Since the last call."""
        living = set(psutil.pids())
        self._sort(living)
        before = self._counts
        self._counts = {pid: _bytes_written(pid) for pid in self._watched & living}

        def added(pids: Iterable[int]) -> int:
            return sum((self._counts.get(pid) or 0) - (before.get(pid) or 0) for pid in pids)

        def of_family(family: set[int], reapers: set[int]) -> int | None:
            """None if a count is hidden, or has gone to a process other than the `reapers`."""
            parents = {self._parents[pid] for pid in family - living} - family
            unread = [pid for pid in family & living if self._counts[pid] is None]
            # A zombie's count cannot be read either, but it writes no more.
            is_hidden = any(before.get(pid, 0) is not None or not _is_zombie(pid) for pid in unread)
            total = added(family | parents)
            return None if is_hidden or parents - reapers or total < 0 else total

        job = of_family(self._job, {self._me}) if self._is_counted else None
        readable = {pid for pid in self._ancestors if self._counts.get(pid) is not None}
        others = {top: of_family(family, readable) for top, family in self._holders.items()}
        wrote = {top: count or _ANY_NUMBER for top, count in others.items() if count != 0}
        counts = Counts(
            job,
            envfix=added([self._me]) if self._job <= living else 0,
            ancestors=added(readable),
            holders={f"{self._node}:{top}": count for top, count in wrote.items()},
            has_stray=not self._strays.isdisjoint(wrote),
        )
        self._forget_all_but(living)
        return counts

    @property
    def _watched(self) -> set[int]:
        return {self._me, *self._ancestors}.union(self._job, *self._holders.values())

    def _forget_all_but(self, living: set[int]) -> None:
        self._job &= living
        self._strays &= living
        self._holders = {top: left for top, was in self._holders.items() if (left := was & living)}
        self._parents = {pid: parent for pid, parent in self._parents.items() if pid in living}
        self._looks = {pid: looks for pid, looks in self._looks.items() if pid in living}

    def _sort(self, living: set[int]) -> None:
        """Finds the new processes of the job and of the holders, and new holders."""
        new = {pid for pid in living - self._watched if self._looks.get(pid, 0) < _YOUNG}
        for pid in new:
            self._looks[pid] = self._looks.get(pid, 0) + 1
            self._parents[pid] = _parent_of(pid)
        while new:  # parents before their children
            eldest = {pid for pid in new if self._parents[pid] not in new} or new
            new = new - eldest
            for pid in eldest:
                self._place(pid, self._parents[pid])

    def _place(self, pid: int, parent: int) -> None:
        for family in (self._job, *self._holders.values()):
            if parent in family:
                family.add(pid)
                return
        if parent != self._me and self._holds_a_log(pid):
            self._holders[pid] = {pid}
            # An orphan goes to process 1, or to an ancestor that has asked for them.
            is_adopted = parent == 1 or (
                parent in self._ancestors and not self._holds_a_log(parent)
            )
            if self._job and is_adopted:
                self._strays.add(pid)

    def _holds_a_log(self, pid: int) -> bool:
        """By the link's text, because a look at the file itself may hang on a dead server."""
        for descriptor in (1, 2):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") in self._logs:
                    return True
        return False


def lineage(node: str) -> tuple[str, ...]:
    """The names by which another task may know this one as a holder of its log."""
    return tuple(f"{node}:{pid}" for pid in (os.getpid(), *_ancestors()))


def _ancestors() -> list[int]:
    found, pid = [], os.getppid()
    while pid and pid not in found:
        found.append(pid)
        pid = _parent_of(pid)
    return found


def _status(pid: int) -> list[str]:
    return procfs.read(Path(f"/proc/{pid}/stat")).rpartition(") ")[2].split()


def _parent_of(pid: int) -> int:
    """0 if it has gone."""
    return int(fields[1]) if (fields := _status(pid)) else 0


def _is_zombie(pid: int) -> bool:
    return _status(pid)[:1] == ["Z"]


def _bytes_written(pid: int) -> int | None:
    """This is read for each process at each look, for which procfs.counters is too slow."""
    with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/io", "rb", 0) as file:
        return int(file.read(200).partition(b"wchar:")[2].partition(b"\n")[0])
    return None
