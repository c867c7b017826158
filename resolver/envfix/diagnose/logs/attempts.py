"""Splits a log that holds several attempts, as nohup.out and a requeued job's file do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from envfix.diagnose.logs import rules
from envfix.diagnose.logs.events import Log, LogEvent

# Standard output that was still in a buffer lands after the error. More than this is new work.
_BUFFERED = 16 << 10
_BARS = 20  # these go to standard error, which has no buffer
_OPENING_LINES = 12
_FEWEST_STEPS = 5


@dataclass(frozen=True)
class Attempt:
    log: Log
    start: int  # the index of its first line
    end: int
    events: Sequence[LogEvent]


def attempts(log: Log) -> list[Attempt]:
    finals = [event for event in log.events if event.force == "final"]
    starts = [0]
    ended: list[LogEvent] = []  # the final events of the attempt that is being read
    for number, event in enumerate(finals):
        ended.append(event)
        start = _next_start(log, starts[-1], ended, finals[number + 1 : number + 200])
        if start is not None:
            starts.append(start)
            ended = []
    events = iter(log.events)
    waiting = next(events, None)
    found = []
    for start, end in zip(starts, [*starts[1:], len(log.lines) + 1], strict=True):
        own = []
        while waiting and waiting.at < end:
            own.append(waiting)
            waiting = next(events, None)
        found.append(Attempt(log, start, end, own))
    return found


def _next_start(
    log: Log, start: int, ended: Sequence[LogEvent], later: Sequence[LogEvent]
) -> int | None:
    """Where another attempt begins between the last of `ended` and the next final event."""
    last = ended[-1]
    until = later[0].at if later else len(log.lines)
    is_reported = any(event.is_report("exit") or event.role == "stop" for event in ended)
    # Until their launcher reports, the other ranks may still start, work and fail.
    launcher_is_to_come = not is_reported and any(event.is_report("exit") for event in later)
    steps = log.progress.between(last.at, until, last.rank)
    reopening = _reopening(log, start, ended[0].at, last.at, until)

    if _is_new_work(log, steps):
        only_follows = all(event.role in ("echo", "waiting") for event in later)
        if launcher_is_to_come and only_follows and reopening is None:
            return None
        return reopening or steps[0]
    if launcher_is_to_come:
        return None
    if last.is_report("exit") and _counts_again(log, start, ended[0].at, steps):
        return steps[0]
    if reopening is not None and (later or len(steps) >= _FEWEST_STEPS):
        return reopening
    if later and _dies_again(ended, later[0]):
        return last.at + 1
    return None


def _is_new_work(log: Log, steps: Sequence[int]) -> bool:
    written = sum(len(log.lines[index].text) + 1 for index in steps[:_BUFFERED])
    return written > _BUFFERED or sum(map(log.progress.is_bar, steps)) >= _BARS


def _counts_again(log: Log, start: int, first_end: int, steps: Sequence[int]) -> bool:
    """After a launcher's restart, a counter that was cut short runs to its end."""
    was_midway = log.progress.is_complete(start - 1, first_end) is False
    if not was_midway or not steps or not log.progress.is_complete(steps[0] - 1, steps[-1] + 1):
        return False
    before = log.progress.between(start - 1, first_end)[-1]
    return log.progress.counter(before) in map(log.progress.counter, steps)


def _reopening(log: Log, start: int, first_end: int, after: int, until: int) -> int | None:
    """Where the lines with which the attempt began come again."""
    opening = {
        _shape(log, index)
        for index in range(start, min(start + _OPENING_LINES, first_end))
        if _is_plain(log, index)
    }
    repeated: dict[str, int] = {}
    for index in range(after + 1, until if opening else 0):
        if (shape := _shape(log, index)) in opening:
            repeated.setdefault(shape, index)
            if len(repeated) == min(2, len(opening)):
                return min(repeated.values())
    return None


def _is_plain(log: Log, index: int) -> bool:
    """Not progress, not a part of a traceback, and not a failure, which may be told twice."""
    text = log.lines[index].text
    if index in log.troubled:
        return False
    if log.progress.between(index - 1, index + 1) or text.startswith("  "):
        return False
    return len(text) > 8 and not re.search(r'Traceback|File "|Error|xception', text)


def _shape(log: Log, index: int) -> str:
    """A slower rank that writes the same words for the first time is not starting again."""
    line = log.lines[index]
    return f"{line.rank} " + re.sub(r"[0-9]+", "0", line.text[:80])


def _dies_again(ended: Sequence[LogEvent], event: LogEvent) -> bool:
    """One process cannot end twice, so a second uncaught exception is another program's."""
    if not (event.raised or event.is_report("refusal")) or event.role in ("echo", "waiting"):
        return False
    if event.role == "stop":  # it may end a process that waited for the dead one
        if ended[0].role == "stop" or "KeyboardInterrupt" not in event.text:
            return False
        is_reported = any(each.is_report("refusal") or each.is_report("exit") for each in ended)
        return is_reported or _script(event) in _scripts(ended)
    if any(each.is_report("stop") for each in ended) or _misses_a_result(ended, event):
        return False
    dead = {each.rank for each in ended if each.raised}
    if event.rank is not None and dead and dead.isdisjoint({event.rank, None}):
        return False  # on another node, it may outlive the first launcher's report
    return any(each.is_report("exit") or each.line.stream == event.line.stream for each in ended)


def _misses_a_result(ended: Sequence[LogEvent], event: LogEvent) -> bool:
    """Whether it fails on a file that the program before it was to write."""
    if not re.search(rules.endings().unreadable_file, event.text):
        return False
    causes = {each.advisory.cause for earlier in ended for each in earlier.sightings}
    return "disk-full" in causes or _script(event) not in _scripts(ended)


def _scripts(events: Sequence[LogEvent]) -> set[str]:
    return set(filter(None, map(_script, events)))


def _script(event: LogEvent) -> str | None:
    frames = event.raised.frames if event.raised else []
    return next((frame.file for frame in frames if frame.is_outermost), None)
