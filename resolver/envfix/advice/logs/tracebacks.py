"""The exceptions in a log, each with the frames above it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from envfix.advice.logs.lines import Line
from envfix.advice.logs.patterns import Patterns

_FRAME = re.compile(r'\s*File "([^"]+)", line [0-9]+|\s*(?:File )?(\S+\.py)(?::[0-9]+,?)? in \S')
_NAME = r"(?:[A-Za-z_]\w*\.)*(?:\w*(?:Error|Exception)|KeyboardInterrupt|StopIteration|Empty)"
_RAISED = re.compile(rf"\s*({_NAME})(?:\([\w.]+\))?(?:: ?(.*))?$")
# This counts only straight below a frame.
_ANY_NAME = re.compile(r"((?:[A-Za-z_]\w*\.)*[A-Z]\w*[a-z]\w*)(?:: (.*))?$")
_LINES_BELOW_FRAME = 4
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_SPAWNED = re.compile(r"-- Process ([0-9]+) terminated")
_MESSAGE_LINES = 6


@dataclass
class Raised:
    name: str
    at: int  # the index of its line
    end: int  # the first line after its message
    text: str
    frames: list[Line]
    rank: int | None
    chain: int  # equal for exceptions that led to one another
    ignored: bool

    @property
    def innermost_file(self) -> str:
        if self.frames and (found := _FRAME.match(self.frames[-1].text)):
            return (found[1] or found[2]).replace("\\", "/")
        return ""


@dataclass
class _Stream:
    frames: list[Line] = field(default_factory=list)
    since_frame: int = 0  # lines since the last of `frames`; it means nothing while there is none
    open: Raised | None = None
    chain: int | None = None
    last_chain: int | None = None
    rank: int | None = None
    ignored: bool = False


def exceptions(lore: Patterns, lines: Sequence[Line]) -> list[Raised]:
    found: list[Raised] = []
    streams: dict[str, _Stream] = {}
    for index, line in enumerate(lines):
        stream = streams.setdefault(line.stream, _Stream())
        text = line.text
        if not text.strip():
            continue
        stream.since_frame += 1
        if _FRAME.match(text):
            stream.frames.append(line)
            stream.since_frame = 0
            stream.open = None
        elif "Traceback (most recent call" in text:
            stream.open = None
        elif any(marker in text for marker in _CHAINED):
            stream.chain = stream.last_chain
            stream.open = None
        elif any(marker in text for marker in lore.ignored):
            stream.ignored = True
            stream.open = None
        elif spawned := _SPAWNED.search(text):
            stream.rank = int(spawned[1][:9])
            stream.open = None
        elif name := _raised(text, stream):
            raised = Raised(
                name=name,
                at=index,
                end=index + 1,
                text=text.strip(),
                frames=stream.frames,
                rank=stream.rank if line.rank is None else line.rank,
                chain=index if stream.chain is None else stream.chain,
                ignored=stream.ignored,
            )
            found.append(raised)
            # The traceback is over. Only these outlast it.
            streams[line.stream] = _Stream(open=raised, last_chain=raised.chain, rank=stream.rank)
        elif (
            stream.open
            and index - stream.open.at <= _MESSAGE_LINES
            and stream.open.text.endswith(":")
        ):
            stream.open.text += " " + text.strip()
            stream.open.end = index + 1
    return found


def _raised(text: str, stream: _Stream) -> str | None:
    """The name of the exception that this line reports, if it reports one."""
    if known := _RAISED.match(text):
        name, message = known.groups()
        if stream.frames:
            is_source_line = stream.since_frame == 1 and text[0].isspace() and message is None
            return None if is_source_line else name
        if name == "Error":  # alone, that is how any program complains, also when it goes on
            return None
        if message is not None or name == "KeyboardInterrupt":
            return name
        return None
    is_below_frame = stream.frames and stream.since_frame <= _LINES_BELOW_FRAME
    if is_below_frame and (other := _ANY_NAME.match(text)):
        name, message = other.groups()
        if not name.endswith("Warning") and (message or "." in name):
            return name
    return None
