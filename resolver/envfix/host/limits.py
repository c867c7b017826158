"""The limits that kill data loaders."""

import os
import resource
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from envfix.host import cgroup, procfs
from envfix.host.model import Limits

SHM = Path("/dev/shm")

_MemorySource = Literal["cgroup", "slurm", "physical"]


def read_limits(
    environ: Mapping[str, str], root: Path = procfs.ROOT
) -> tuple[Limits, dict[str, str]]:
    """The limits, and the reason for each that could not be read."""
    unknown: dict[str, str] = {}

    def space(name: str, path: Path) -> tuple[int | None, int | None]:
        """The size of the file system at `path`, and how much of it is free."""
        try:
            stats = os.statvfs(path)
        except OSError as error:
            unknown[name] = f"{path}: {error.strerror}"
            return None, None
        if stats.f_blocks == 0:
            unknown[name] = f"{path} has no fixed size"
            return None, None
        return stats.f_blocks * stats.f_frsize, stats.f_bavail * stats.f_frsize

    memory, memory_source = _tightest_memory_limit(environ, root)
    cpus = len(os.sched_getaffinity(0))
    shm, shm_free = space("shm_bytes", SHM)
    open_files, open_files_hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    memlock = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    tmpdir = _tmpdir(environ)
    _, tmpdir_free = space("tmpdir_free_bytes", tmpdir)
    limits = Limits(
        cpus=min(cpus, cgroup.cpu_quota(root) or cpus),
        memory_bytes=memory,
        memory_source=memory_source,
        shm_bytes=shm,
        shm_free_bytes=shm_free,
        open_files=open_files,
        open_files_hard=open_files_hard,
        memlock_bytes="unlimited" if memlock == resource.RLIM_INFINITY else memlock,
        tmpdir=str(tmpdir),
        tmpdir_free_bytes=tmpdir_free,
        tmpdir_filesystem=_filesystem(tmpdir.resolve(), root),
    )
    return limits, unknown


def _tightest_memory_limit(
    environ: Mapping[str, str], root: Path
) -> tuple[int | None, _MemorySource | None]:
    limits: dict[_MemorySource, int | None] = {
        "cgroup": cgroup.memory_limit(root),
        "slurm": _slurm_memory_request(environ),
        "physical": procfs.counters(root / "proc/meminfo").get("MemTotal"),
    }
    known = {source: limit for source, limit in limits.items() if limit}
    if not known:
        return None, None
    tightest = min(known, key=lambda source: known[source])
    return known[tightest], tightest


def _tmpdir(environ: Mapping[str, str]) -> Path:
    """The folder that Python will use: it passes over one that is missing or read-only."""
    for name in ("TMPDIR", "TEMP", "TMP"):
        folder = environ.get(name, "")
        if os.path.isdir(folder) and os.access(folder, os.W_OK):
            return Path(os.path.abspath(folder))
    return Path("/tmp")


def _filesystem(path: Path, root: Path) -> str | None:
    above = [mount for mount in reversed(procfs.mounts(root)) if path.is_relative_to(mount.point)]
    if not above:
        return None
    deepest = max(above, key=lambda mount: len(mount.point.parts))
    return deepest.filesystem


def _slurm_memory_request(environ: Mapping[str, str]) -> int | None:
    """The memory that the job asked Slurm for, in bytes.

    It is enforced by a cgroup on some clusters and by polling on others.
    """

    def number(name: str) -> int:
        text = environ.get(name, "")
        return int(text) if text.isdecimal() else 0

    mebibytes = (
        number("SLURM_MEM_PER_NODE")
        or number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE")
        or number("SLURM_MEM_PER_GPU") * number("SLURM_GPUS_ON_NODE")
    )
    if mebibytes == 0:  # also how a job asks for the whole node
        return None
    return mebibytes << 20
