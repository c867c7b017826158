"""What a lock says of itself. On disk this is the header, whose keys docs/formats.md lists."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any

from envfix.base.text import one_line

FORMAT_VERSION = 1
LAST_LINE = "end of lock"

# A field's key is its name with hyphens, but for these.
_KEYS = {
    "format_version": "envfix-lock",
    "needs_capabilities": "needs-compute-capability",
    "notes": "note",
}
_NUMBERED = ("left_out", "local", "notes")  # a key for each item: note-1, note-2
# Every added package changes these, so two branches would conflict over them.
_COUNTERS = ("packages", "download_bytes", "pypi_download_bytes")
_SIZE_STEP = 128 << 20
_CAPABILITY = re.compile(r"\b[0-9]{1,2}\.[0-9]\b")


class CpuReason(Enum):
    """Why a lock is for the CPU."""

    ASKED = "asked"  # with --gpus 0
    NO_GPU = "no-gpu"  # the target had none
    PROJECT = "project"  # its file says so, as with `cpuonly`


@dataclass(frozen=True)
class LockMeta:
    """Each field is a key of the header, in this order. All are empty in another tool's lock."""

    format_version: int | None = None
    request: str | None = None  # see Request.as_text
    # These four are JSON, which is left as text here: lock/recorded.py reads and checks it.
    project_files: str | None = None  # relative to the lock's folder
    project_extras: str | None = None
    project_inferred: str | None = None
    profiles: str | None = None  # those given with --host
    relax: bool = False
    from_environment: bool = False  # made with --from, so that no file names its local projects
    as_of: str | None = None  # the date that unpinned packages were solved for; None for its own
    repairs: str | None = None  # JSON: see packages/demand.py
    left_out: tuple[str, ...] = ()  # requirements that the lock lacks, each as "NAME: why"
    named: tuple[str, ...] = ()  # the packages that the user asked for by name
    git_sources: tuple[str, ...] = ()  # fingerprints of the repositories and refs asked for
    made_for: str | None = None  # JSON: the target's hosts
    target: str = ""  # in words, for people only
    cpu_reason: CpuReason | None = None  # None in a lock for GPUs
    stack: str = ""  # in words, for people only
    needs_glibc: str | None = None
    needs_driver: str | None = None
    needs_capabilities: tuple[str, ...] = ()
    advisories_avoided: tuple[str, ...] = ()
    advisories_met: tuple[str, ...] = ()
    catalog: str | None = None  # the name of the entry that it came from
    verified: str | None = None
    failed_burn_in: str | None = None
    local: tuple[str, ...] = ()  # projects, relative to the lock's folder; they have no hash
    # What is compiled against torch on installing: names, and local projects as in "local-1".
    compiled: tuple[str, ...] = ()
    compiled_for: tuple[str, ...] = ()  # compute capabilities, also for what compiles as it runs
    notes: tuple[str, ...] = ()
    # A header with `last_line` lacks these three. `Lock.meta` fills in those that it knows.
    packages: int | None = None
    download_bytes: int | None = None  # of the conda packages
    pypi_download_bytes: int | None = None  # of those PyPI files whose size is known
    min_download_bytes: int | None = None  # the same two, rounded down
    min_pypi_download_bytes: int | None = None
    last_line: str | None = None  # a comment, without which the file is cut short

    def to_header(self) -> dict[str, str]:
        """A lock from before `last_line` keeps its keys, so that using it does not rewrite it."""
        header: dict[str, str] = {}
        for each in fields(self):
            key, value = _key_of(each.name), getattr(self, each.name)
            if each.name in _NUMBERED:
                header |= {f"{key}-{number}": text for number, text in enumerate(value, 1)}
            elif self.last_line and each.name == "named":
                header |= {f"named-{name}": "true" for name in value}
            elif not (self.last_line and each.name in _COUNTERS):
                header[key] = _as_text(value)
        return {key: one_line(text) for key, text in header.items() if text}

    @classmethod
    def from_header(cls, header: Mapping[str, str]) -> "LockMeta":
        """A value that cannot be read counts as missing."""
        values: dict[str, Any] = {}
        for each in fields(cls):
            key = _key_of(each.name)
            if each.name in _NUMBERED:
                values[each.name] = tuple(header[k] for k in header if k.startswith(f"{key}-"))
            elif key in header:
                values[each.name] = _from_text(header[key], each.type)
        if named := [key.removeprefix("named-") for key in header if key.startswith("named-")]:
            values["named"] = (*values.get("named", ()), *named)
        # These reach a compiler's command line.
        values["compiled_for"] = tuple(_CAPABILITY.findall(header.get("compiled-for", "")))
        return cls(**values)


def rounded_down(download_bytes: int) -> int | None:
    """A size that few added packages change. None for a small one."""
    return download_bytes // _SIZE_STEP * _SIZE_STEP or None


def _key_of(field_name: str) -> str:
    return _KEYS.get(field_name) or field_name.replace("_", "-")


def _as_text(value: object) -> str:
    if value is None or value is False:
        return ""
    if value is True:
        return "true"
    if isinstance(value, tuple):
        return " ".join(value)
    return str(value.value if isinstance(value, CpuReason) else value)


def _from_text(text: str, kind: object) -> object:
    if kind is bool:
        return text == "true"
    if kind == tuple[str, ...]:
        return tuple(text.split())
    if kind == int | None:
        return int(text) if re.fullmatch("[0-9]{1,18}", text) else None
    if kind == CpuReason | None:
        return next((each for each in CpuReason if each.value == text), CpuReason.NO_GPU)
    return text
