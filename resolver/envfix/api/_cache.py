"""cache info and cache clean"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envfix.api._events import Callback, Reporter
from envfix.api._results import SCHEMA, workflow
from envfix.base import records
from envfix.base.files import cache_dir
from envfix.install import cache


@dataclass(frozen=True)
class CacheInfo:
    """What the cache holds."""

    folder: Path
    used_bytes: int  # packages that `environments` need for a repair or an undo
    unused_bytes: int
    index_bytes: int  # this user's copies of package indexes, and what uv has built
    environments: tuple[Path, ...]
    undo_bytes: int = 0  # inside your environments: the files that their last change replaced

    def to_json(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return {"schema": SCHEMA, **records.plain(self)}


@workflow
def cache_info() -> CacheInfo:
    """Where the cache is, its size, and the environments that were installed from it."""
    usage = cache.usage()
    return CacheInfo(
        folder=cache_dir(),
        used_bytes=usage.used,
        unused_bytes=usage.unused,
        index_bytes=usage.indexes,
        environments=tuple(sorted(cache.environments())),
        undo_bytes=usage.undo,
    )


@workflow
def cache_clean(*, all: bool = False, undo: bool = False, progress: Callback | None = None) -> int:
    """Removes the packages that no known environment uses, or `all`. Returns the bytes freed.

    With `undo`, also the files that your environments keep from before their last change.
    Environments keep working either way.
    """
    return cache.clean(Reporter(progress), everything=all, undo=undo)
