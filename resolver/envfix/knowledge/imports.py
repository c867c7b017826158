"""The format of compat/imports.toml: what is known of importing packages."""

import re
from dataclasses import dataclass
from typing import Literal

from envfix.knowledge.ecosystem import check_requirements
from envfix.packages.versions import Range

Need = Literal["gpu", "cuda-build", "display", "terminal", "network"]


@dataclass(frozen=True)
class ImportProbe:
    """What else must work of a package that imports its parts only when they are used."""

    module: str
    targets: tuple[str, ...]  # as workload/importer.py reads them
    versions: Range | None = None
    beside: tuple[str, ...] = ()  # modules without which the targets are not meant to work

    def __post_init__(self) -> None:
        # A database is data: it may have a package asked a question, and nothing else called.
        for target in self.targets:
            rest = target.removeprefix(self.module)
            if rest == target or not re.fullmatch(r"(\.\w+)*(:\w+|:is_\w+\(\))?", rest):
                raise ValueError(f"{target!r} is no part of {self.module}, or calls no is_*()")


@dataclass(frozen=True)
class Obstacle:
    """The words of an import that fails for want of something other than a package."""

    need: Need
    reason: str
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Supplier:
    """The package that has what these words say is missing, or that they blame."""

    package: str
    texts: tuple[str, ...]
    versions: str = ""


@dataclass(frozen=True)
class ImportTable:
    not_modules: tuple[str, ...]
    not_parts: tuple[str, ...]
    of_the_machine: tuple[str, ...]
    not_source: tuple[str, ...]
    left_to_torch: tuple[str, ...]
    stand_ins: tuple[tuple[str, ...], ...]
    removed_from_python: dict[str, tuple[str, ...]]  # under the first series without them
    revealed_by: dict[str, dict[str, tuple[str, ...]]]  # by advisory, then by package
    probes: tuple[ImportProbe, ...]
    obstacles: tuple[Obstacle, ...]
    libraries: tuple[Supplier, ...]
    culprits: tuple[Supplier, ...]

    def __post_init__(self) -> None:
        check_requirements(row.package + row.versions for row in (*self.libraries, *self.culprits))
        for by_package in self.revealed_by.values():
            for modules in by_package.values():
                if not all(re.fullmatch(r"[\w.]+", module) for module in modules):
                    raise ValueError("revealed_by lists only modules")

    def library_for(self, text: str) -> Supplier | None:
        return next((row for row in self.libraries if mentions(text, row.texts)), None)

    def alike(self, name: str) -> tuple[str, ...]:
        """The package, and those that stand in for it."""
        return name, *(each for group in self.stand_ins if name in group for each in group)


def mentions(text: str, phrases: tuple[str, ...]) -> bool:
    return any(phrase in text for phrase in phrases)
