"""The format of compat/logs.toml."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Stuck:
    frames: tuple[str, ...]
    advisory: str
    note: str
    # Whether an interrupted stack at this place shows a stall by itself.
    shows_stall: Literal["always", "at-start", "never"] = "never"


@dataclass(frozen=True)
class Patterns:
    wrappers: tuple[str, ...]
    aftermath: tuple[str, ...]
    aftermath_files: tuple[str, ...]
    infrastructure: tuple[str, ...]
    ignored: tuple[str, ...]
    failures: tuple[str, ...]
    stuck: tuple[Stuck, ...]
