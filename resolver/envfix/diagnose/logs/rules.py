"""The formats of compat/endings.toml, exceptions.toml and particulars.toml.

They hold regular expressions and belong to the code that reads them, so a newer edition of the
database does not replace them.
"""

import functools
from dataclasses import dataclass
from typing import Literal, TypeVar

from envfix.base import records
from envfix.knowledge.database import BUNDLED
from envfix.knowledge.finding import Cause, Confidence

T = TypeVar("T")

ReportKind = Literal[
    "exit", "crash", "stop", "refusal", "complaint", "message", "dump", "closing", "teardown"
]


@dataclass(frozen=True)
class EndingLine:
    """A line with one of `texts`, in which `pattern` is found."""

    kind: ReportKind
    texts: tuple[str, ...]
    pattern: str = ""
    finding: str = "unknown-failure"  # an observation's or an advisory's id
    variant: str | None = None
    comes_last: bool = False  # a stop that is reported after the exits that it caused


@dataclass(frozen=True)
class EndingRules:
    reports: tuple[EndingLine, ...]
    run_closings: str
    script_closings: str
    python_ran: str
    handled: str
    last_words: str
    carriers: str
    unreadable_file: str


@dataclass(frozen=True)
class BlameRule:
    """Fits an exception if all of its patterns are found."""

    finding: str
    variant: str | None = None
    confidence: Confidence = "likely"
    text: str = ""  # in "Name: message"
    through: str = ""  # in "FILE FUNCTION" of any frame
    innermost: str = ""  # in "FILE FUNCTION: SOURCE" of the last frame
    place: Literal["own", "library", "library-import"] | None = None


@dataclass(frozen=True)
class Exceptions:
    blames: tuple[BlameRule, ...]
    own_modules: tuple[str, ...]
    libraries: tuple[str, ...]
    packages: dict[str, str]
    between_ranks: str
    topics: dict[str, str]


@dataclass(frozen=True)
class Particular:
    causes: tuple[Cause, ...]
    pattern: str
    says: str  # with the pattern's named groups in braces


@dataclass(frozen=True)
class Particulars:
    particulars: tuple[Particular, ...]


@functools.cache
def endings() -> EndingRules:
    return _read(EndingRules, "endings.toml")


@functools.cache
def exceptions() -> Exceptions:
    return _read(Exceptions, "exceptions.toml")


@functools.cache
def particulars() -> tuple[Particular, ...]:
    return _read(Particulars, "particulars.toml").particulars


def _read(kind: type[T], name: str) -> T:
    from envfix.base import toml

    return records.load(kind, toml.loads((BUNDLED / name).read_text("utf-8")))
