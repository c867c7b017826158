"""What is to be solved for."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet

from envfix.lock.backends.matchspec import allows
from envfix.network.sites import Indexes
from envfix.packages.accelerator import UNKNOWN, Accelerator
from envfix.packages.names import CONDA_TORCH
from envfix.packages.versions import allows_series, conda_allows_series, pep440
from envfix.project.model import INFERRED, Local, Pin

COMMAND_LINE = Pin("").where
REPAIR = "a repair"


@dataclass(frozen=True)
class Requirement:
    """One package that the user asks for, of conda or of PyPI."""

    name: str
    text: str
    conda: bool
    where: str
    versions: str = ""  # in conda's syntax; empty for any version, or if it depends on Python
    has_hashes: bool = False
    build: str = ""  # a pattern of conda's build strings; empty for any

    def loosened(self) -> "Requirement":
        """The same, in any version. Hashes hold for one version, so with them it stays as it is."""
        if self.has_hashes:
            return self
        if self.conda:
            return replace(self, text=self.name, versions="", build="")
        parsed = Pep508(self.text)
        parsed.specifier = SpecifierSet()
        return replace(self, text=str(parsed), versions="")

    @property
    def is_pinned(self) -> bool:
        if self.versions:
            return True
        if self.conda or " @ " in self.text:
            return False
        return re.search("^[^;]*[<>=]=?[0-9]", self.text) is not None

    @property
    def names_a_release(self) -> bool:
        """Whether it asks for one release or series, and not for an open range."""
        if self.conda:
            return re.fullmatch(r"(==?|~=)?[0-9][^<>|,]*", self.versions) is not None
        return any(each.operator in ("==", "===", "~=") for each in self.specifiers)

    @property
    def is_address(self) -> bool:
        return not self.conda and (not self.name or self._parsed.url is not None)

    @property
    def is_inferred(self) -> bool:
        return self.where.startswith(INFERRED)

    @property
    def is_from_a_file(self) -> bool:
        return self.where not in (COMMAND_LINE, REPAIR)

    @property
    def specifiers(self) -> SpecifierSet:
        return SpecifierSet() if self.conda or not self.name else self._parsed.specifier

    @property
    def marker(self) -> str:
        return "" if self.conda or not self.name else str(self._parsed.marker or "")

    @cached_property
    def _parsed(self) -> Pep508:
        return Pep508(self.text)

    def allows(self, number: str) -> bool:
        if self.conda:
            return not self.versions or allows(self.versions, number)
        parsed = pep440(number)
        return parsed is not None and self.specifiers.contains(parsed, prereleases=True)

    def allows_python(self, series: str) -> bool:
        """Of a requirement of Python: whether some patch release of this series meets it."""
        if self.conda:
            return conda_allows_series([self.versions], series)
        return allows_series(self.specifiers, series)

    def at(self, number: str) -> "Requirement":
        """The same, in exactly this version."""
        if self.conda:
            return replace(self, text=f"{self.name} =={number}", versions=f"=={number}", build="")
        parsed = Pep508(self.text)
        parsed.specifier = SpecifierSet(f"=={number}")
        return replace(self, text=str(parsed), versions="" if parsed.marker else f"=={number}")

    def from_pypi(self, name: str) -> "Requirement":
        """A conda requirement, as one of the PyPI project of this name."""
        renamed = replace(self, name=name)
        try:
            text = str(Pep508(renamed.for_pip()))
        except InvalidRequirement:  # only conda can spell such a version
            return replace(renamed, text=name, conda=False, versions="", build="")
        return replace(renamed, text=text, conda=False, build="")

    @property
    def conda_name(self) -> str:
        return CONDA_TORCH if self.name == "torch" else self.name

    def for_conda(self) -> str:
        """As a conda spec. Only for packages that both sides have under one name."""
        return self.text if self.conda else f"{self.conda_name} {self.versions}".strip()

    def for_pip(self) -> str:
        """As a line of a requirements file. Of conda's alternatives, the last is taken."""
        if not self.conda:
            return self.text
        name = "torch" if self.name == CONDA_TORCH else self.name
        terms = filter(None, self.versions.rpartition("|")[2].split(","))
        return name + ",".join(f"=={term}" if term[0].isdigit() else term for term in terms)


@dataclass(frozen=True)
class HashPin:
    """The files that one line allows for a package."""

    name: str  # empty for a bare address
    sha256: frozenset[str]
    where: str
    address: str = ""
    marker: str = ""
    conda_names: tuple[str, ...] = ()  # where they differ from `name`
    is_constraint: bool = False  # so the package need not be in the lock


@dataclass(frozen=True)
class Requirements:
    """A request and its project's files, ready for the solvers."""

    packages: tuple[Requirement, ...] = ()
    pip_constraints: tuple[str, ...] = ()
    local: tuple[Local, ...] = ()
    channels: tuple[str, ...] = ()
    indexes: Indexes = field(default_factory=Indexes)
    accelerator: Accelerator = UNKNOWN  # the one that the project was written for
    hashes: dict[str, frozenset[str]] = field(default_factory=dict)  # SHA-256 pins, by name
    changes: tuple[str, ...] = ()  # what was translated, in words
    hash_pins: tuple[HashPin, ...] = ()  # the lines that `hashes` come from
    left_out: tuple[str, ...] = ()  # as in a lock's header, unless torch brings them after all
    requires_hashes: str | None = None  # where --require-hashes stands

    @property
    def names_a_torch(self) -> bool:
        """Whether one release of torch is asked for, as against any or a range."""
        return any(
            each.conda_name == CONDA_TORCH and each.names_a_release for each in self.packages
        )

    def with_packages(self, packages: Iterable[Requirement]) -> "Requirements":
        return replace(self, packages=tuple(packages))

    def constraints_as_pins(self) -> list[Requirement]:
        pins = []
        for text in self.pip_constraints:
            name = Pep508(text).name
            has_hashes = name in self.hashes
            pins.append(Requirement(name, text, False, "a constraint", has_hashes=has_hashes))
        return pins

    def pip_lines(self) -> list[str]:
        """The requirements file that uv gets."""
        lines = [package.text for package in self.packages if not package.conda]
        others = [local for local in self.local if not local.is_own]
        return lines + [_pip_line(local, local.path.as_uri()) for local in others]


def python_series(series: str) -> Requirement:
    """A requirement of envfix's own, which is why it comes from nowhere."""
    return Requirement("python", f"python {series}.*", True, "", f"{series}.*")


def local_text(local: Local, base: Path) -> str:
    """As a lock's header holds it: relative to the lock's folder, so that the project can move."""
    path = os.path.relpath(local.path, base)
    return _pip_line(local, path if path.startswith(".") else f"./{path}")


def _pip_line(local: Local, place: str) -> str:
    return f"-e {place}{local.extras}" if local.editable else f"{place}{local.extras}"
