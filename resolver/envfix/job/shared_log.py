"""Tells the job's own output from what others write to the same file.

The file stays the job's own descriptor, so what passes through it cannot be seen. Instead, each
look compares the log's growth with how much the job and the log's other holders have written.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import TypeVar

from envfix.base import cache_folders
from envfix.base.errors import Unavailable
from envfix.job.messages import UNSEEN, LogFile
from envfix.job.streams import KEPT, FileOutput, RelayedOutput
from envfix.job.writers import Counts, Writers

T = TypeVar("T")

_MOST_STRETCHES = 2000
_MOST_CLAIMS = 16


@dataclass(frozen=True)
class Written:
    own: bytes  # provably the job's
    whole: bytes
    others: tuple[str, ...]  # who may have written the rest


@dataclass(frozen=True)
class Stretch:
    """What was added to the logs between two looks, and who wrote how much meanwhile."""

    spans: tuple[tuple[int, int], ...]  # from and to, in each log
    counts: Counts

    @property
    def growth(self) -> int:
        return sum(end - start for start, end in self.spans)

    @property
    def excess(self) -> int:
        """How much of it neither the job nor envfix can have written."""
        job = self.counts.job
        return 0 if job is None else max(0, self.growth - job - self.counts.envfix)

    def followed_by(self, later: "Stretch") -> "Stretch":
        pairs = zip(self.spans, later.spans, strict=True)
        excess = self.excess + later.excess
        job = self.growth + later.growth - excess if excess else None
        counts = replace(self.counts + later.counts, job=job, envfix=0)
        return Stretch(tuple((first[0], second[1]) for first, second in pairs), counts)


@dataclass(frozen=True)
class Claim:
    """A part of a log in which a job that failed may have written."""

    writer: str
    start: int
    end: int


def other_writers(
    stretches: Sequence[Stretch], claims: Sequence[Sequence[Claim]]
) -> list[set[str]]:
    """For each stretch, who beside the job may have written in it. `claims` are for each log."""
    # A writer that cannot be seen may have written at any other time too.
    has_unseen = any(
        each.excess > each.counts.ancestors + sum(each.counts.holders.values())
        for each in stretches
    )
    found = []
    for stretch in stretches:
        job, writers = stretch.counts.job, set(stretch.counts.holders)
        for (start, end), in_log in zip(stretch.spans, claims, strict=True):
            writers |= {
                each.writer for each in in_log if max(each.start, start) < min(each.end, end)
            }
        if has_unseen or (stretch.excess and not writers):
            writers.add(UNSEEN)
        is_accounted_for = job is not None and stretch.growth in (job, job + stretch.counts.envfix)
        found.append(set() if is_accounted_for else writers)
    return found


class JobOutput:
    """To be made before the job starts."""

    def __init__(
        self, streams: Iterable[FileOutput | RelayedOutput], node: str, environ: Mapping[str, str]
    ) -> None:
        distinct = list(dict.fromkeys(streams))
        self._relays = [each for each in distinct if isinstance(each, RelayedOutput)]
        self._logs = {
            os.readlink(f"/proc/self/fd/{each.for_job}"): each
            for each in distinct
            if isinstance(each, FileOutput) and each.is_regular
        }
        self.log_files = tuple(
            LogFile(node, path, bool(fcntl.fcntl(log.for_job, fcntl.F_GETFL) & os.O_APPEND))
            for path, log in self._logs.items()
            if os.fstat(log.for_job).st_nlink
        )
        self._node, self._job_id = node, environ.get("SLURM_JOB_ID")
        self._writers = Writers(self._logs, node)
        self._sizes, self._early = self._measure(), Counts(0)
        self._stretches: deque[Stretch] = deque()
        self._claims = [_Claims(path) for path in self._logs]
        self._relayed, self._tails = -1, list[bytes]()
        self._has_grown = False
        self._lock = threading.Lock()

    def follow(self, pid: int) -> None:
        self._writers.follow(pid)

    def ignore_earlier_jobs(self) -> None:
        """This reads the cache, and so is left until the job has started."""
        for claims in self._claims:
            claims.ignore_earlier()

    def is_new(self) -> bool:
        """Whether the job may have had output since the last call, or waits for its reader."""
        self._look()
        has_grown, self._has_grown = self._has_grown, False
        before, self._relayed = self._relayed, sum(relay.written() for relay in self._relays)
        is_held_up = any(relay.is_held_up for relay in self._relays)
        return has_grown or is_held_up or before != self._relayed

    def aside(self, say: Callable[[T], None]) -> Callable[[T], None]:
        """Our own lines may go to the same file, and are no progress of the job's."""

        def saying(what: T) -> None:
            self._look()
            had_grown = self._has_grown
            say(what)
            self._look()
            self._has_grown = had_grown

        return saying

    def drain(self) -> None:
        """To be called as soon as the job has ended."""
        with contextlib.suppress(Exception):  # no fault of ours may lose the rest of the output
            self._look()
        self._tails = [relay.finish() for relay in self._relays]

    def read(self, tracebacks: Sequence[str]) -> Written:
        """After a failure. `tracebacks` are those that the job's processes told the hook."""
        self._look()
        texts = [self._texts(stretch) for stretch in self._stretches]
        stretches = list(map(self._with_slurms_lines, self._stretches, texts))
        claims = [self._exchange_claims(index, stretches) for index in range(len(self._logs))]
        others = other_writers(stretches, claims)
        is_own = [
            not by and each.counts.job != 0 for by, each in zip(others, stretches, strict=True)
        ]

        own, whole = list(self._tails), list(self._tails)
        for parts in zip(*texts, strict=True):
            whole.append(b"".join(parts))
            pairs = zip(parts, is_own, strict=True)
            own.append(b"".join(part if sure else self._slurms_lines(part) for part, sure in pairs))
        names = tuple(sorted(set[str]().union(*others)))
        if names or not any(b"Traceback" in each for each in own):  # as after `job 2>file`
            told = [text.encode(errors="replace") for text in tracebacks]
            own += [text for text in told if not any(text in each for each in own)]
        return Written(b"\n".join(own), b"\n".join(whole), names)

    def _measure(self) -> list[int]:
        return [log.written() for log in self._logs.values()]

    def _look(self) -> None:
        if not self._logs:
            return
        with self._lock:
            before, self._sizes = self._sizes, self._measure()
            counts, early = self._writers.count(), self._early
            # What is written while the counts are read shows as growth only at the next look.
            self._early = counts.at_most(sum(self._measure()) - sum(self._sizes))
            if self._sizes == before:
                return
            counts += early
            self._has_grown |= counts.job != 0 or counts.has_stray
            pairs = list(zip(before, self._sizes, strict=True))
            if any(end < start for start, end in pairs):  # somebody has emptied a log
                self._stretches.clear()
            spans = tuple((start if start <= end else 0, end) for start, end in pairs)
            self._stretches.append(Stretch(spans, counts))
            if len(self._stretches) > _MOST_STRETCHES:
                oldest = self._stretches.popleft()
                self._stretches[0] = oldest.followed_by(self._stretches[0])

    def _texts(self, stretch: Stretch) -> list[bytes]:
        """In each log, as far as the stretch is near its end."""
        places = zip(self._logs.values(), stretch.spans, self._sizes, strict=True)
        return [log.read(max(start, size - KEPT), end) for log, (start, end), size in places]

    def _with_slurms_lines(self, stretch: Stretch, texts: Sequence[bytes]) -> Stretch:
        """Slurm writes to the log what it did to the job, which counts as the job's own."""
        if stretch.counts.job is None:
            return stretch
        job = stretch.counts.job + sum(len(self._slurms_lines(text)) for text in texts)
        return replace(stretch, counts=replace(stretch.counts, job=job))

    def _slurms_lines(self, text: bytes) -> bytes:
        if not self._job_id:
            return b""
        about_the_job = re.compile(
            rb"(?:JOB |STEP |StepId=)%s\b" % re.escape(os.fsencode(self._job_id))
        )
        return b"".join(filter(about_the_job.search, text.splitlines(keepends=True)))

    def _exchange_claims(self, log: int, stretches: Sequence[Stretch]) -> list[Claim]:
        name = f"{self._node}:{os.getpid()}"
        ours = [Claim(name, *each.spans[log]) for each in stretches if each.counts.job != 0]
        return self._claims[log].exchange(ours[-_MOST_CLAIMS:])


class _Claims:
    """Lets jobs on different nodes that fail together know of each other, through the cache.

    A lock on the log itself could stand in the way of the job's own.
    """

    def __init__(self, log: str) -> None:
        self._name = hashlib.sha256(os.fsencode(log)).hexdigest()[:24]
        self._earlier: set[Path] = set()

    def ignore_earlier(self) -> None:
        with contextlib.suppress(OSError):
            self._earlier = set((cache_folders.private_root() / "logs").glob(f"{self._name}-*"))

    def exchange(self, ours: Sequence[Claim]) -> list[Claim]:
        """Returns those that others have made since the job started."""
        theirs: list[Claim] = []
        with contextlib.suppress(OSError, Unavailable):
            folder = cache_folders.short_lived("logs")
            own = folder / f"{self._name}-{os.urandom(8).hex()}"
            own.write_text(json.dumps(list(map(astuple, ours))))
            for file in set(folder.glob(f"{self._name}-*")) - self._earlier - {own}:
                with contextlib.suppress(OSError, ValueError, TypeError):
                    theirs += [Claim(*each) for each in json.loads(file.read_text())]
        return theirs
