"""Splits a log into lines, and tells which process wrote each."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envfix.base.text import one_line
from envfix.diagnose.logs import prefixes

_LONGEST = 2000
_OVERLAP = 200  # long lines overlap where they are cut, so that no signature is lost there
_MOST_LINES = 120_000  # an excerpt has more only if they are a few characters each
_LONGEST_QUOTE = 300
# Under a finding, `envfix run` quotes the job's frames. This would be learnt as their prefix.
_OWN_DETAIL = "envfix:   "

# Where a paste has lost its line breaks, or two processes wrote onto one line, these still start
# a new one.
_STARTS = re.compile(
    r"(?<=\S)[ \t]*(?=Traceback \(most recent call"
    r'|File "[^"\n]{1,300}", line [0-9]'
    r"|-- Process [0-9]+ terminated)"
)
_RAISED_INLINE = re.compile(
    r"(?<=\S) +(?=(?:[a-z_]\w*\.)*(?:\w*(?:Error|Exception): |Exception:$|KeyboardInterrupt\b))"
)
# torch puts its label only on errors, so a log may have too few of them to learn from.
_TORCH_LABELS = re.compile(r"(?:\s*\[(?:rank|default)[0-9]{1,9}\]: ?)*")
_RANK = re.compile(
    r"(?:\[default|\brank[ =_]?|\[[0-9]+,(?=[0-9]+\]<))([0-9]{1,9})\b|^\s*([0-9]{1,5}):(?: |$)",
    re.IGNORECASE,
)
# The parts of a prefix that do not tell one process from another: times, places, levels.
_PASSING = re.compile(
    r"(?<![\w-])[EWI]?[0-9]+(?:[-:/.T ][0-9]+)+(?:,[0-9]+)?|\.py:[0-9]+|[A-Z]{4,}"
)
_MESSAGE_KEYS = ("log", "message", "msg", "text", "data", "event", "line", "stderr", "stdout")
_SECRET = re.compile(
    r"((?:--[\w-]*(?:token|password|secret|api[-_]key)[ =]|(?:token|password|secret|api_?key)=)"
    r"['\"]?)[^\s'\",]{8,}|\bhf_[A-Za-z0-9]{30,}",
    re.IGNORECASE,
)


class LogLine(NamedTuple):
    text: str
    prefix: str
    rank: int | None
    # Lines with equal streams come from one process, or from processes that cannot be told apart.
    stream: str


def split(log: str) -> list[LogLine]:
    """Without the blank lines."""
    raw = [line for line in _raw_lines(log) if _OWN_DETAIL not in line]
    if len(raw) > _MOST_LINES:
        del raw[_MOST_LINES // 4 : -_MOST_LINES * 3 // 4]
    learnt = prefixes.learn(raw)
    writers: dict[str, tuple[int | None, str]] = {}
    lines = []
    for whole in raw:
        end = _end_of(_TORCH_LABELS, whole, _end_of(learnt, whole, 0))
        prefix, text = whole[:end], whole[end:]
        if text.startswith("envfix: "):
            continue  # what `envfix run` said of this job is not the job's own output
        label = _PASSING.sub("", prefix).strip() if prefix else ""
        if label not in writers:
            writers[label] = (_rank_in(prefix), label)
        lines += [LogLine(piece, prefix, *writers[label]) for piece in _pieces(text)]
    if len(writers) > max(2, len(lines) / 2):  # the prefix counts lines or seconds
        return _by_rank_alone(lines)
    return lines


def without_secrets(text: str) -> str:
    return _SECRET.sub(lambda found: f"{found[1] or ''}***", one_line(text))


def quoted(text: str, around: str = "") -> str:
    """A piece of a log for a report: short, on one line, and without credentials."""
    text = without_secrets(text).strip()
    start = 0
    if len(text) > _LONGEST_QUOTE:
        start = max(0, text.find(around) - _LONGEST_QUOTE // 3)
    return text[start : start + _LONGEST_QUOTE].strip()


def _raw_lines(log: str) -> Iterator[str]:
    for found in re.finditer(r"[^\r\n]+", log):
        line = found[0].strip("\N{REPLACEMENT CHARACTER}\N{BYTE ORDER MARK}")
        if line.startswith("{"):
            line = _from_json(line)
        if "\\n  File " in line or "\\nTraceback" in line:  # quoted inside another message
            line = line.replace("\\n", "\n").replace('\\"', '"')
        for part in line.splitlines():
            if part := part.rstrip(" \t│"):
                yield part


def _from_json(line: str) -> str:
    """The messages of a structured logger's record. Any other line stays as it is."""
    with contextlib.suppress(ValueError, RecursionError):
        record = json.loads(line)
        messages = [
            value
            for key, value in record.items()
            if isinstance(value, str) and (key.lower() in _MESSAGE_KEYS or "\n" in value)
        ]
        if messages:
            label = f"[rank{record['rank']}]: " if isinstance(record.get("rank"), int) else ""
            text = "\n".join(label + part for part in "\n".join(messages).splitlines())
            return re.sub(r"\x1b\[[0-9;]*m", "", text).encode(errors="replace").decode()
    return line


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _rank_in(prefix: str) -> int | None:
    """The last label is the innermost launcher's, or torch's own."""
    numbers = [int(named or by_srun) for named, by_srun in _RANK.findall(prefix)]
    return numbers[-1] if numbers else None


def _by_rank_alone(lines: Sequence[LogLine]) -> list[LogLine]:
    return [line._replace(stream="" if line.rank is None else str(line.rank)) for line in lines]


def _pieces(text: str) -> list[str]:
    text = text.removeprefix("│")
    if "Traceback (" not in text and 'File "' not in text and "-- Process" not in text:
        parts = [text]
    else:
        parts = []
        for part in _STARTS.split(text):
            if part.lstrip().startswith('File "'):
                parts += _RAISED_INLINE.split(part[: 2 * _LONGEST], maxsplit=1)
            else:
                parts.append(part)
    return [
        part[start : start + _LONGEST]
        for part in parts
        if part.strip()
        for start in range(0, max(1, len(part) - _OVERLAP), _LONGEST - _OVERLAP)
    ]
