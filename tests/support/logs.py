"""Logs for the tests of `diagnose`, and short ways to ask about them.

The cases in diagnose/logs/ are model-labelled. Those with a source are re-created from that public
report. The others are made up.
"""

import io
import json

from envfix.diagnose.causes import name_cause
from envfix.diagnose.logs.excerpts import excerpts
from envfix.knowledge import database
from support.cli import REPOSITORY

CASES = REPOSITORY / "tests/diagnose/logs"
LABELS = json.loads((CASES / "labels.json").read_text())
SITE = "/env/lib/python3.11/site-packages"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T09:00:00 DUE TO TIME LIMIT ***\n"
)


def steps(count=30, start=0, loss=None):
    numbers = range(start, start + count)
    return "".join(f"epoch 1 step {step} loss {loss or f'0.{step}'}\n" for step in numbers)


def prefixed(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def traceback(error, file="/home/user/fit.py", prefix=""):
    """As a program prints an exception that it has caught."""
    text = f'Traceback (most recent call last):\n  File "{file}", line 7, in main\n    work()\n'
    return prefixed(prefix, text + error)


def uncaught(error, *through, script="/home/user/fit.py", prefix=""):
    """`through` are the files of further frames, with "<module>" after one that is imported."""
    lines = ["Traceback (most recent call last):", f'  File "{script}", line 9, in <module>']
    lines.append("    main()")
    for frame in through:
        file, _, function = frame.partition(" ")
        lines += [f'  File "{file}", line 7, in {function or "work"}', "    go_on()"]
    return prefixed(prefix, "\n".join([*lines, error]))


def diagnosis(*logs, situation=None):
    db = database.bundled()
    data = (log if isinstance(log, bytes) else log.encode() for log in logs)
    texts = [excerpts(db, io.BytesIO(one)) for one in data]
    return name_cause(db, [(f"log{number}", text) for number, text in enumerate(texts)], situation)


def cause_in(found):
    return next((one.cause for one in found.findings if one.severity == "error"), None)


def cause(*logs):
    return cause_in(diagnosis(*logs))
