"""Prints the README's picture: a burn-in with Docker's default /dev/shm, as a terminal shows it.

Usage: picture.py PREFIX
"""

import contextlib
import html
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

COLUMNS = 80
# In pixels.
CHARACTER_WIDTH = 8.4
LINE_HEIGHT = 18
BASELINE = 13
MARGIN = 16
STYLES = {
    "1": 'font-weight="bold"',
    "2": 'fill="#9198a1"',
    "1;31": 'font-weight="bold" fill="#ff7b72"',
    "1;32": 'font-weight="bold" fill="#56d364"',
    "1;33": 'font-weight="bold" fill="#e3b341"',
}


def report(prefix):
    """What the burn-in prints to a terminal, colour codes included."""
    small_shm = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    burnin = [Path(sys.executable).with_name("envfix"), "burnin", "-p", prefix]
    ours, theirs = pty.openpty()
    environ = os.environ | {"COLUMNS": str(COLUMNS), "TERM": "xterm", "NO_COLOR": ""}
    command = ["unshare", "--mount", "--map-root-user", "sh", "-c", small_shm, "sh", *burnin]
    output = b""
    with subprocess.Popen(command, stdout=theirs, env=environ), contextlib.suppress(OSError):
        os.close(theirs)
        while data := os.read(ours, 4096):
            output += data
    return output.decode().replace("\r\n", "\n")


def styled_characters(text):
    """Each character, with the colour code that is in force for it."""
    pieces = re.split(r"\x1b\[([0-9;]*)m", text)
    styles = ["0", *pieces[1::2]]
    for style, part in zip(styles, pieces[0::2], strict=True):
        for character in part:
            yield style, character


def rows(text):
    """The rows of the screen, each a list of [style, text] spans.

    A style may run over several lines, and a line that is too long goes on in the next.
    """
    found = [[]]
    width = 0
    for style, character in styled_characters(text):
        if character == "\n" or width == COLUMNS:
            found.append([])
            width = 0
        if character == "\n":
            continue
        row = found[-1]
        if row and row[-1][0] == style:
            row[-1][1] += character
        else:
            row.append([style, character])
        width += 1
    return found


def print_svg(lines):
    width = COLUMNS * CHARACTER_WIDTH + 2 * MARGIN
    height = len(lines) * LINE_HEIGHT + 2 * MARGIN
    size = f'width="{width:.0f}" height="{height}"'
    font = 'font-family="monospace" font-size="14" fill="#e6edf3"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>')
    print(f'<rect {size} rx="6" fill="#0d1117"/>')
    for number, line in enumerate(lines):
        spans = "".join(
            f"<tspan {STYLES.get(style, '')}>{html.escape(text)}</tspan>" for style, text in line
        )
        y = MARGIN + BASELINE + number * LINE_HEIGHT
        print(f'<text x="{MARGIN}" y="{y}" xml:space="preserve">{spans}</text>')
    print("</svg>")


if __name__ == "__main__":
    screen = f"$ envfix burnin -p ./env\n{report(sys.argv[1]).rstrip()}"
    print_svg(rows(screen))
