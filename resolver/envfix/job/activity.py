"""Whether a process has made progress between two looks.

A hung job is not idle. Its launcher polls, NCCL spins, loader workers wake every five seconds and
loggers take readings. So how much counts as progress depends on whether anything waits for it.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from envfix.diagnose.ranks import places, source
from envfix.host import procfs
from envfix.job.snapshot import ProcessSnapshot

_TICKS = os.sysconf("SC_CLK_TCK")
_BUSY = 0.2  # of a core
_FEWEST_BUSY_SECONDS = 0.05  # the kernel counts in hundredths
_BULK = 1 << 20  # bytes a second: more than heartbeats and readings, less than any checkpoint
_PAGE_IN = 128 << 10  # the kernel's usual read-ahead
_THREAD_WAITS = ("threading.py", "selectors.py")


@dataclass(frozen=True)
class Work:
    """What the kernel has counted for a thread or a process."""

    cpu: float = 0  # seconds
    transferred: int = 0  # bytes read and written
    wakes: int = 0
    page_ins: int = 0  # reads of mapped files

    def __sub__(self, other: "Work") -> "Work":
        return Work(
            self.cpu - other.cpu,
            self.transferred - other.transferred,
            self.wakes - other.wakes,
            self.page_ins - other.page_ins,
        )

    def __add__(self, other: "Work") -> "Work":
        return self - (Work() - other)

    def is_busy(self, seconds: float) -> bool:
        return self.cpu >= max(_BUSY * seconds, _FEWEST_BUSY_SECONDS)

    def is_bulk(self, seconds: float) -> bool:
        return self.transferred + self.page_ins * _PAGE_IN >= _BULK * max(1, seconds)


@dataclass(frozen=True)
class Counters:
    state: str  # the kernel's letter for the main thread
    whole: Work
    main: Work
    python_threads: Work  # without the main one

    @classmethod
    def read(cls, snapshot: ProcessSnapshot) -> "Counters":
        folder = Path(f"/proc/{snapshot.pid}")
        others = [thread for thread in snapshot.python_threads if thread != snapshot.own_pid]
        return cls(
            state=procfs.read(folder / "stat").rpartition(") ")[2][:1],
            whole=_work(folder),
            main=_work(folder / f"task/{snapshot.pid}"),
            python_threads=sum((_work(folder / f"task/{thread}") for thread in others), Work()),
        )


def _work(folder: Path) -> Work:
    fields = procfs.read(folder / "stat").rpartition(") ")[2].split()
    if not fields:
        return Work()
    io = procfs.counters(folder / "io")
    return Work(
        cpu=sum(map(int, fields[11:15])) / _TICKS,  # with the children that have ended
        transferred=sum(
            io.get(name, 0) for name in ("rchar", "wchar", "read_bytes", "write_bytes")
        ),
        wakes=procfs.counters(folder / "status").get("voluntary_ctxt_switches", 0),
        page_ins=int(fields[9]),
    )


def stack_has_moved(before: ProcessSnapshot, now: ProcessSnapshot) -> bool:
    """Python that has run and is on the same line again has been on others, or only waits."""
    if places.is_launcher(now.stack):
        return False
    if _only_waits(before) and _only_waits(now) and _outer_lines(before) == _outer_lines(now):
        return False
    has_both = bool(before.stack and now.stack)
    return bool(now.has_run) or (has_both and _lines(before) != _lines(now))


def _only_waits(snapshot: ProcessSnapshot) -> bool:
    if not snapshot.stack:
        return False
    return places.is_polling(snapshot.stack) or source.only_waits(snapshot.stack[0])


def _lines(snapshot: ProcessSnapshot) -> list[tuple[str, int]]:
    return [(frame.file, frame.line) for frame in snapshot.stack]


def _outer_lines(snapshot: ProcessSnapshot) -> list[int]:
    return [frame.line for frame in snapshot.stack[1:] if places.is_users(frame)]


@dataclass(frozen=True)
class Interval:
    """What one process did between two looks."""

    before: ProcessSnapshot
    now: ProcessSnapshot
    counted_before: Counters
    counted: Counters
    seconds: float

    @property
    def _whole(self) -> Work:
        return self.counted.whole - self.counted_before.whole

    @property
    def _main(self) -> Work:
        return self.counted.main - self.counted_before.main

    @property
    def moves_data(self) -> bool:
        """As an asynchronous checkpoint does. That counts wherever it happens."""
        return self._whole.is_bulk(self.seconds)

    @property
    def is_busy(self) -> bool:
        """On a crowded node a process may get little of the core that it wants all the time."""
        has_never_slept = (
            self.counted_before.state == self.counted.state == "R" and not self._main.wakes
        )
        return self._whole.is_busy(self.seconds) or has_never_slept

    @property
    def main_thread_has_moved(self) -> bool:
        if places.is_launcher(self.now.stack):
            return False
        if stack_has_moved(self.before, self.now) or self._main.transferred or self._main.page_ins:
            return True
        # Where the hook cannot say whether Python has run, waking up is the sign of it.
        return self.now.has_run is None and self._main.wakes > 0 and not _only_waits(self.now)

    @property
    def python_threads_are_busy(self) -> bool:
        return (self.counted.python_threads - self.counted_before.python_threads).is_busy(
            self.seconds
        )

    @property
    def other_threads_have_moved(self) -> bool:
        """The slightest sign counts where the main thread waits for them, or nothing is known."""
        stack = self.now.stack
        if not stack:
            return self._whole.transferred > 0
        if _only_waits(self.now) and not source.only_waits(stack[0]):
            return False
        threads = self.counted.python_threads - self.counted_before.python_threads
        if stack[0].file.endswith(_THREAD_WAITS):
            return threads != Work() or self.before.other_stacks != self.now.other_stacks
        return threads.transferred > 0
