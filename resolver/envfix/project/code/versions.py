"""The versions of other packages that a project's code insists on."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from envfix.project.code.repository import Repository

_COMPARISON = r"(?P<module>\w+)\.__version__ *{sign} *[\"'](?P<version>\d+(?:\.\d+)+)[\"'] *"
_INSISTS = (
    re.compile("^assert +" + _COMPARISON.format(sign="==") + "(?:[,#]|$)", re.MULTILINE),
    re.compile(
        "^if +" + _COMPARISON.format(sign="!=") + r":\s*(?:raise|sys\.exit)\b", re.MULTILINE
    ),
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
