"""The exceptions in a log, each with the frames above it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from envfix.diagnose.logs.lines import LogLine
from envfix.knowledge.patterns import Patterns

_FRAME = re.compile(
    r'\s*File "([^"]+)", line [0-9]+(?:, in (\S+))?'
    r"|\s*(?:File )?(\S+\.py)(?::[0-9]+,?)? in (\S+)"  # rich's and IPython's
)
_NAME = r"(?:[A-Za-z_]\w*\.)*(?:\w*(?:Error|Exception)|KeyboardInterrupt|StopIteration|Empty)"
_RAISED = re.compile(rf"\s*({_NAME})(?:\([\w.]+\))?(?:: ?(.*))?$")
# These two count only below a frame. Python writes the name, the colon and the message one by
# one, so another process's text may come between them.
_ANY_NAME = re.compile(r"((?:[A-Za-z_]\w*\.)+\w+|[A-Z]\w*[a-z]\w*(?=: ))(?:: ?(.*))?$")
_TORN = re.compile(r"\s*((?:[a-z_]\w*\.)*[A-Z]\w*?(?:Error|Exception|Interrupt))(?!\()")
_LINES_BELOW_FRAME = 4
_LINES_IN_A_BOX = 400  # rich shows source and variables below a frame
_HEADER = "Traceback (most recent call last"
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_SPAWNED = re.compile(r"-- Process ([0-9]{1,9}) terminated")
_LIBRARY = re.compile(r"-packages[/\\]|/lib/python|\\lib\\|^<frozen|\.pyx$|/transformers_modules/")
_COMMAND = re.compile(r"/bin/[\w-]+$")
_MESSAGE_LINES = 3


@dataclass(slots=True)
class TracebackFrame:
    at: int
    text: str
    file: str
    function: str
    source: str = ""
    source_at: int | None = None  # other processes' lines may lie between a frame and its source

    @property
    def is_library(self) -> bool:
        """A package's command, such as torchrun, counts too."""
        return bool(_LIBRARY.search(self.file) or _COMMAND.search(self.file))

    @property
    def is_outermost(self) -> bool:
        """Whether a program starts here. A caught exception's frames start at its `try`."""
        is_script = self.function == "<module>" and not _LIBRARY.search(self.file)
        return is_script or self.function == "_run_module_as_main"


@dataclass(slots=True)
class LoggedException:
    name: str  # empty if the traceback is cut short
    at: int  # the index of its line
    text: str
    frames: list[TracebackFrame]
    rank: int | None
    ignored: bool  # Python or a library printed it, and went on
    context: "LoggedException | None" = None  # the exception that was being handled

    @property
    def chain(self) -> list["LoggedException"]:
        """The exceptions that led to this one, and then itself."""
        chain = [self]
        while earlier := chain[-1].context:
            chain.append(earlier)
        return chain[::-1]

    @property
    def message(self) -> str:
        return self.text.partition(":")[2].strip()


@dataclass
class _Stream:
    frames: list[TracebackFrame] = field(default_factory=list)
    header: int | None = None  # where the open traceback began
    since_frame: int = 0  # lines since the last of `frames`
    last: LoggedException | None = None
    message_lines: int = 0  # how many more may belong to `last`
    context: LoggedException | None = None
    rank: int | None = None
    ignored_at: int | None = None


def exceptions(patterns: Patterns, lines: Sequence[LogLine]) -> list[LoggedException]:
    """Of exceptions that led to one another, only the last is listed."""
    found: list[LoggedException] = []
    streams: dict[str, _Stream] = {}
    ignoring = re.compile("|".join(map(re.escape, patterns.ignored)) or "$^")
    for index, line in enumerate(lines):
        stream = streams.get(line.stream) or streams.setdefault(line.stream, _Stream())
        if _is_part_of_traceback(stream, index, line.text):
            stream.message_lines = 0
        elif ignoring.search(line.text):
            stream.ignored_at, stream.message_lines = index, 0
        elif name := _name_raised(line.text, stream):
            raised = _close(stream, name, index, line)
            found.append(raised)
            streams[line.stream] = _Stream(last=raised, rank=stream.rank)
            if raised.text.endswith(":"):
                streams[line.stream].message_lines = _MESSAGE_LINES
        else:
            _add_other_line(stream, index, line.text)
    for stream in streams.values():
        if stream.header is not None and (stream.frames or stream.header >= len(lines) - 3):
            at = stream.frames[-1].at if stream.frames else stream.header
            found.append(_close(stream, "", at, lines[at]))
    contexts = {raised.context.at for raised in found if raised.context}
    return sorted((each for each in found if each.at not in contexts), key=lambda each: each.at)


def _is_part_of_traceback(stream: _Stream, index: int, text: str) -> bool:
    if frame := _FRAME.match(text):
        file = (frame[1] or frame[3]).replace("\\", "/")
        stream.frames.append(TracebackFrame(index, text.strip(), file, frame[2] or frame[4] or ""))
        stream.since_frame = 0
    elif _HEADER in text:
        if stream.header is None or stream.since_frame > _LINES_BELOW_FRAME:
            stream.frames = []  # those were a stack that something printed
        stream.header, stream.since_frame = index, 0
    elif any(marker in text for marker in _CHAINED):
        stream.context = stream.last
    elif spawned := _SPAWNED.search(text):
        stream.rank = int(spawned[1])
    else:
        return False
    return True


def _add_other_line(stream: _Stream, index: int, text: str) -> None:
    stream.since_frame += 1
    if stream.frames and stream.since_frame == 1:
        stream.frames[-1].source = text.strip()
        stream.frames[-1].source_at = index
    elif stream.last and stream.message_lines:
        stream.last.text += " " + text.strip()
        stream.message_lines -= 1
    if stream.since_frame > _LINES_IN_A_BOX:
        stream.frames, stream.header = [], None


def _close(stream: _Stream, name: str, index: int, line: LogLine) -> LoggedException:
    start = stream.frames[0].at if stream.frames else index
    is_announced = stream.ignored_at is not None and start - stream.ignored_at <= _LINES_BELOW_FRAME
    return LoggedException(
        name=name,
        at=index,
        text=line.text.strip() if name else "",
        frames=stream.frames,
        rank=stream.rank if line.rank is None else line.rank,
        ignored=is_announced or bool(stream.context and stream.context.ignored),
        context=stream.context,
    )


def _name_raised(text: str, stream: _Stream) -> str | None:
    """The name of the exception that this line reports, if it reports one."""
    if known := _RAISED.match(text):
        name, message = known.groups()
        if stream.frames:
            is_source_line = stream.since_frame == 0 and text[0].isspace() and message is None
            return None if is_source_line else _untorn(name)
        if name == "Error":  # alone, that is how any program complains, also when it goes on
            return None
        return name if message is not None or name == "KeyboardInterrupt" else None
    if not stream.frames or stream.since_frame > _LINES_BELOW_FRAME or text[0].isspace():
        return None
    other = _ANY_NAME.match(text)
    if other and stream.header is not None and not other[1].endswith("Warning"):
        return other[1]
    torn = _TORN.match(text)
    return torn[1] if torn else None


def _untorn(name: str) -> str:
    """ "KeyErrorKeyError" is what two processes make of one name."""
    repeated = re.fullmatch(r"(.+?)\1+", name)
    return repeated[1] if repeated else name
