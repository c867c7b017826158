"""What a lock says of itself. On disk this is the header, whose keys docs/formats.md lists."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from envfix.base.text import one_line

FORMAT_VERSION = 1

_CAPABILITY = re.compile(r"\b[0-9]{1,2}\.[0-9]\b")


class CpuReason(Enum):
    """Why a lock is for the CPU."""

    ASKED = "asked"  # with --gpus 0
    NO_GPU = "no-gpu"  # the target had none
    PROJECT = "project"  # its file says so, as with `cpuonly`


@dataclass(frozen=True)
class LockMeta:
    """All fields are empty for a lock that another tool wrote."""

    format_version: int | None = None
    request: str | None = None  # see Request.as_text
    # These four are JSON, which is left as text here: lock/recorded.py reads and checks it.
    project_files: str | None = None  # relative to the lock's folder
    project_extras: str | None = None
    profiles: str | None = None  # those given with --host
    made_for: str | None = None  # the target's hosts
    relax: bool = False
    from_environment: bool = False  # made with --from, so that no file names its local projects
    as_of: str | None = None  # the date that unpinned packages were solved for; None for its own
    repairs: str | None = None  # JSON: see lock/repairs.py
    left_out: tuple[str, ...] = ()  # requirements that the lock lacks, each as "NAME: why"
    named: tuple[str, ...] = ()  # the packages that the user asked for by name
    git_sources: tuple[str, ...] = ()  # fingerprints of the repositories and refs asked for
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
    packages: int | None = None
    download_bytes: int | None = None  # of the conda packages
    pypi_download_bytes: int | None = None  # of those PyPI files whose size is known

    def to_header(self) -> dict[str, str]:
        values = {
            "envfix-lock": self.format_version,
            "request": self.request,
            "project-files": self.project_files,
            "project-extras": self.project_extras,
            "profiles": self.profiles,
            "relax": "true" if self.relax else None,
            "from-environment": "true" if self.from_environment else None,
            "as-of": self.as_of,
            "repairs": self.repairs,
            **{f"left-out-{number}": text for number, text in enumerate(self.left_out, 1)},
            "named": " ".join(self.named),
            "git-sources": " ".join(self.git_sources),
            "made-for": self.made_for,
            "target": self.target,
            "cpu-reason": self.cpu_reason and self.cpu_reason.value,
            "stack": self.stack,
            "needs-glibc": self.needs_glibc,
            "needs-driver": self.needs_driver,
            "needs-compute-capability": " ".join(self.needs_capabilities),
            "advisories-avoided": " ".join(self.advisories_avoided),
            "advisories-met": " ".join(self.advisories_met),
            "catalog": self.catalog,
            "verified": self.verified,
            "failed-burn-in": self.failed_burn_in,
            **{f"local-{number}": text for number, text in enumerate(self.local, 1)},
            "compiled": " ".join(self.compiled),
            "compiled-for": " ".join(self.compiled_for),
            **{f"note-{number}": note for number, note in enumerate(self.notes, 1)},
            "packages": self.packages,
            "download-bytes": self.download_bytes,
            "pypi-download-bytes": self.pypi_download_bytes,
        }
        return {
            key: one_line(str(value)) for key, value in values.items() if value not in (None, "")
        }

    @classmethod
    def from_header(cls, header: Mapping[str, str]) -> "LockMeta":
        return cls(
            format_version=_number(header.get("envfix-lock")),
            request=header.get("request"),
            project_files=header.get("project-files"),
            project_extras=header.get("project-extras"),
            profiles=header.get("profiles"),
            made_for=header.get("made-for"),
            relax=header.get("relax") == "true",
            from_environment=header.get("from-environment") == "true",
            as_of=header.get("as-of"),
            repairs=header.get("repairs"),
            left_out=tuple(text for key, text in header.items() if key.startswith("left-out-")),
            named=tuple(header.get("named", "").split()),
            git_sources=tuple(header.get("git-sources", "").split()),
            target=header.get("target", ""),
            cpu_reason=_cpu_reason(header),
            stack=header.get("stack", ""),
            needs_glibc=header.get("needs-glibc"),
            needs_driver=header.get("needs-driver"),
            needs_capabilities=tuple(header.get("needs-compute-capability", "").split()),
            advisories_avoided=tuple(header.get("advisories-avoided", "").split()),
            advisories_met=tuple(header.get("advisories-met", "").split()),
            catalog=header.get("catalog"),
            verified=header.get("verified"),
            failed_burn_in=header.get("failed-burn-in"),
            local=tuple(text for key, text in header.items() if key.startswith("local-")),
            compiled=tuple(header.get("compiled", "").split()),
            compiled_for=tuple(_CAPABILITY.findall(header.get("compiled-for", ""))),
            notes=tuple(text for key, text in header.items() if key.startswith("note-")),
            packages=_number(header.get("packages")),
            download_bytes=_number(header.get("download-bytes")),
            pypi_download_bytes=_number(header.get("pypi-download-bytes")),
        )


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,18}", text) else None


def _cpu_reason(header: Mapping[str, str]) -> CpuReason | None:
    if not header or "needs-driver" in header:
        return None
    for reason in CpuReason:
        if header.get("cpu-reason") == reason.value:
            return reason
    # Format 1 allows a lock without the key. These words were then the only record of the reason.
    if header.get("target", "").startswith("CPU, as the project asks"):
        return CpuReason.PROJECT
    return CpuReason.ASKED if '"gpus": 0' in header.get("request", "") else CpuReason.NO_GPU
