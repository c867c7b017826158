"""How a function tells its caller what it is doing."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from envfix.base.progress import Progress
from envfix.base.text import one_line, size
from envfix.knowledge.finding import Finding

_ADVANCE_INTERVAL = 0.5  # seconds


@dataclass(frozen=True)
class Event:
    """What a `progress` callback gets. Its `str` is a line for a log.

    A step sends "start", then any number of "advance", then "end", all with its title as `text`.
    """

    kind: Literal["notice", "warning", "finding", "start", "advance", "end"]
    text: str
    finding: Finding | None = None  # of a "finding"
    done: int = 0  # how far the step is, in bytes if `in_bytes`
    total: int | None = None  # where that is known
    in_bytes: bool = False
    mid_line: bool = False  # of `run`: the job's standard error is in the middle of a line

    def __str__(self) -> str:
        if self.finding:
            return f"{self.finding.severity}: {self.text} [{self.finding.id}]"
        if self.kind == "warning":
            return f"warning: {self.text}"
        if self.kind == "end":
            return f"{self.text}: ended"
        amounts = [size(amount) for amount in (self.done, self.total) if amount and self.in_bytes]
        return f"{self.text} ({' of '.join(amounts)})" if amounts else self.text


Callback = Callable[[Event], object]
Confirm = Callable[[str], bool]  # gets the warning that it is to decide on


def asking_once(confirm: Confirm | None) -> Confirm | None:
    """A change may be installed several times, with repairs, and the answer holds for all."""
    return functools.cache(lambda concern: confirm(concern)) if confirm else None


class Reporter(Progress):
    """Turns what the lower layers say into events."""

    def __init__(self, callback: Callback | None, confirm: Confirm | None = None) -> None:
        self._confirm = confirm
        self._send: Callback = callback or (lambda event: None)

    def notice(self, text: str) -> None:
        self._send(Event("notice", one_line(text)))

    def warning(self, text: str) -> None:
        self._send(Event("warning", one_line(text)))

    def agrees(self, concern: str) -> bool:
        return self._confirm is None or self._confirm(one_line(concern))

    def finding(self, finding: Finding) -> None:
        self._send(Event("finding", finding.summary, finding))

    @contextlib.contextmanager
    def step(
        self, title: str, total: int | None = None, *, in_bytes: bool = False
    ) -> Iterator[Callable[[int], None]]:
        start = Event("start", one_line(title), total=total, in_bytes=in_bytes)
        done, last_sent = 0, time.monotonic()

        def advance(amount: int) -> None:
            nonlocal done, last_sent
            done += amount
            if time.monotonic() - last_sent >= _ADVANCE_INTERVAL:
                last_sent = time.monotonic()
                self._send(replace(start, kind="advance", done=done))

        self._send(start)
        try:
            yield advance
        finally:
            self._send(replace(start, kind="end", done=done))
