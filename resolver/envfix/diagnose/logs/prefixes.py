"""Learns from a log what its launchers, loggers and containers put in front of each line.

Some lines are known to start with certain words, as a traceback's frames do. Whatever stands
before those words is a prefix, if text of the same shape starts other lines too.
"""

import re
from collections.abc import Iterator, Sequence

_FRAME = re.compile(r'File "[^"]+", line [0-9]')
_KNOWN_START = re.compile(
    r'Traceback \(most recent call|File "[^"]+", line [0-9]|usage: |(?:Killed|Terminated)$'
    r"|(?<![\w.])[\w.]{0,100}(?:Error|Exception): |KeyboardInterrupt|Thread \w+ \(|\^C"
)
_HINTS = ("Error", "Exception", 'File "', "Traceback", "Killed", "Term", "usage", "Key", "Thr", "^")
# What differs from line to line within one prefix.
_FIELDS = {
    "number": r"[0-9]+",
    "space": r"\s+",
    "month": r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b",
    "day": r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b",
    "level": r"\b(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL)\b",
    "pipe": r"\bstd(?:out|err)\b",
}
_TOKEN = re.compile("|".join(f"(?P<{name}>{field})" for name, field in _FIELDS.items()) + "|.")
# Without labels, one process's frame may land behind another's source line or progress bar.
_NO_PREFIX = re.compile(r" {4}[A-Za-z_^~]|.*%\|")
_LONGEST = 200
_MOST_SHAPES = 64
_SAMPLE = 100  # lines from each end
_NEARLY_ALL = 0.8


def learn(lines: Sequence[str]) -> re.Pattern[str]:
    """A pattern for the prefixes of these lines. Where there is none, it matches the empty text."""
    sample = [*lines[:_SAMPLE], *lines[_SAMPLE:][-_SAMPLE:]]
    shapes: set[str] = set()
    seen: set[tuple[str, bool]] = set()
    for index, before, is_frame in _before_known_starts(lines):
        shape = _shape(before)
        if (shape, is_frame) in seen:
            continue
        seen.add((shape, is_frame))
        if is_frame and _count(shape, lines[max(0, index - 20) : index + 20]) >= 2:
            shapes.add(shape)
        shapes.add(_shared_part(before, sample))
        if len(seen) == _MOST_SHAPES:
            break
    return re.compile("|".join(sorted(shapes | {""}, key=len, reverse=True)))


def _before_known_starts(lines: Sequence[str]) -> Iterator[tuple[int, str, bool]]:
    """From the log's end, which matters most."""
    seen = set()
    for index in reversed(range(len(lines))):
        line = lines[index][: 2 * _LONGEST]
        if not any(hint in line for hint in _HINTS):
            continue
        found = _KNOWN_START.search(line)
        if not found or found.start() > _LONGEST or _NO_PREFIX.match(line, 0, found.start()):
            continue
        before, is_frame = line[: found.start()].strip(), bool(_FRAME.match(found[0]))
        if before and (before, is_frame) not in seen:
            seen.add((before, is_frame))
            yield index, before, is_frame


def _shared_part(before: str, sample: Sequence[str]) -> str:
    """The shape of the most words of `before` that start nearly every line."""
    words, shared = before.split(), ""
    for count in range(1, len(words) + 1):
        shape = _shape(" ".join(words[:count]))
        if _count(shape, sample) < _NEARLY_ALL * len(sample):
            break
        shared = shape
    return shared


def _shape(prefix: str) -> str:
    tokens = (
        _FIELDS[token.lastgroup] if token.lastgroup else re.escape(token[0])
        for token in _TOKEN.finditer(prefix)
    )
    end = " ?" if prefix[-1] in ":]|>" else "(?: |$)"
    return r"\s*" + "".join(tokens) + end


def _count(shape: str, lines: Sequence[str]) -> int:
    pattern = re.compile(shape)
    return sum(1 for line in lines if pattern.match(line))
