"""What a project's files ask for, before any translation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envfix.base.progress import QUIET, Progress
from envfix.network.sites import Indexes
from envfix.packages.stack import normalised

INFERRED = "inferred: "  # the `where` of a line that envfix has inferred starts so
EDITABLE_MARK = "-e "
PIN_MARK = "pin:"  # the code asserts this version, so it moves only as a file's pins do


def without_mark(inferred_line: str) -> str:
    return inferred_line.removeprefix(EDITABLE_MARK).removeprefix(PIN_MARK)


@dataclass(frozen=True)
class ReadOptions:
    """How a project's files are to be read. compat/ecosystem.toml explains the three lists."""

    platform: str
    setup_py_tools: tuple[str, ...]
    always_required: tuple[str, ...]
    come_with_torch: tuple[str, ...]
    offline: bool = False
    progress: Progress = QUIET  # is told before any of the project's code runs
    # Texts that `add` and `remove` are about to write, to be read in place of those files.
    edited: Mapping[Path, str] = field(default_factory=dict)
    may_be_empty: bool = False  # a pyproject.toml need not name a package
    # What each build back end has answered, so that it runs once even where nothing is cached.
    answers: dict[Path, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class NamedIndex:
    """An entry of [[tool.uv.index]]."""

    url: str
    name: str = ""
    explicit: bool = False  # serves only the packages whose source names it
    default: bool = False
    format: str = "simple"  # or "flat", which is pip's --find-links


@dataclass(frozen=True)
class Pin:
    """One requirement, with or without a version."""

    text: str
    where: str = field(default="the command line", compare=False)
    hashes: tuple[str, ...] = ()  # its --hash options, as ALGORITHM:DIGITS
    index: NamedIndex | None = None  # the only one that it may come from
    has_source: bool = False  # in [tool.uv.sources], so nothing else of its name will do


@dataclass(frozen=True)
class Local:
    """A folder or a wheel on this machine. `extras` keeps its brackets."""

    path: Path
    editable: bool
    extras: str = ""
    marker: str = ""
    hashes: tuple[str, ...] = ()
    where: str = field(default="the command line", compare=False)
    is_own: bool = False  # the project itself, whose requirements are listed with the others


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
    first_index_wins: bool = False  # as in uv; pip takes the best version from all indexes
    no_binary: set[str] = field(default_factory=set)  # names, or ":all:"
    only_binary: set[str] = field(default_factory=set)  # the exceptions to ":all:"
    requires_hashes: str | None = None  # where --require-hashes stands
    # How the files spell each absolute path. That stays the same when the project moves.
    spellings: dict[str, str] = field(default_factory=dict)


class Extras:
    """The names that were asked for, and those that the files read so far offer."""

    def __init__(self, asked: Iterable[str]) -> None:
        names = (name.strip() for text in asked for name in text.split(","))
        self.asked = list(dict.fromkeys(normalised(name) for name in names if name))
        self.offered: set[str] = set()

    def among(self, names: Iterable[str]) -> list[str]:
        """Those of a file's names that were asked for, normalised."""
        offered = set(map(normalised, names))
        self.offered |= offered
        return [name for name in self.asked if name in offered]

    @property
    def unknown(self) -> list[str]:
        return [name for name in self.asked if name not in self.offered]
