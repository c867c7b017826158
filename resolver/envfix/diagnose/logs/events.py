"""Step 1 of a diagnosis: reads a log into events."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import ahocorasick_rs

from envfix.diagnose.logs import lines as log_lines
from envfix.diagnose.logs import rules, tracebacks
from envfix.diagnose.logs.lines import LogLine
from envfix.diagnose.logs.progress import LoggedProgress
from envfix.diagnose.logs.rules import EndingLine, ReportKind
from envfix.diagnose.logs.tracebacks import LoggedException, TracebackFrame
from envfix.diagnose.signatures import Sighting, counts
from envfix.knowledge.conditions import Situation
from envfix.knowledge.database import Database
from envfix.knowledge.patterns import Patterns
from envfix.packages.stack import Package, Stack

# "final": a process ended here. "provisional": it did unless the log goes on. "noise": it did not.
Force = Literal["final", "provisional", "noise"]
# "own": something went wrong here. "waiting": this is what ranks say when another is missing.
# "echo": it only passes on that something else failed. "stop": somebody ended the run.
Role = Literal["own", "waiting", "echo", "stop"]

_FORCES: dict[ReportKind, Force] = {
    "exit": "final",
    "crash": "final",
    "stop": "final",
    "refusal": "final",
    "complaint": "provisional",
    "message": "provisional",
    "dump": "provisional",
    "closing": "noise",
    "teardown": "noise",
}
_WAITING = ("collective-mismatch", "rendezvous", "network", "p2p-hang", "hang")
_INTERRUPTS = ("KeyboardInterrupt", "BdbQuit", "SignalException", "Abort")
_WARNING = re.compile(r"Warning: ?|\bWARNING\b|\[(?:WARN|warn)|(?:^|[ \[])W[0-9 ][0-9]{0,3} ?\S+ ")
_MESSAGE_LINES = 8
_RETRIES = 3
_RETRYING = EndingLine("complaint", ("",))
_GAVE_UP = EndingLine("message", ("",), finding="program-gave-up")
_LAST_LINES = 8
_LINES_OF_A_TRACEBACK = 60
_MOST_EVENTS = 4000  # the last ones
_VERSION_PATTERNS = {
    "python": (r"\bPython(?: version:)? (3\.[0-9]{1,2}\.[0-9]{1,2})\b", r"/python(3\.[0-9]{1,2})/"),
    "torch": (r"\b(?:PyTorch version:? |torch(?:==|-))([12]\.[0-9]{1,2}\.[0-9]{1,2})",),
    "nccl": (r"\bNCCL version (2\.[0-9]{1,2}\.[0-9]{1,2})",),
}
_MOST_PATCHES = 30


@dataclass
class LogEvent:
    at: int  # the index of its line
    line: LogLine
    force: Force
    role: Role = "own"
    raised: LoggedException | None = None
    report: EndingLine | None = None
    sightings: list[Sighting] = field(default_factory=list)  # their offsets are indexes of lines

    @property
    def rank(self) -> int | None:
        return self.raised.rank if self.raised else self.line.rank

    @property
    def text(self) -> str:
        return self.raised.text if self.raised else self.line.text

    def is_report(self, kind: ReportKind) -> bool:
        return self.report is not None and self.report.kind == kind

    def sure_sightings(self) -> list[Sighting]:
        return [
            each
            for each in self.sightings
            if each.signature.confidence != "possible" and each.advisory.severity != "info"
        ]


@dataclass(frozen=True)
class Log:
    name: str
    lines: Sequence[LogLine]
    events: list[LogEvent]
    progress: LoggedProgress
    situations: Sequence[Situation]  # each that is possible

    @functools.cached_property
    def troubled(self) -> set[int]:
        """The indexes of the lines that tell of a failure."""
        return {event.at for event in self.events if event.force != "noise"}


class SignatureSearch:
    def __init__(self, db: Database, situations: Sequence[Situation]) -> None:
        self._db, self._situations = db, situations
        self._signatures = [
            (advisory, signature)
            for advisory in db.advisories.values()
            for signature in advisory.signatures
        ]
        known = [*rules.endings().reports, EndingLine("complaint", db.log_patterns.failures)]
        self._reports = [(text, report) for report in known for text in report.texts]
        needles = [signature.text for _, signature in self._signatures]
        self._automaton = ahocorasick_rs.AhoCorasick(needles + [text for text, _ in self._reports])
        self._counts: dict[int, bool] = {}

    def in_line(self, line: LogLine, index: int) -> tuple[list[Sighting], EndingLine | None]:
        """The prefix is searched too, in case it has taken in the start of a message."""
        whole = line.prefix + line.text
        matches = self._automaton.find_matches_as_indexes(whole, overlapping=True)
        sightings: list[Sighting] = []
        for number in sorted({number for number, _, _ in matches}):
            if number >= len(self._signatures):
                _, report = self._reports[number - len(self._signatures)]
                if re.search(report.pattern, line.text) or re.search(report.pattern, whole):
                    return sightings, report
                continue
            advisory, signature = self._signatures[number]
            has_all = all(part in whole for part in signature.also)
            if has_all and not any(part in line.text for part in signature.unless):
                shown = line.text if signature.text in line.text else whole
                sighting = Sighting(advisory, signature, shown.strip(), index)
                if self._may_apply(number, sighting):
                    sightings.append(sighting)
        return sightings, None

    def _may_apply(self, number: int, sighting: Sighting) -> bool:
        if number not in self._counts:
            self._counts[number] = any(
                counts(self._db, sighting, situation) for situation in self._situations
            )
        return self._counts[number]


def read(db: Database, name: str, text: str, situation: Situation | None = None) -> Log:
    """Without a `situation`, the log is asked for its versions."""
    lines = log_lines.split(text)
    situations = [situation] if situation else _situations_in(text)
    search = SignatureSearch(db, situations)
    all_raised = tracebacks.exceptions(db.log_patterns, lines)
    events = [_exception(search, lines, raised) for raised in all_raised[-_MOST_EVENTS:]]
    all_frames = [frame for raised in all_raised for each in raised.chain for frame in each.frames]
    frames = {frame.at for frame in all_frames}
    sources = {frame.source_at for frame in all_frames if frame.source_at is not None}
    taken = {each.at for raised in all_raised for each in raised.chain}
    messages = {at: event for event in events for at in _message_lines(lines, event, taken, frames)}

    for index, line in enumerate(lines):
        if index in taken or (index in sources and line.text.startswith("    ")):
            continue  # source code may quote any error
        sightings, report = search.in_line(line, index)
        if index in messages and not report:
            messages[index].sightings += sightings
        elif sightings or report:
            events.append(_one_line(lines, index, sightings, report))
    events.sort(key=lambda event: event.at)
    _mark_endless_retries(events)
    for event in events:
        event.role = _role(db.log_patterns, event)
    others = taken | frames | sources | {event.at for event in events}
    progress = LoggedProgress(lines, others)
    events += _last_words(lines, events, progress, others)
    events.sort(key=lambda event: event.at)
    return Log(name, lines, _bounded(events), progress, situations)


def _last_words(
    lines: Sequence[LogLine], events: Sequence[LogEvent], progress: LoggedProgress, known: set[int]
) -> list[LogEvent]:
    """`sys.exit("Error: ...")` leaves one line, before the log's end or the other ranks' errors."""
    finals = [event for event in events if event.force == "final"]
    if any(event.role in ("own", "stop") for event in finals):
        return []
    if finals:
        start, end = finals[0].at - _LINES_OF_A_TRACEBACK, finals[0].at
    else:
        start, end = max([len(lines) - _LAST_LINES, *progress.indexes[-1:]]), len(lines)
    return [
        LogEvent(index, lines[index], "provisional", report=_GAVE_UP)
        for index in range(max(0, start), end)
        if index not in known and re.search(rules.endings().last_words, lines[index].text)
    ]


def _exception(
    search: SignatureSearch, lines: Sequence[LogLine], raised: LoggedException
) -> LogEvent:
    event = LogEvent(raised.at, lines[raised.at], "provisional", raised=raised)
    for each in raised.chain:
        # Terminals and boxed tracebacks break an exception's message into lines.
        line = lines[each.at]
        rest = [other.text for other in lines[each.at + 1 : each.at + 4] if _continues(line, other)]
        for text in (each.text, " ".join([line.text, *map(str.strip, rest[:1])])):
            if sightings := search.in_line(line._replace(text=text), each.at)[0]:
                event.sightings += sightings
                break
    frames = [frame for each in raised.chain for frame in each.frames]
    event.sightings = [each for each in event.sightings if _may_come_from(each, frames)]
    if raised.ignored and not (frames and frames[0].is_outermost):
        event.force = "noise"
    elif any(frame.is_outermost for frame in frames) or _is_interrupt(raised):
        event.force = "final"
    elif "WARN" in event.line.prefix or (_is_in_thread(frames) and not event.sure_sightings()):
        event.force = "noise"
    return event


def _may_come_from(sighting: Sighting, frames: Sequence[TracebackFrame]) -> bool:
    """Several libraries may miss the same name. What was measured of one says nothing of others."""
    library = sighting.advisory.measured_library
    if not library or not frames:
        return True
    folder = library.replace("-", "_")
    return any(folder in re.split(r"[/\\]", frame.file) for frame in frames)


def _is_in_thread(frames: Sequence[TracebackFrame]) -> bool:
    """A process outlives its threads. Those of loggers often die noisily at its exit."""
    return any(frame.function == "_bootstrap_inner" for frame in frames)


def _continues(first: LogLine, other: LogLine) -> bool:
    return other.stream == first.stream and not re.match(r"[\w.]*(Error|Exception)\b", other.text)


def _message_lines(
    lines: Sequence[LogLine], event: LogEvent, exceptions: set[int], frames: set[int]
) -> Iterator[int]:
    """The lines below an exception that may be the rest of its message."""
    for raised in event.raised.chain if event.raised and event.force != "noise" else ():
        for index in range(raised.at + 1, min(raised.at + _MESSAGE_LINES, len(lines))):
            if index in exceptions or index in frames:
                break
            if lines[index].stream == event.line.stream and not _WARNING.search(lines[index].text):
                yield index


def _one_line(
    lines: Sequence[LogLine], index: int, sightings: list[Sighting], report: EndingLine | None
) -> LogEvent:
    event = LogEvent(index, lines[index], "noise", report=report, sightings=sightings)
    if report:
        event.force = _FORCES[report.kind]
    if event.force == "noise" and event.sure_sightings() and not _is_in_warning(lines, index):
        event.force = "provisional"
    return event


def _mark_endless_retries(events: Sequence[LogEvent]) -> None:
    """A run that repeats one complaint about reaching the others may never have got past it."""
    for last in range(_RETRIES, len(events) + 1):
        row = events[last - _RETRIES : last]
        if row[-1].at - row[0].at > 2 * _RETRIES or any(each.raised for each in row):
            continue
        causes = {each.sightings[0].advisory.cause if each.sightings else None for each in row}
        if causes == {"rendezvous"} and row[-1].force == "noise":
            row[-1].force, row[-1].report = "provisional", _RETRYING


def _is_in_warning(lines: Sequence[LogLine], index: int) -> bool:
    """A warning may take several lines, and Python shows its `warn` call below them."""
    line = lines[index]
    if _WARNING.search(line.text) or re.search(rules.endings().handled, line.text):
        return True
    above = [each.text for each in lines[max(0, index - 12) : index] if each.stream == line.stream]
    below = [each.text for each in lines[index + 1 : index + 12] if each.stream == line.stream]
    if above and above[-1].endswith("Warning:"):
        return True
    is_opened = any("Warning:" in text for text in above)
    return is_opened and any(re.match(r"\s+(warnings\.)?warn\(", text) for text in below)


def _role(patterns: Patterns, event: LogEvent) -> Role:
    causes = {each.advisory.cause for each in event.sure_sightings()}
    if causes == {"killed"} or (event.raised and _is_interrupt(event.raised)):
        return "stop"
    if causes:
        return "waiting" if causes.issubset(_WAITING) else "own"
    if event.is_report("stop"):
        return "stop"
    if event.is_report("exit"):
        return "echo"
    if event.report and event.report.finding == "unknown-failure":
        return "waiting" if event.is_report("crash") else "echo"
    if not event.raised:
        return "own"
    telling = [each for each in event.raised.chain if not is_echo(patterns, each)]
    if not telling:
        return "echo"
    return "waiting" if re.search(rules.exceptions().between_ranks, telling[-1].text) else "own"


def is_echo(patterns: Patterns, raised: LoggedException) -> bool:
    """Whether it only carries another exception, or follows from another process's death."""
    innermost = raised.frames[-1].file if raised.frames else ""
    if any("urllib" in frame.file or "http" in frame.file for frame in raised.frames[-4:]):
        return False  # a server's connection may be reset too
    if "EOF when reading a line" in raised.text:
        return False  # from the keyboard, not from another process
    if innermost.endswith("torch/serialization.py"):
        return False  # the end of a file, not of a pipe
    return (
        not raised.name
        or any(part in raised.text for part in (*patterns.wrappers, *patterns.aftermath))
        or bool(re.search(rules.endings().carriers, raised.text))
        or innermost.endswith(patterns.aftermath_files)
    )


def _is_interrupt(raised: LoggedException) -> bool:
    return any(each.name.rpartition(".")[2] in _INTERRUPTS for each in raised.chain)


def _bounded(events: list[LogEvent]) -> list[LogEvent]:
    """Of very many, the first and the last."""
    del events[_MOST_EVENTS // 4 : -_MOST_EVENTS]
    return events


def _situations_in(log: str) -> list[Situation]:
    """Each that the log leaves possible.

    A path names Python's minor version only, so there is one for every patch.
    """
    packages = {}
    for name, patterns in _VERSION_PATTERNS.items():
        found = _first_matches(patterns, log)
        if len(found) == 1:  # a launcher and its job may run on different ones
            packages[name] = found.pop()
    python = packages.pop("python", None)
    others = tuple(Package(name, number) for name, number in packages.items())
    if python is None:
        return [Situation(stack=Stack(others))]
    if python.count(".") == 2:
        patches = [python]
    else:
        patches = [f"{python}.{patch}" for patch in range(_MOST_PATCHES)]
    return [Situation(stack=Stack((Package("python", patch), *others))) for patch in patches]


def _first_matches(patterns: tuple[str, ...], log: str) -> set[str]:
    """What the first pattern that matches at all finds."""
    for pattern in patterns:
        if found := set(re.findall(pattern, log)):
            return found
    return set()
