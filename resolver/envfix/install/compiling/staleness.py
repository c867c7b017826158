"""Notes what each local extension was compiled from, to tell when it must be compiled again."""

import contextlib
import json
from pathlib import Path

from envfix.install.compiling.sources import SourcePackage, native_digest
from envfix.install.journal import STATE

NOTE = STATE / "compiled.json"  # a digest for each project's address


def is_stale(prefix: Path, address: str, *, is_editable: bool) -> bool:
    """False for a project that is no extension."""
    noted = _read(prefix).get(address)
    return noted is not None and noted != native_digest(
        SourcePackage("", address, None, is_editable)
    )


def stage_note(prefix: Path, source: SourcePackage, staging: Path) -> None:
    (staging / NOTE).parent.mkdir(parents=True, exist_ok=True)
    (staging / NOTE).write_text(json.dumps(_read(prefix) | {source.address: native_digest(source)}))


def _read(prefix: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((prefix / NOTE).read_bytes()))
    return {}
