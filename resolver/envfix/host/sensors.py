"""Measures running processes. The burn-in and `run` watch in different ways, with these sensors."""

import contextlib
import os
import shutil
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from envfix.base.errors import Unavailable
from envfix.host import cgroup, nvml, procfs
from envfix.host.limits import SHM

NEARLY_FULL = 0.9  # of any limit

_CUDA_DEVICE = "/dev/nvidia-uvm"  # CUDA opens it as it starts
_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel


@dataclass(frozen=True)
class Process:
    """Its methods never read the memory of a process that is stuck in a driver, which blocks."""

    pid: int
    state: str  # the kernel's letter: R running, S sleeping, D waiting on a device, T stopped
    session: int
    major_faults: int
    parent: int = 0

    @classmethod
    def read(cls, pid: int) -> "Process | None":
        """None if it has gone."""
        fields = procfs.read(Path(f"/proc/{pid}/stat")).rpartition(") ")[2].split()
        if not fields:
            return None
        state, threads = fields[0], int(fields[17])
        if state in "ZX" and threads <= 1:  # a zombie that still has threads is not gone
            return None
        return cls(
            pid, state, session=int(fields[3]), major_faults=int(fields[9]), parent=int(fields[1])
        )

    @property
    def stopped(self) -> bool:
        return self.state in "Tt"

    def file(self, name: str) -> str:
        """One of its files in /proc, or nothing."""
        return "" if self.state == "D" else procfs.read(Path(f"/proc/{self.pid}/{name}"))

    def variables(self, names: Collection[str]) -> dict[str, str]:
        pairs = (entry.partition("=") for entry in self.file("environ").split("\0"))
        return {name: value for name, _, value in pairs if name in names}

    def memory(self) -> int | None:
        """Its PSS, in which a page that several processes share counts for each in part."""
        if self.state == "D":
            return None
        try:
            return int(psutil.Process(self.pid).memory_full_info().pss)
        except (psutil.Error, OSError):
            return None


class MemoryGauge:
    """Adds up the memory of a tree of processes, look after look."""

    def __init__(self) -> None:
        self._last: dict[int, int] = {}

    def read(self, processes: Iterable[Process]) -> int:
        """One that cannot be read just now, as while it waits for a disk, counts as before."""
        self._last = {
            process.pid: process.memory() or self._last.get(process.pid, 0) for process in processes
        }
        return sum(self._last.values())


class OomCounter:
    """Counts the kills for memory in our control group, from now on."""

    def __init__(self) -> None:
        self._start = cgroup.oom_kills()

    def kills(self) -> int | None:
        """None where the kernel keeps no count."""
        if self._start is None:
            return None
        return (cgroup.oom_kills() or self._start) - self._start


@dataclass(frozen=True)
class ShmUsage:
    used: int
    total: int


def shm_usage() -> ShmUsage | None:
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(SHM)
        return ShmUsage(usage.used, usage.total)
    return None


def gpu_holders(pids: Collection[int], timeout: float = nvml.DEADLINE) -> list[tuple[int, str]]:
    """Those of these processes that hold a GPU, each with the GPU's name.

    In a container, older drivers give the host's pids, which cannot be translated from inside.
    There, and when NVML does not answer in `timeout`, a process also counts if it has CUDA's device
    file open. That tells neither which GPU it uses, nor whether it has memory there.
    """
    try:
        gpus = nvml.survey(deadline=time.monotonic() + timeout).gpus
    except Unavailable:
        gpus = ()
    holders = [
        (process.pid, gpu.label)
        for gpu in gpus
        for process in gpu.processes or ()
        if process.pid in pids
    ]
    if not _has_the_hosts_pids():
        # A pid of the host's can equal one of ours by chance.
        holders = [(pid, label) for pid, label in holders if has_cuda_open(pid)]
    elif gpus and all(gpu.processes is not None for gpu in gpus):
        return holders
    named = {pid for pid, _ in holders}
    others = [pid for pid in sorted(pids) if pid not in named and has_cuda_open(pid)]
    return holders + [(pid, f"a GPU (it has {_CUDA_DEVICE} open)") for pid in others]


def _has_the_hosts_pids() -> bool:
    try:
        return os.readlink(procfs.ROOT / "proc/self/ns/pid") == _FIRST_PID_NAMESPACE
    except OSError:  # a kernel without namespaces
        return True


def has_cuda_open(pid: int) -> bool:
    with contextlib.suppress(OSError):  # it has gone
        for descriptor in (procfs.ROOT / f"proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(descriptor) == _CUDA_DEVICE:
                    return True
    return False
