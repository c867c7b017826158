"""Prints the README's picture: a burn-in with Docker's default /dev/shm, as a terminal shows it. Usage: PREFIX"""

import contextlib
import html
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

COLUMNS, CHARACTER, LINE, MARGIN = 80, 8.4, 18, 16
STYLES = {
    "1": 'font-weight="bold"',
    "2": 'fill="#9198a1"',
    "1;31": 'font-weight="bold" fill="#ff7b72"',
    "1;32": 'font-weight="bold" fill="#56d364"',
    "1;33": 'font-weight="bold" fill="#e3b341"',
}


def report(prefix):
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


def rows(text):
    """A style may run over several lines, and a line that is too long goes on in the next."""
    found, width = [[]], 0
    for style, part in zip(*[iter(["0", *re.split(r"\x1b\[([0-9;]*)m", text)])] * 2, strict=True):
        for character in part:
            if character == "\n" or width == COLUMNS:
                found, width = [*found, []], 0
            if character != "\n":
                if not found[-1] or found[-1][-1][0] != style:
                    found[-1].append([style, ""])
                found[-1][-1][1] += character
                width += 1
    return found


lines = rows(f"$ envfix burnin -p ./env\n{report(sys.argv[1]).rstrip()}")
size = f'width="{COLUMNS * CHARACTER + 2 * MARGIN:.0f}" height="{len(lines) * LINE + 2 * MARGIN}"'
print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="14" fill="#e6edf3">')
print(f'<rect {size} rx="6" fill="#0d1117"/>')
for number, line in enumerate(lines):
    spans = "".join(f"<tspan {STYLES.get(style, '')}>{html.escape(text)}</tspan>" for style, text in line)
    print(f'<text x="{MARGIN}" y="{MARGIN + 13 + number * LINE}" xml:space="preserve">{spans}</text>')
print("</svg>")
