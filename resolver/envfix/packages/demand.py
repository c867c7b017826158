"""What a repair asks of one package, and how a lock's header records that."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from envfix.base import records
from envfix.packages.stack import PYPI, Package

Manager = Literal["conda", "pypi"]

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_COMPARISON = r"(<=?|>=?|==|!=)[0-9]+(\.[0-9]+)*(\.post[0-9]+)?"
_VERSIONS = re.compile(f"({_COMPARISON}(,{_COMPARISON})*)?")


@dataclass(frozen=True)
class Demand:
    """Two demands are equal if they ask the same, for whatever reason.

    - "limit" holds the package to `versions`, whichever manager it comes from.
    - "add" has `manager` supply it within `versions`. One that is there may move.
    - "reinstall" is as "add", and brings its files again even if its version can stay.
    - "remove" takes `manager`'s package away.

    A lock records only the first two.
    """

    action: Literal["limit", "add", "reinstall", "remove"]
    name: str  # conda's name if conda is the manager, and otherwise PyPI's
    versions: str = ""  # such as >=1,<2, which conda and pip read alike; empty for any
    manager: Manager | None = None  # None for "limit"
    reason: str = field(default="", compare=False)
    # The requirement that failed to import. A lock drops the demand when that goes.
    requirement: str = field(default="", compare=False)

    @property
    def is_conda(self) -> bool:
        return self.manager == "conda"

    def __str__(self) -> str:
        verb = "hold" if self.action == "limit" else self.action
        return f"{verb} {self.name}{self.versions}"


def manager_of(package: Package) -> Manager:
    return "pypi" if package.origin == PYPI else "conda"


@dataclass(frozen=True)
class _HeaderEntry:
    action: Literal["limit", "add-conda", "add-pypi"]
    name: str
    versions: str
    reason: str
    requirement: str = ""

    def __post_init__(self) -> None:
        # Anybody can edit a header, and these go into the solvers' input.
        if not _NAME.fullmatch(self.name) or not _VERSIONS.fullmatch(self.versions):
            raise ValueError(f"{self.name!r} {self.versions!r} is not a name and its versions")

    @classmethod
    def of(cls, demand: Demand) -> "_HeaderEntry":
        fields = (demand.name, demand.versions, demand.reason, demand.requirement)
        if demand.action == "limit":
            return cls("limit", *fields)
        return cls("add-conda" if demand.is_conda else "add-pypi", *fields)

    def demand(self) -> Demand:
        if self.action == "limit":
            return Demand("limit", self.name, self.versions, None, self.reason, self.requirement)
        manager: Manager = "conda" if self.action == "add-conda" else "pypi"
        return Demand("add", self.name, self.versions, manager, self.reason, self.requirement)


def demands_as_text(demands: Sequence[Demand]) -> str | None:
    """The value of the header's key `repairs`."""
    entries = [_HeaderEntry.of(demand) for demand in demands]
    return json.dumps(records.plain(entries)) if entries else None


def demands_from_text(text: str | None) -> tuple[Demand, ...]:
    """Reads the header's key `repairs`. Raises ValueError for a damaged one."""
    entries = records.load(tuple[_HeaderEntry, ...], json.loads(text or "[]"), ignore_unknown=True)
    return tuple(entry.demand() for entry in entries)
