"""What came before the end of a run: its last progress, and which ranks said what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from envfix.diagnose.logs.lines import quoted
from envfix.diagnose.logs.outcome import AttemptEnd
from envfix.diagnose.logs.progress import time_as_written

_RANK_IN_NAME = re.compile(r"rank[-_]?([0-9]{1,9})\b[^/]*$|/attempt_[0-9]+/([0-9]{1,9})/std")
_MOST_GROUPS = 8


@dataclass(frozen=True)
class Moment:
    log: str
    text: str
    time: str | None  # as the log writes it


@dataclass(frozen=True)
class Said:
    ranks: tuple[int, ...]
    text: str  # in the words of the first of them


def last_progress(ends: Sequence[AttemptEnd]) -> Moment | None:
    """From the log that has the most."""
    end = max(ends, key=lambda end: len(_steps(end)), default=None)
    return _moment(end, _steps(end)[-1]) if end and _steps(end) else None


def last_line(ends: Sequence[AttemptEnd]) -> Moment | None:
    written = [end for end in ends if end.attempt.log.lines]
    end = max(written, key=lambda end: len(_steps(end)), default=None)
    return _moment(end, len(end.attempt.log.lines) - 1) if end else None


def what_ranks_said(ends: Sequence[AttemptEnd]) -> tuple[Said, ...]:
    """Each rank's first error. Those that differ only in their numbers are one."""
    first: dict[int, str] = {}
    for end in ends:
        for event in end.events:
            rank = rank_of_file(end.attempt.log.name) if event.rank is None else event.rank
            if rank is not None and event.text:
                first.setdefault(rank, event.text)
    groups: dict[str, list[int]] = {}
    for rank, text in first.items():
        groups.setdefault(re.sub(r"[0-9]+", "0", text[:200]), []).append(rank)
    said = [Said(tuple(sorted(ranks)), quoted(first[ranks[0]])) for ranks in groups.values()]
    return tuple(said[:_MOST_GROUPS])


def rank_of_file(name: str) -> int | None:
    """As in rank3.log, and in the folder that torchrun's --log-dir fills."""
    found = _RANK_IN_NAME.search(name)
    return int(found[1] or found[2]) if found else None


def _steps(end: AttemptEnd) -> list[int]:
    return end.attempt.log.progress.between(end.attempt.start - 1, end.attempt.end)


def _moment(end: AttemptEnd, index: int) -> Moment:
    """A line without a time gets the last that came shortly before it."""
    log = end.attempt.log
    nearby = reversed(log.lines[max(end.attempt.start, index - 3) : index + 1])
    time = next(filter(None, map(time_as_written, nearby)), None)
    return Moment(log.name, quoted(log.lines[index].text), time)
