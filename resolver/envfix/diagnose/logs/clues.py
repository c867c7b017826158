"""Step 3 of a diagnosis: what each event says of the cause, and which to believe first."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import get_args

from envfix.base.text import duration
from envfix.diagnose.logs import rules
from envfix.diagnose.logs.blame import blame, evidence_of
from envfix.diagnose.logs.events import Log, LogEvent
from envfix.diagnose.logs.lines import quoted
from envfix.diagnose.logs.outcome import AttemptEnd, is_from_the_system
from envfix.diagnose.logs.progress import time_of
from envfix.diagnose.logs.tracebacks import LoggedException
from envfix.diagnose.signatures import Sighting
from envfix.knowledge.advisory import Signature
from envfix.knowledge.conditions import match_of
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Confidence, Finding
from envfix.knowledge.observations import observed
from envfix.knowledge.patterns import Stuck

_NEAR = 40  # lines
_MOST_CLUES = 200  # of the events that ended the run, and again of the others
_SHORTEST_STALL = 900  # seconds
_TIMES_THE_LONGEST_PAUSE = 10
_STACK_LINES = 2000
_ADVANCING = 3  # lines of progress


class Weight(IntEnum):
    """The lightest clue names the cause; among equals, the earliest."""

    OWN = 0  # something went wrong in this process
    WAITING = 1  # a time-out or a bare crash, which another rank's error would explain
    STOP = 2
    STRAY = 3  # an error before the end that seems to have nothing to do with it
    ECHO = 4
    # The rest cannot have ended the run, but may explain what did.
    WARNED = 5
    POSSIBLE = 6
    SURVIVED = 7
    HARMLESS = 8


@dataclass(frozen=True)
class Clue:
    weight: Weight
    finding: Finding
    log: Log
    at: int  # the index of its line
    event: LogEvent | None = None
    signature: Signature | None = None  # if an advisory's text gave it
    raised: LoggedException | None = None

    @property
    def rank(self) -> int | None:
        return self.event.rank if self.event else self.log.lines[self.at].rank

    @property
    def quote(self) -> str:
        return quoted((self.event and self.event.text) or self.log.lines[self.at].text)

    @property
    def is_fatal(self) -> bool:
        return self.weight <= Weight.ECHO


def clues_in(db: Database, end: AttemptEnd) -> list[Clue]:
    log = end.attempt.log
    clues: list[Clue] = []
    for event in end.events[:_MOST_CLUES]:
        if not _follows_from_the_stop(end, event):
            clues += _of_ending_event(db, end, event)
    ended = {event.at for event in end.events}
    others = [event for event in end.attempt.events if event.at not in ended]
    for event in others[:_MOST_CLUES] + others[_MOST_CLUES:][-_MOST_CLUES:]:
        clues += _of_other_event(db, log, event)
    if end.nan_at is not None:
        evidence = (f"first: {quoted(log.lines[end.nan_at].text, 'nan')}",)
        clues.append(Clue(Weight.OWN, observed("loss-not-finite", evidence), log, end.nan_at))
    return clues


def in_order(clues: Sequence[Clue]) -> list[Clue]:
    """The likeliest first. Between files only times can tell what came earlier."""
    fatal = [clue for clue in clues if clue.weight == Weight.OWN]
    times = [time_of(clue.log.lines[clue.at]) for clue in fatal]
    if len({id(clue.log) for clue in fatal}) < 2 or not all(times):
        return sorted(clues, key=lambda clue: (clue.weight, clue.at))
    by_time = sorted(fatal, key=lambda clue: (time_of(clue.log.lines[clue.at]), clue.at))
    return by_time + in_order([clue for clue in clues if clue.weight != Weight.OWN])


def root_of(clues: Sequence[Clue]) -> Clue | None:
    """The earliest event that explains the ending. `clues` are sorted, the likeliest first."""
    if not clues or not clues[0].is_fatal:
        return None
    first = clues[0]
    return next((clue for clue in clues[1:] if _explains(clue, first)), first)


def _explains(clue: Clue, first: Clue) -> bool:
    """Whether `clue` says why `first` happened, although it weighs more or came later."""
    if not clue.signature or clue.weight == Weight.HARMLESS:
        return False
    is_sure = clue.is_fatal and clue.finding.confidence != "possible"
    if first.finding.cause == "numerics":
        return is_sure and clue.weight == Weight.OWN and clue.finding.cause != "user-code"
    if first.weight == Weight.STOP:
        return is_sure and clue.finding.cause == "killed" and not first.signature
    if not first.signature and clue.event and is_from_the_system(clue.event):
        return True
    is_before = clue.log is not first.log or clue.at <= first.at
    if first.finding.cause == "unknown":
        is_crash = first.event is not None and first.event.is_report("crash")
        if is_sure and is_crash and clue.quote.startswith("what():"):
            return True  # C++ says why it terminates on the next line
        if is_sure:
            is_sigkill = clue.finding.id == "host-oom-sigkill"  # launchers send that too
            return is_before or (clue.weight == first.weight and not is_crash and not is_sigkill)
        if clue.log is first.log and abs(first.at - clue.at) <= _NEAR:
            return clue.finding.cause != "killed"
        if first.weight == Weight.ECHO and _is_last_error(clue):
            return True
    # A warning such as "the driver is too old" explains only errors about the same thing.
    topic = rules.exceptions().topics.get(clue.finding.cause)
    is_vague = first.finding.cause in ("unknown", "user-code", "gpu-assignment")
    if not topic or not is_vague or not is_before or clue.weight == Weight.POSSIBLE:
        return False
    return bool(first.event and re.search(topic, first.event.text))


def _is_last_error(clue: Clue) -> bool:
    """Whether the log shows no work after this known error, however many lines follow it."""
    if clue.weight != Weight.WARNED or not clue.event or clue.event.force == "noise":
        return False
    return not clue.log.progress.between(clue.at, len(clue.log.lines), clue.rank)


def _follows_from_the_stop(end: AttemptEnd, event: LogEvent) -> bool:
    if not end.stop:
        return event.role == "stop"  # a launcher's own doing
    return event.at > end.stop.at and event.role != "stop" and not is_from_the_system(event)


def _of_ending_event(db: Database, end: AttemptEnd, event: LogEvent) -> Iterator[Clue]:
    log, weight = end.attempt.log, _weight(end, event)
    sightings = _likeliest_first(db, log, event.sightings)
    is_first_dump = event.is_report("dump") and event is _first_dump(end)
    if (event is end.stop or is_first_dump) and (stall := stall_before(db, end, event)):
        yield Clue(min(weight, Weight.WAITING), stall, log, event.at, event)
    elif event.is_report("dump"):
        return
    sure = [each for each in sightings if each in event.sure_sightings()]
    if event.role == "stop":
        sure = [each for each in sightings if each.advisory.cause == "killed"]
    telling = sure[0] if sure else None
    if not telling:
        own = _own_clue(db, weight, log, event)
        telling = next((each for each in sightings if _says_more(each, own)), None)
    yield _signature_clue(weight, log, event, telling) if telling else own
    for sighting in sightings:
        if sighting is not telling:
            yield _signature_clue(_side_weight(sighting), log, event, sighting)


def _says_more(sighting: Sighting, own: Clue) -> bool:
    """A text that only hints at an advisory is still more than the place of an exception."""
    if not own.raised or sighting.offset != own.raised.at or sighting.advisory.severity == "info":
        return False
    return own.finding.cause in ("user-code", "unknown", sighting.advisory.cause)


def _first_dump(end: AttemptEnd) -> LogEvent | None:
    """After a crash, faulthandler dumps the stacks too."""
    if any(event.is_report("crash") for event in end.events):
        return None
    return next(event for event in end.events if event.is_report("dump"))


def _weight(end: AttemptEnd, event: LogEvent) -> Weight:
    if event.role == "echo":
        return Weight.ECHO
    if event.role == "stop":
        return Weight.STOP
    if event.is_report("message") and not event.sure_sightings():
        return Weight.STRAY  # an exception says more
    if event.force == "provisional" and not is_from_the_system(event) and _is_stray(end, event):
        return Weight.STRAY
    return Weight.OWN if event.role == "own" else Weight.WAITING


def _is_stray(end: AttemptEnd, event: LogEvent) -> bool:
    """Whether the program outlived this error, to end on another or to be stopped."""
    later = (each for each in end.events if each.at > event.at and each.force == "final")
    ender = next((each for each in later if each.role in ("own", "stop")), None)
    if ender is None or not (ender.raised or ender.role == "stop" or ender.is_report("refusal")):
        return False
    if any(each.force == "final" and each.at < ender.at for each in end.events):
        return False  # an uncaught exception announced this one
    if not event.sure_sightings():
        return True
    has_worked = bool(end.attempt.log.progress.between(event.at, ender.at, event.rank))
    return has_worked or (ender.role == "own" and ender.at - event.at > 5 * _NEAR)


def _own_clue(db: Database, weight: Weight, log: Log, event: LogEvent) -> Clue:
    if event.raised and event.role == "stop":
        finding = observed("interrupted", evidence_of(event.raised))
        return Clue(weight, finding, log, event.at, event)
    if event.raised:
        finding, raised = blame(db.log_patterns, event.raised)
        return Clue(weight, finding, log, event.at, event, raised=raised)
    assert event.report, "a line without a sure signature ends a run only as a report"
    report, evidence = event.report, [quoted(event.text, event.report.texts[0])]
    if db.advisories[report.finding].kind != "observation":
        finding = db.advisories[report.finding].finding(evidence, "likely")
    else:
        confidence: Confidence = "possible" if report.finding == "unknown-failure" else "likely"
        finding = observed(report.finding, evidence, confidence, report.variant)
    if event.is_report("crash"):
        finding = _with_stack(finding, log, event)
    return Clue(weight, finding, log, event.at, event)


def _with_stack(finding: Finding, log: Log, event: LogEvent) -> Finding:
    """faulthandler prints the innermost frame first."""
    below = (line.text for line in log.lines[event.at + 1 : event.at + _NEAR])
    frames = [text for text in below if re.match(r'\s*File ".*", line [0-9]+ in ', text)]
    own = [text for text in frames if not re.search("-packages/|/lib/python", text)]
    if not frames or finding.id != "unknown-failure":
        return finding
    shown = map(quoted, dict.fromkeys([frames[0], *own[:1]]))
    return observed(finding.id, [*finding.evidence, *shown], "possible", variant="crash-at")


def _of_other_event(db: Database, log: Log, event: LogEvent) -> Iterator[Clue]:
    for sighting in _likeliest_first(db, log, event.sightings):
        yield _signature_clue(_side_weight(sighting), log, event, sighting)
    if event.force == "noise" or event.sure_sightings():
        return
    if event.raised and event.raised.frames:
        finding = observed("exception-survived", evidence_of(event.raised), "possible")
        yield Clue(Weight.SURVIVED, finding, log, event.at, event)
    elif event.is_report("message") or (event.is_report("complaint") and event.role == "own"):
        yield _own_clue(db, Weight.SURVIVED, log, event)


def _side_weight(sighting: Sighting) -> Weight:
    if sighting.advisory.severity == "info":
        return Weight.HARMLESS
    return Weight.POSSIBLE if sighting.signature.confidence == "possible" else Weight.WARNED


def _signature_clue(weight: Weight, log: Log, event: LogEvent, sighting: Sighting) -> Clue:
    signature = sighting.signature
    evidence = [quoted(sighting.line, signature.text)]
    finding = sighting.advisory.finding(evidence, signature.confidence)
    if event.raised and finding.cause in ("user-code", "gpu-oom") and weight == Weight.OWN:
        own = [quoted(frame.text) for frame in event.raised.frames if not frame.is_library]
        finding = replace(finding, evidence=(*finding.evidence, *own[-1:]))
    return Clue(weight, finding, log, event.at, event, signature, event.raised)


def _likeliest_first(db: Database, log: Log, sightings: Sequence[Sighting]) -> list[Sighting]:
    """A sure text first, then an advisory that is known to apply, then the earlier."""

    def rank(sighting: Sighting) -> tuple[int, bool, int]:
        confidence = get_args(Confidence).index(sighting.signature.confidence)
        applies = any(match_of(db, sighting.advisory, each) for each in log.situations)
        return confidence, not applies, sighting.offset

    return sorted(sightings, key=rank) if len(sightings) > 1 else list(sightings)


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
