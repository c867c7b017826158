"""Splits a log into lines, and takes off what launchers and loggers put in front of them."""

import re
from dataclasses import dataclass

_LONGEST = 2000
_OVERLAP = 200  # long lines overlap where they are cut, so that no signature is lost there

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
_RANK = (
    r"\[(?:rank|default)(?P<torchrun>[0-9]+)\]:?"
    r"|\[[0-9]+,(?P<mpi>[0-9]+)\]<std\w+>:"
    r"|(?P<srun>[0-9]{1,5}):(?= |$)"
)
_NOISE = (
    r"\([\w.]+ pid=[0-9]+[^)]{0,40}\)"  # Ray
    r"|\[?[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.,]+(?:Z|[+-][0-9:]{4,5})?\]?"
    r"|[\w.-]*[0-9][\w.-]*:(?= )"  # pdsh's host name
    r"|[│|>#]"
)
_PREFIX = re.compile(rf"\s*(?:{_RANK}|{_NOISE}) ?")


@dataclass(frozen=True)
class Line:
    text: str
    rank: int | None
    # Lines with equal labels come from one process, or from processes that cannot be told apart.
    stream: str


def split(log: str) -> list[Line]:
    lines = []
    if "\\n  File " in log or "\\nTraceback" in log:  # quoted inside a JSON record
        log = log.replace("\\n", "\n").replace('\\"', '"')
    for raw in re.split(r"\r\n|[\r\n]", log):
        if raw.startswith("envfix: "):
            continue  # what `envfix run` said of this job is not the job's own output
        position, rank = 0, None
        labels: list[str] = []
        while len(labels) < 4 and (prefix := _PREFIX.match(raw, position)):
            position = prefix.end()
            number = prefix["torchrun"] or prefix["mpi"] or prefix["srun"]
            if number:
                rank = int(number[:9])
            labels.append(number or "")
        stream = " ".join(filter(None, labels))
        lines += [Line(text, rank, stream) for text in _pieces(raw[position:].rstrip(" │"))]
    return lines


def _pieces(text: str) -> list[str]:
    parts = [text]
    if "Traceback (" in text or 'File "' in text or "-- Process" in text:
        parts = _STARTS.split(text)
    pieces = []
    for part in parts:
        if part.lstrip().startswith('File "'):
            pieces += _RAISED_INLINE.split(part, maxsplit=1)
        else:
            pieces.append(part)
    return [
        piece[start : start + _LONGEST]
        for piece in pieces
        for start in range(0, max(1, len(piece) - _OVERLAP), _LONGEST - _OVERLAP)
    ]
