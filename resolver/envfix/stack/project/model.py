"""What a project's files ask for, before any translation."""

from dataclasses import dataclass, field
from pathlib import Path

from envfix.sites import Indexes


@dataclass(frozen=True)
class Pin:
    """One requirement, with or without a version."""

    text: str
    where: str = field(default="the command line", compare=False)


@dataclass(frozen=True)
class Local:
    """A folder or a wheel on this machine. `extras` keeps its brackets."""

    path: Path
    editable: bool
    extras: str = ""


@dataclass
class Project:
    """The readers of all files add to one of these. `notices` tell the user what was ignored."""

    conda: list[Pin] = field(default_factory=list)
    pypi: list[Pin] = field(default_factory=list)  # PEP 508, or a bare address
    constraints: list[Pin] = field(default_factory=list)
    local: list[Local] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    indexes: Indexes = field(default_factory=Indexes)
    notices: list[str] = field(default_factory=list)
