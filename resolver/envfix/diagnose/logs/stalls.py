"""Whether a log shows that a run stood still before somebody ended it or dumped its stacks."""

import itertools
import re

from envfix.base.text import duration
from envfix.diagnose.logs.events import LogEvent
from envfix.diagnose.logs.lines import quoted
from envfix.diagnose.logs.outcome import AttemptEnd
from envfix.diagnose.logs.progress import time_of
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.knowledge.patterns import Stuck

_SHORTEST_STALL = 900  # seconds
_TIMES_THE_LONGEST_PAUSE = 10
_STACK_LINES = 2000
_ADVANCING = 3  # lines of progress


def stall_before(db: Database, end: AttemptEnd, event: LogEvent) -> Finding | None:
    """Most of a healthy step is spent waiting too, so a stack alone seldom shows a stall."""
    silence = _silence(end, event)
    steps = end.attempt.log.progress.between(end.attempt.start - 1, event.at)
    is_at_start = len(steps) < _ADVANCING
    is_known = silence is not None or event.is_report("dump")
    for stuck, line in _places(db, end, event):
        is_enough = is_at_start and stuck.shows_stall == "at-start"
        if is_known or is_enough or stuck.shows_stall == "always":
            evidence = filter(None, [quoted(line), stuck.note, silence])
            return db.advisories[stuck.advisory].finding(evidence, "possible")
    if silence:
        return observed("stuck", [silence, quoted(event.text)], "possible", variant="silent")
    return observed("stuck", [quoted(event.text)], "possible") if is_known else None


def _places(db: Database, end: AttemptEnd, event: LogEvent) -> list[tuple[Stuck, str]]:
    """The known places at which the stacks stood, each with the line that shows it."""
    frames = [frame for each in event.raised.chain for frame in each.frames] if event.raised else []
    start = min([event.at, *(frame.at for frame in frames)])
    if event.is_report("dump"):
        start = max(end.attempt.start, start - _STACK_LINES)  # gdb's own stack comes first
    lines = end.attempt.log.lines[start : event.at + _STACK_LINES]
    # py-spy writes "name (file:line)" where Python writes "in name".
    texts = [re.sub(r"^\s+(\w+) \(", r"in \1 (", line.text) for line in lines]
    stacks = "\n".join(texts)
    return [
        (stuck, next(text for text in texts if stuck.frames[0] in text))
        for stuck in db.log_patterns.stuck
        if all(frame in stacks for frame in stuck.frames)
    ]


def _silence(end: AttemptEnd, event: LogEvent) -> str | None:
    """In words, if the times in the log show a far longer pause than any before."""
    log = end.attempt.log
    steps = log.progress.between(end.attempt.start - 1, event.at)[-2000:]
    times = [time for index in steps if (time := time_of(log.lines[index]))]
    ended = time_of(event.line)
    if not ended or len(times) < _ADVANCING or not time_of(log.lines[steps[-1]]):
        return None
    longest = max((later - earlier).total_seconds() for earlier, later in itertools.pairwise(times))
    silence = (ended - times[-1]).total_seconds()
    if silence < max(_SHORTEST_STALL, _TIMES_THE_LONGEST_PAUSE * longest):
        return None
    return (
        f"the last progress came {duration(silence)} before the end;"
        f" the longest pause until then was {duration(longest)}"
    )
