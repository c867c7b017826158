"""The lines of a log that show work being done: steps, losses and progress bars."""

import bisect
import contextlib
import re
from collections.abc import Collection, Sequence
from datetime import datetime

from envfix.diagnose.logs.lines import LogLine

# The patterns are for lines in lower case.
_PROGRESS = re.compile(
    r"(?:\b(?:epoch|step|iter|iteration|batch|episode|update)|loss)\W{0,4}(?:[0-9]|nan\b|inf\b)"
    r"|%\||it/s|s/it"
)
_BAR = re.compile(r"%\||it/s|s/it")
_LOSS = re.compile(r"loss\w*[\"']?\s*[:=]?\s*(?:tensor\()?[\"']?(-?(?:nan|inf)\b|-?[0-9])")
_COUNTER = re.compile(r"(?<![\w./-])([0-9]{1,12})\s*/\s*([0-9]{1,12})(?![\w./])")
_EPOCHS = re.compile(r"epoch\W{0,4}([0-9]{1,9})\s*(?:/|of)\s*([0-9]{1,9})")
_PREPARING = re.compile(
    r"load|fetch|map|token|generat|extract|resolv|sanity|captur|compil|warm|[kmg]i?b/s"
)
_DATE = re.compile(r"([0-9]{4})[-/]([0-9]{2})[-/]([0-9]{2})[T _]([0-9]{2}):([0-9]{2}):([0-9]{2})")
_CLOCK = re.compile(r"(?:[0-9]{2}[-/]?[0-9]{2}(?:[-/][0-9]{4})? )[0-9]{2}:[0-9]{2}:[0-9]{2}")
_READ = 400  # characters of a line
_NANS_FOR_GOOD = 3


class LoggedProgress:
    def __init__(self, lines: Sequence[LogLine], others: Collection[int]) -> None:
        """`others` are the indexes of lines that are known to be something else."""
        self._lines = lines
        self.indexes = [
            index
            for index, line in enumerate(lines)
            if _PROGRESS.search(line.text[:_READ].lower()) and index not in others
        ]

    def between(self, start: int, end: int, rank: int | None = None) -> list[int]:
        """With a `rank`, the lines that are labelled as another's do not count."""
        first = bisect.bisect_right(self.indexes, start)
        found = self.indexes[first : bisect.bisect_left(self.indexes, end)]
        if rank is None:
            return found
        return [index for index in found if self._lines[index].rank in (rank, None)]

    def is_bar(self, index: int) -> bool:
        return bool(_BAR.search(self._lines[index].text[:_READ]))

    def counter(self, index: int) -> list[tuple[str, str]]:
        return _COUNTER.findall(self._lines[index].text[:_READ])[:1]

    def is_complete(self, start: int, end: int) -> bool | None:
        """Whether the last counters had reached their totals. None if the log gives no total."""
        texts = [self._lines[at].text[:_READ].lower() for at in self.between(start, end)[-2000:]]
        epochs = next(filter(None, map(_EPOCHS.search, reversed(texts))), None)
        if epochs and int(epochs[1]) + 1 < int(epochs[2]):  # some count from 0
            return False
        for text in reversed(texts[-20:]):
            if counters := _COUNTER.findall(text):
                if _BAR.search(text) and _PREPARING.search(text.partition("|")[0]):
                    return None
                if any(int(done) + 1 < int(total) for done, total in counters[:2]):
                    return False
                return True if int(counters[0][0]) >= int(counters[0][1]) else None
        return None

    def first_lasting_nan(self, start: int, end: int) -> int | None:
        """The line from which every loss of some process is NaN or infinite."""
        streaks: dict[str, list[int]] = {}
        recovered = set()
        for index in reversed(self.between(start, end)):
            line = self._lines[index]
            if line.stream in recovered or not (loss := _LOSS.search(line.text[:_READ].lower())):
                continue
            if loss[1][-1].isdigit():
                recovered.add(line.stream)
            else:
                streaks.setdefault(line.stream, []).append(index)
        lasting = [streak[-1] for streak in streaks.values() if len(streak) >= _NANS_FOR_GOOD]
        return min(lasting, default=None)


def time_of(line: LogLine) -> datetime | None:
    if found := _DATE.search(line.prefix + line.text[:_READ]):
        year, month, day, hour, minute, second = map(int, found.groups())
        with contextlib.suppress(ValueError):
            return datetime(year, month, day, hour, minute, second)
    return None


def time_as_written(line: LogLine) -> str | None:
    """Also of a line that gives no year."""
    text = line.prefix + line.text[:_READ]
    found = _DATE.search(text) or _CLOCK.search(text)
    return found[0] if found else None
