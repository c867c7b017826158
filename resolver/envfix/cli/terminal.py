"""Standard output and standard error. All that is shown passes here, and stays plain text."""

import json
import os
import shutil
import sys
import textwrap
from typing import Literal, TextIO

from envfix.base.errors import Declined, EnvfixError
from envfix.base.text import one_line

_STYLES = {
    "bold": "1",
    "dim": "2",
    **dict.fromkeys(("error", "fail"), "1;31"),
    **dict.fromkeys(("warning", "warn"), "1;33"),
    "pass": "1;32",
}
_LONGEST_LABEL = 24  # that wrapped lines are indented by


def replace_closed_streams() -> None:
    """After `>&-`, `2>&-` or `<&-`, what is shown is dropped, and reading fails as it would have.

    The stand-ins take the free descriptors, which a lock or a download would otherwise get. No
    child inherits them, so a job finds its streams closed too.
    """
    # In this order, because each gets the lowest free number.
    if sys.stdin is None:
        sys.stdin = _null_stream("r")
    if sys.stdout is None:
        sys.stdout = _null_stream("w")
    if sys.stderr is None:
        sys.stderr = _null_stream("w")


def _null_stream(mode: Literal["r", "w"]) -> TextIO:
    return open(os.open(os.devnull, os.O_WRONLY), mode, encoding="utf-8", closefd=False)


def is_terminal(stream: TextIO) -> bool:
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
    """One line, wrapped on a terminal to the column `hang`. `style` colours a label, or all."""
    stream = sys.stderr if err else sys.stdout
    line = " " * indent + one_line(label) + one_line(text)
    if wrap and is_terminal(stream):
        under_the_text = indent + len(label) if 0 < len(label) <= _LONGEST_LABEL else indent + 2
        hanging = " " * (hang or under_the_text)
        width = shutil.get_terminal_size().columns
        line = textwrap.fill(
            line, width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
        )
    if style in _STYLES and is_terminal(stream) and not os.environ.get("NO_COLOR"):
        end = indent + len(label) if label else len(line)
        line = f"\x1b[{_STYLES[style]}m{line[:end]}\x1b[0m{line[end:]}"
    print(line, file=stream, flush=True)


def show_error(error: EnvfixError, subject: str = "") -> None:
    is_wish = isinstance(error, Declined) and not error.hint  # the user has answered no
    show(
        subject + error.message,
        label="" if is_wish else "error: ",
        style="" if is_wish else "error",
        err=True,
    )
    for line in dict.fromkeys(error.details):
        show(line, indent=2, err=True)
    if error.hint:
        show(error.hint, label="hint: ", indent=2, err=True)


def show_json(document: object) -> None:
    """In one write, and on one line when piped, so that many nodes can append to one file."""
    text = json.dumps(document, indent=2 if sys.stdout.isatty() else None)
    sys.stdout.write(text + "\n")
    sys.stdout.flush()
