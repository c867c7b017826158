"""Shows the API's events on standard error: bars on a terminal, and plain lines in a log."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Protocol

from envfix.api import Event
from envfix.base.text import duration
from envfix.cli.report import show_finding
from envfix.cli.terminal import is_terminal, show

_SIGN_OF_LIFE = 30  # seconds between the lines of a long step in a log


def asking(*, yes: bool) -> Callable[[str], bool] | None:
    """How to confirm a warning that has just been shown. Scripts and batch jobs are not asked."""
    if yes or not (os.isatty(0) and os.isatty(2)):
        return None

    def confirm(warning: str) -> bool:
        sys.stderr.write("Go on? [y/N] ")
        sys.stderr.flush()
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    return confirm


class _Step(Protocol):
    def advance(self, event: Event) -> None: ...

    def end(self) -> None: ...


class ShowProgress:
    def __init__(self, *, notices_are_result: bool = False) -> None:
        self._notices_are_result = notices_are_result  # then they go to standard output
        self._steps: list[_Step] = []

    def __call__(self, event: Event) -> None:
        if event.finding:
            show_finding(event.finding, err=True)
        elif event.kind == "warning":
            show(event.text, label="warning: ", style="warning", err=True)
        elif event.kind == "notice":
            show(event.text, err=not self._notices_are_result)
        elif event.kind == "start":
            self._steps.append(_Bar(event) if is_terminal(sys.stderr) else _Lines(event))
        elif event.kind == "advance":
            self._steps[-1].advance(event)
        else:
            self._steps.pop().end()


class _Lines:
    def __init__(self, start: Event) -> None:
        self._latest, self._started, self._ended = start, time.monotonic(), threading.Event()
        show(str(start), err=True)
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        self._thread.start()

    def _repeat(self) -> None:
        with contextlib.suppress(OSError):
            while not self._ended.wait(_SIGN_OF_LIFE):
                show(
                    f"{self._latest}: {duration(time.monotonic() - self._started)} so far", err=True
                )

    def advance(self, event: Event) -> None:
        self._latest = event

    def end(self) -> None:
        self._ended.set()
        self._thread.join()


class _Bar:
    def __init__(self, start: Event) -> None:
        from rich import console, progress

        columns: list[progress.ProgressColumn] = [
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
        ]
        if start.in_bytes:
            columns += [progress.BarColumn(20), progress.DownloadColumn(binary_units=True)]
        columns.append(progress.TimeElapsedColumn())
        self._bars = progress.Progress(
            *columns, console=console.Console(stderr=True), transient=True
        )
        self._task = self._bars.add_task(start.text, total=start.total)
        self._bars.start()

    def advance(self, event: Event) -> None:
        self._bars.update(self._task, completed=event.done)

    def end(self) -> None:
        self._bars.stop()
