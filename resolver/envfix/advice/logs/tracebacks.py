"""The exceptions in a log, each with the frames above it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from envfix.advice.logs.lines import Line
from envfix.advice.logs.patterns import Patterns

_FRAME = re.compile(r'\s*File "([^"]+)", line [0-9]+|\s*(?:File )?(\S+\.py)(?::[0-9]+,?)? in \S')
_NAME = r"(?:[A-Za-z_]\w*\.)*(?:\w*(?:Error|Exception)|KeyboardInterrupt|StopIteration|Empty)"
_RAISED = re.compile(rf"\s*({_NAME})(?:\([\w.]+\))?(?:: ?(.*))?$")
_ANY_NAME = re.compile(r"((?:[A-Za-z_]\w*\.)*[A-Z]\w*[a-z]\w*)(?:: (.*))?$")  # only straight below a frame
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
        found = _FRAME.match(self.frames[-1].text) if self.frames else None
        return (found[1] or found[2]).replace("\\", "/") if found else ""


@dataclass
class _Stream:
    frames: list[Line] = field(default_factory=list)
    since_frame: int = 99
    open: Raised | None = None
    chain: int | None = None
    last_chain: int | None = None
    rank: int | None = None
    ignored: bool = False


def exceptions(lore: Patterns, lines: Sequence[Line]) -> list[Raised]:
    found: list[Raised] = []
    streams: dict[str, _Stream] = {}
    for at, line in enumerate(lines):
        stream, text = streams.setdefault(line.stream, _Stream()), line.text
        if not text.strip():
            continue
        stream.since_frame += 1
        if _FRAME.match(text):
            stream.frames.append(line)
            stream.since_frame, stream.open = 0, None
        elif "Traceback (most recent call" in text:
            stream.open = None
        elif any(marker in text for marker in _CHAINED):
            stream.chain, stream.open = stream.last_chain, None
        elif any(marker in text for marker in lore.ignored):
            stream.ignored, stream.open = True, None
        elif spawned := _SPAWNED.search(text):
            stream.rank, stream.open = int(spawned[1][:9]), None
        elif name := _raised(text, stream):
            chain = at if stream.chain is None else stream.chain
            rank = stream.rank if line.rank is None else line.rank
            stream.open = Raised(name, at, at + 1, text.strip(), stream.frames, rank, chain, stream.ignored)
            found.append(stream.open)
            stream.frames, stream.chain, stream.last_chain, stream.ignored, stream.since_frame = (
                [],
                None,
                chain,
                False,
                99,
            )
        elif stream.open and at - stream.open.at <= _MESSAGE_LINES and stream.open.text.endswith(":"):
            stream.open.text += " " + text.strip()
            stream.open.end = at + 1
    return found


def _raised(text: str, stream: _Stream) -> str | None:
    if known := _RAISED.match(text):
        is_source_line = stream.since_frame == 1 and text[0].isspace() and known[2] is None
        has_context = known[2] is not None or stream.frames or known[1] == "KeyboardInterrupt"
        # "Error: ..." alone is how any program complains, also when it goes on.
        return known[1] if has_context and not is_source_line and (known[1] != "Error" or stream.frames) else None
    other = _ANY_NAME.match(text) if stream.frames and stream.since_frame <= 4 else None
    return other[1] if other and not other[1].endswith("Warning") and (other[2] or "." in other[1]) else None
