"""Slurm's short form for lists of nodes: gpu[01-03,07],login."""

import itertools
import re
from collections.abc import Iterable


def expand(text: str) -> list[str]:
    """`gpu[01-02],login` gives gpu01, gpu02 and login."""
    names: list[str] = []
    for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        choices = []
        # Splitting on a group gives plain text and the contents of brackets in turn.
        for index, part in enumerate(re.split(r"\[([^\]]*)\]", entry)):
            if index % 2:
                choices.append(_numbers(part))
            else:
                choices.append([part])
        names += ["".join(parts) for parts in itertools.product(*choices)]
    return names


def _numbers(ranges: str) -> list[str]:
    numbers = []
    for part in ranges.split(","):
        low, _, high = part.partition("-")
        for number in range(int(low), int(high or low) + 1):
            numbers.append(str(number).zfill(len(low)))
    return numbers


def compress(names: Iterable[str]) -> str:
    """The reverse of `expand`: sorted, and without repeats."""
    series: dict[tuple[str, int], list[int]] = {}
    for name in sorted(set(names)):
        stem = name.rstrip("0123456789")
        digits = name[len(stem) :]
        series.setdefault((stem, len(digits)), []).append(int(digits or 0))
    entries = []
    for (stem, width), numbers in series.items():
        if width == 0:
            entries.append(stem)
        elif len(numbers) == 1:
            entries.append(f"{stem}{numbers[0]:0{width}}")
        else:
            entries.append(f"{stem}[{_ranges(numbers, width)}]")
    return ",".join(entries)


def _ranges(numbers: list[int], width: int) -> str:
    """1, 2, 3 and 7 give `01-03,07` at width 2."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    ranges = []
    for run in runs:
        if len(run) == 1:
            ranges.append(f"{run[0]:0{width}}")
        else:
            ranges.append(f"{run[0]:0{width}}-{run[-1]:0{width}}")
    return ",".join(ranges)
