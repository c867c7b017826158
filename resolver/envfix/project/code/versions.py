"""The versions of Python and of other packages that a project's code insists on."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from envfix.project.code.repository import Repository

_COMPARISON = r"(?P<module>\w+)\.__version__ *{sign} *[\"'](?P<version>\d+(?:\.\d+)+)[\"'] *"
_INSISTS = (
    re.compile("^assert +" + _COMPARISON.format(sign="==") + "(?:[,#]|$)", re.MULTILINE),
    re.compile(
        "^if +" + _COMPARISON.format(sign="!=") + r":\s*(?:raise|sys\.exit)\b", re.MULTILINE
    ),
)


# Syntax that an older Python fails on, the newest first.
_ANNOTATION = r"(?:->|\w:) *"
_NEWER_SYNTAX = (
    ("3.10", "case ", re.compile(r"^ *match .*:\n+ +case .*:", re.MULTILINE)),
    ("3.10", "| None", re.compile(rf"^ *def .*{_ANNOTATION}[\w.]+ \| None", re.MULTILINE)),
    ("3.9", "[", re.compile(rf"^ *def .*{_ANNOTATION}(?:list|dict|tuple|set)\[", re.MULTILINE)),
    ("3.8", ":=", re.compile(r"\w := ")),
)


@dataclass(frozen=True)
class AssertedVersion:
    module: str
    version: str
    where: str


def asserted_versions(repository: Repository, files: Iterable[str]) -> Iterator[AssertedVersion]:
    for path in files:
        if "__version__" not in repository.code(path):
            continue
        text, code = repository.text(path), repository.code(path).split("\n")
        for found in (each for pattern in _INSISTS for each in pattern.finditer(text)):
            line = text.count("\n", 0, found.start())
            if "__version__" in code[line]:  # and not in a string
                yield AssertedVersion(found["module"], found["version"], f"{path}:{line + 1}")


def oldest_python(repository: Repository, files: Sequence[str]) -> tuple[str, str] | None:
    """The first series that can read all these files, and a line that needs it."""
    for series, word, pattern in _NEWER_SYNTAX:
        for path in files:
            code = repository.code(path)
            is_unread = "def " in pattern.pattern and "import annotations" in code
            if word in code and not is_unread and (found := pattern.search(code)):
                line = code.count("\n", 0, found.start()) + 1
                return series, f"{path}:{line}"
    return None
