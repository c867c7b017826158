"""What `up` has learnt from failed imports, as demands on the next lock."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from envfix.base import records

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_COMPARISON = r"(<=?|>=?|==|!=)[0-9]+(\.[0-9]+)*(\.post[0-9]+)?"
_VERSIONS = re.compile(f"({_COMPARISON}(,{_COMPARISON})*)?")


@dataclass(frozen=True)
class Repair:
    """`limit` holds a package to `versions`, wherever it comes from. The others add a package."""

    action: Literal["limit", "add-conda", "add-pypi"]
    name: str  # on PyPI, except for add-conda
    versions: str  # comparisons that conda and pip read alike, such as <=1.2; empty for any
    reason: str
    requirement: str = ""  # the one that failed to import. The repair goes when that goes.

    def __post_init__(self) -> None:
        # These come from a lock's header too, and go into the solvers' input.
        if not _NAME.fullmatch(self.name) or not _VERSIONS.fullmatch(self.versions):
            raise ValueError(f"{self.name!r} {self.versions!r} is not a name and its versions")

    def __str__(self) -> str:
        verb = "hold" if self.action == "limit" else "add"
        return f"{verb} {self.name}{self.versions}"


def repairs_as_text(repairs: Sequence[Repair]) -> str | None:
    return json.dumps(records.plain(repairs)) if repairs else None


def repairs_from_text(text: str | None) -> tuple[Repair, ...]:
    """Raises ValueError for a damaged one."""
    return records.load(tuple[Repair, ...], json.loads(text or "[]"), ignore_unknown=True)
