"""What is wrong with an environment, the ways out, and the change that comes of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from envfix.check.candidates import Candidate
from envfix.knowledge.finding import Finding
from envfix.lock.model import LockedPackage, PypiPackage
from envfix.packages.stack import Package, Stack


@dataclass(frozen=True)
class Demand:
    """For one package. "reinstall" brings its files again even if its version can stay."""

    kind: Literal["move", "reinstall", "remove"]
    name: str
    is_conda: bool
    versions: str = ""  # such as >=1,<2, which conda and pip read alike


@dataclass(frozen=True)
class Remedy:
    """One way out of a trouble."""

    steps: tuple[Demand, ...] = ()
    torch: Candidate | None = None  # to take the place of the present one


@dataclass(frozen=True)
class Problem:
    finding: Finding
    ways: tuple[Remedy, ...]  # the best first; none if it cannot be mended in place
    ends_with: tuple[str, ...] = ()  # it is over once one of these packages is replaced
    is_ranked: bool = False  # its ways are guesses, and the first that solves is the likeliest


@dataclass(frozen=True)
class Repair:
    stack: Stack  # what would be in effect afterwards
    conda: tuple[LockedPackage, ...] = ()
    pypi: tuple[PypiPackage, ...] = ()
    outgoing: frozenset[Package] = frozenset()  # also those that come again
    user_site_last: bool = False
    preload: bool = False  # of the newest C++ runtime, as in an environment that envfix installs
    former_place: Path | None = None  # of a venv whose programs are to be corrected

    @property
    def is_empty(self) -> bool:
        changes_files = self.user_site_last or self.preload or self.former_place
        return not (self.incoming or self.outgoing or changes_files)

    @property
    def incoming(self) -> tuple[Package, ...]:
        return (*(each.package for each in self.conda), *(each.package for each in self.pypi))
