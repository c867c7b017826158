"""Standard output and standard error. Everything shown passes through here, and stays plain text."""

import contextlib
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import TextIO

from envfix.errors import EnvfixError
from envfix.progress import Progress
from envfix.text import one_line, redact, size

_STYLES = {
    "bold": "1",
    "dim": "2",
    **dict.fromkeys(("error", "fail"), "1;31"),
    **dict.fromkeys(("warning", "warn"), "1;33"),
    "pass": "1;32",
}


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def show(
    text: str = "",
    *,
    label: str = "",
    style: str = "",
    indent: int = 0,
    wrap: bool = True,
    hang: int = 0,
    err: bool = False,
) -> None:
    """One line, wrapped on a terminal to the column `hang`. `style` colours the label, or else the text."""
    stream = sys.stderr if err else sys.stdout
    line = " " * indent + one_line(label) + one_line(text)
    if wrap and _is_terminal(stream):
        hanging = " " * (hang or indent + (len(label) if len(label) <= 24 and label else 2))
        width = shutil.get_terminal_size().columns
        line = textwrap.fill(line, width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False)
    if style in _STYLES and _is_terminal(stream) and not os.environ.get("NO_COLOR"):
        end = indent + len(label) if label else len(line)
        line = f"\x1b[{_STYLES[style]}m{line[:end]}\x1b[0m{line[end:]}"
    print(line, file=stream, flush=True)


def show_error(error: EnvfixError, subject: str = "") -> None:
    show(subject + error.message, label="error: ", style="error", err=True)
    for line in dict.fromkeys(map(str, error.details)):
        show(line, indent=2, err=True)
    if error.hint:
        show(error.hint, label="hint: ", indent=2, err=True)


def show_json(document: object) -> None:
    """In one write, and on one line when piped, so that many nodes can append to one file."""
    text = json.dumps(_redacted(document), indent=2 if sys.stdout.isatty() else None)
    sys.stdout.write(text + "\n")
    sys.stdout.flush()


def _redacted(value: object) -> object:
    if isinstance(value, dict):
        return {key: item if key == "sources" else _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


class StderrProgress(Progress):
    """Bars on a terminal; a plain line for each step in a log."""

    def notice(self, text: str) -> None:
        show(text, err=True)

    def warning(self, text: str) -> None:
        show(text, label="warning: ", style="warning", err=True)

    @contextlib.contextmanager
    def step(self, title: str, total: int | None = None, *, in_bytes: bool = False) -> Iterator[Callable[[int], None]]:
        if not _is_terminal(sys.stderr):
            self.notice(f"{title} ({size(total)})" if total and in_bytes else title)
            yield lambda amount: None
            return
        from rich import console, progress

        columns: list[progress.ProgressColumn] = [
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
        ]
        if in_bytes:
            columns += [progress.BarColumn(20), progress.DownloadColumn(binary_units=True)]
        with progress.Progress(
            *columns, progress.TimeElapsedColumn(), console=console.Console(stderr=True), transient=True
        ) as bars:
            task = bars.add_task(one_line(title), total=total)
            yield lambda amount: bars.advance(task, amount)
