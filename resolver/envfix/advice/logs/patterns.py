"""The format of compat/logs.toml."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stuck:
    frames: tuple[str, ...]
    advisory: str
    note: str


@dataclass(frozen=True)
class Patterns:
    wrappers: tuple[str, ...]
    aftermath: tuple[str, ...]
    aftermath_files: tuple[str, ...]
    infrastructure: tuple[str, ...]
    ignored: tuple[str, ...]
    failures: tuple[str, ...]
    stuck: tuple[Stuck, ...]
