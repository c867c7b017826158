"""Step 2 of a diagnosis: decides how an attempt ended, from the structure of its log."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from envfix.diagnose.logs import rules
from envfix.diagnose.logs.attempts import Attempt
from envfix.diagnose.logs.events import Log, LogEvent
from envfix.diagnose.logs.lines import LogLine
from envfix.knowledge.finding import Finding

Outcome = Literal["finished", "failed", "interrupted", "unfinished"]

# Fewer lines of progress after an error may have waited in a buffer, or be another rank's last.
_WENT_ON = 20
_MANY_LINES = 300  # of any kind, for programs whose progress has no known form
_OFTEN = 5
_CLOSING_LINES = 60
_CLOSING_LENGTH = 200


@dataclass(frozen=True)
class AttemptEnd:
    attempt: Attempt
    outcome: Outcome
    events: Sequence[LogEvent]  # those that the run did not get past, in order
    stop: LogEvent | None = None  # the first of them by which somebody ended the run
    nan_at: int | None = None  # the line from which the loss stayed NaN


def how_it_ended(attempt: Attempt) -> AttemptEnd:
    events = _not_outlived(attempt)
    if _are_routine(attempt, events):
        events = []
    stop = _stop(events)
    nan_at = attempt.log.progress.first_lasting_nan(attempt.start - 1, attempt.end)
    outcome: Outcome
    if stop and not _failed_by_itself(events, stop):
        outcome = "interrupted"
    elif events or nan_at is not None:
        outcome = "failed"
    elif _finished(attempt):
        outcome = "finished"
    else:
        outcome = "unfinished"
    return AttemptEnd(attempt, outcome, events, stop, nan_at)


def outcome_of_all(ends: Sequence[AttemptEnd], cause: Finding | None) -> Outcome:
    """Of a run with several files. One that has only standard error seldom shows a good end."""
    outcomes = {end.outcome for end in ends}
    if cause is None:
        is_cut_off = any(end.outcome == "unfinished" and _is_midway(end) for end in ends)
        return "finished" if "finished" in outcomes and not is_cut_off else "unfinished"
    was_only_stopped = "failed" not in outcomes and "interrupted" in outcomes
    return "interrupted" if was_only_stopped or cause.cause == "killed" else "failed"


def _is_midway(end: AttemptEnd) -> bool:
    attempt = end.attempt
    return attempt.log.progress.is_complete(attempt.start - 1, attempt.end) is False


def _not_outlived(attempt: Attempt) -> list[LogEvent]:
    """Whatever follows a final event in its own attempt, it stands."""
    first_final = next((event.at for event in attempt.events if event.force == "final"), None)
    kept: list[LogEvent] = []
    is_past = False  # the run got past a later event, and so past all before it
    for event in reversed(attempt.events):
        if event.force == "noise":
            continue
        if first_final is not None and event.at >= first_final:
            kept.append(event)
        elif not is_past:
            until = kept[-1].at if kept else min(attempt.end, len(attempt.log.lines))
            is_past = _went_on(attempt, event, until)
            is_noise = _python_ran_after(attempt, event, until) or _is_teardown(attempt, event)
            if not is_past and not is_noise:
                kept.append(event)
    return kept[::-1]


def _are_routine(attempt: Attempt, last: Sequence[LogEvent]) -> bool:
    """Whether the log stops among caught exceptions of kinds that the run often got past."""
    if not last or any(each.force == "final" or each.sure_sightings() for each in last):
        return False
    earlier = [each for each in attempt.events if each.force != "noise" and each.at < last[0].at]
    # A process that raises again has got past its last exception. Only a label shows that.
    latest = {each.line.stream: each for each in last}
    earlier += [each for each in last if each.line.stream and each is not latest[each.line.stream]]
    survived = Counter(each.raised.name for each in earlier if each.raised)
    names = [each.raised.name if each.raised else None for each in last]
    named = [name for name in names if name != ""]  # the log may stop within a traceback
    return bool(named) and all(name and survived[name] >= _OFTEN for name in named)


def _went_on(attempt: Attempt, event: LogEvent, until: int) -> bool:
    """Whether much output follows the event, or the run was midway before it and ended after it."""
    steps = attempt.log.progress.between(event.at, until, event.rank)
    if len(steps) >= _WENT_ON or until - event.at > _MANY_LINES:
        return True
    # Steps before the error show that those after it did not wait in a buffer.
    log = attempt.log
    was_midway = log.progress.is_complete(attempt.start - 1, event.at) is False
    if not was_midway or not steps or not log.progress.is_complete(event.at, until):
        return False
    return any(map(_closes_the_run, log.lines[steps[-1] : until]))


def _python_ran_after(attempt: Attempt, event: LogEvent, until: int) -> bool:
    """A script goes on after one of its commands has failed. It matters if that was the job."""
    if not event.is_report("complaint"):
        return False
    lines = attempt.log.lines[event.at + 1 : until]
    return any(re.search(rules.endings().python_ran, line.text) for line in lines)


def _is_teardown(attempt: Attempt, event: LogEvent) -> bool:
    """Ranks that have finished complain when the first of them leaves."""
    if event.role != "waiting" or event.sure_sightings() or (event.raised and event.raised.frames):
        return False
    steps = attempt.log.progress.between(attempt.start - 1, event.at)
    since = max(event.at - _MANY_LINES, *steps[-1:], attempt.start)
    return any(map(_closes_the_run, attempt.log.lines[since : event.at]))


def _closes_the_run(line: LogLine) -> bool:
    return bool(re.search(rules.endings().run_closings, line.text[:_CLOSING_LENGTH], re.IGNORECASE))


def _stop(events: Sequence[LogEvent]) -> LogEvent | None:
    """Once a task has failed, launchers stop the others themselves."""
    has_exited = False
    for event in events:
        is_late = bool(event.sure_sightings() or (event.report and event.report.comes_last))
        if event.role == "stop" and (is_late or not has_exited):
            return event
        has_exited = has_exited or event.is_report("exit")
    return None


def _failed_by_itself(events: Sequence[LogEvent], stop: LogEvent) -> bool:
    for event in events:
        if is_from_the_system(event):
            return True
        is_failure = event.force == "final" or bool(event.sure_sightings())
        if event.at < stop.at and event.role in ("own", "waiting") and is_failure:
            return True
    return False


def is_from_the_system(event: LogEvent) -> bool:
    """The kernel's, the driver's and the scheduler's word on memory or a GPU may come late."""
    return not event.raised and any(
        each.advisory.cause in ("host-oom", "gpu-hardware")
        and each.signature.confidence == "certain"
        for each in event.sightings
    )


def _began_again(log: Log, after: int, end: int) -> bool:
    is_midway = log.progress.is_complete(after, end) is False
    return is_midway or len(log.progress.between(after, end)) >= _WENT_ON


def _finished(attempt: Attempt) -> bool:
    log, words = attempt.log, rules.endings()
    end = min(attempt.end, len(log.lines))
    for event in attempt.events:
        if event.is_report("closing") and not _began_again(log, event.at, end):
            return True
    last_lines = range(max(attempt.start, end - _CLOSING_LINES), end)
    for index in last_lines:
        if _closes_the_run(log.lines[index]) and not _began_again(log, index, end):
            return True
    # The rest is also printed after a crash whose error went to another file.
    is_complete = log.progress.is_complete(attempt.start - 1, end)
    last_step = max(log.progress.between(attempt.start - 1, end), default=-1)
    if is_complete is False or (is_complete and last_step in last_lines):
        return is_complete
    if any(event.is_report("teardown") and event.at > last_step for event in attempt.events):
        return True
    return any(
        re.search(words.script_closings, log.lines[index].text, re.IGNORECASE)
        for index in last_lines[-8:]
        if index > last_step and len(log.lines[index].text) <= _CLOSING_LENGTH
    )
