"""Runs one build, writing its log and showing how far ninja is, and says why it failed."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from envfix.base.build_keeper import build_keeper
from envfix.base.errors import CompileFailed
from envfix.base.progress import Progress
from envfix.base.text import redact
from envfix.diagnose.causes import name_cause
from envfix.diagnose.logs.sources import read_log
from envfix.knowledge.database import Database

_STEP = re.compile(r"(?:DEBUG )?\[([0-9]+)/([0-9]+)\] ")
_PART = re.compile(r"(?:DEBUG )?building '([\w.]+)' extension")  # all that shows without ninja
_CREDENTIAL = re.compile(r"(?i)(\b\w*(?:TOKEN|SECRET|PASSWORD|API_?KEY)\w*\W{1,4})[^\s'\"]{8,}")
_COMPILERS_ERROR = re.compile(
    r"[:)] (?:fatal |catastrophic )?error(?: #[\w-]+)?: |nvcc (?:fatal|error)|ptxas (?:fatal|error)"
    r"|undefined reference to|ld: cannot find|Killed"
)
_PYTHONS_ERROR = re.compile(r"(?:\w+(?:Error|Exception)|error): ")
_SAYS_NOTHING = ("build-failed", "unknown-failure", "unclear-exception", "user-exception")
_LONGEST_LINE = 300


def run_build(
    name: str, command: Sequence[str], variables: Mapping[str, str], log: Path, progress: Progress
) -> bool:
    """Whether it succeeded. However this ends, no compiler is left running."""
    with (
        build_keeper() as mark,
        log.open("w", buffering=1) as file,
        subprocess.Popen(
            command,
            env={**variables, **mark},
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as build,
    ):
        try:
            for line in build.stdout or ():
                file.write(_CREDENTIAL.sub(r"\1***", redact(line)))
                if step := _STEP.match(line):
                    progress.notice(f"  {name}: {step[1]} of {step[2]} files")
                elif part := _PART.match(line):
                    progress.notice(f"  {name}: {part[1]}")
            return build.wait() == 0
        finally:
            if build.poll() is None:
                # ninja passes this on to the compilers, which have process groups of their own.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(build.pid, signal.SIGTERM)


def failure_of(db: Database, name: str, log: Path) -> CompileFailed:
    text = read_log(db, log, among=1)
    error = _first_error(log)
    findings = name_cause(db, [("log", text)]).findings
    known = next((each for each in findings if each.severity == "error"), None)
    details = [*error, f"the whole log: {log}"]
    hint = "mend what it says, and run the same command again"
    if any("Killed" in line for line in error):
        hint = "the compiler was killed, most likely for its memory: try again with MAX_JOBS=1"
    elif known and known.id not in _SAYS_NOTHING:
        details.insert(-1, f"{known.summary} ({known.cause}) [{known.id}]")
        hint = known.remedy
    return CompileFailed(f"building {name} failed", details=details, hint=hint)


def _first_error(log: Path) -> list[str]:
    """With the line of source that gcc and nvcc show below it."""
    of_python: list[str] = []
    with log.open(errors="replace") as lines:
        for line in map(str.strip, lines):
            if _COMPILERS_ERROR.search(line):
                return [_short(line), *filter(None, [_short(next(lines, "").strip())])]
            if not of_python and _PYTHONS_ERROR.match(line):
                of_python.append(_short(line))
    return of_python


def _short(line: str) -> str:
    """Without most of a path at its start."""
    return re.sub(r"^/\S*/(?=[^/\s]+/[^/\s]+[:(])", "", line)[:_LONGEST_LINE]
