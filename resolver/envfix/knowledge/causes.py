"""The format of compat/causes.toml, which explains each key."""

from dataclasses import dataclass
from typing import get_args

from envfix.knowledge.finding import Cause, Retry


@dataclass(frozen=True)
class CauseEntry:
    meaning: str
    retry: Retry = "never"
    needs_root: bool = False


@dataclass(frozen=True)
class CauseOverride:
    retry: Retry | None = None
    needs_root: bool | None = None


@dataclass(frozen=True)
class CauseTable:
    causes: dict[str, CauseEntry]
    overrides: dict[str, CauseOverride]  # under an advisory's id
    also_from_a_bad_gpu: tuple[str, ...]
    fixable: tuple[str, ...]  # ids

    def __post_init__(self) -> None:
        if missing := set(get_args(Cause)) - self.causes.keys():
            raise ValueError(f"the cause {min(missing)} is missing")

    def __getitem__(self, cause: str) -> CauseEntry:
        return self.causes[cause]
