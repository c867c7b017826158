"""What to tell of a build that failed: the compiler's first error, and what it means."""

import re
from pathlib import Path

from envfix.base.errors import CompileFailed
from envfix.diagnose.causes import name_cause
from envfix.diagnose.logs.sources import read_log
from envfix.knowledge.database import Database

_COMPILERS_ERROR = re.compile(
    r"[:)] (?:fatal |catastrophic )?error(?: #[\w-]+)?: |nvcc (?:fatal|error)|ptxas (?:fatal|error)"
    r"|undefined reference to|ld: cannot find|Killed"
)
_PYTHONS_ERROR = re.compile(r"(?:\w+(?:Error|Exception)|error): ")
_SAYS_NOTHING = ("build-failed", "unknown-failure", "unclear-exception", "user-exception")
_LONGEST_LINE = 300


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
