"""Watches a task's memory, /dev/shm, open files and GPUs."""

import contextlib
import resource
from collections import deque
from collections.abc import Collection, Iterator

import psutil

from envfix.base.text import size
from envfix.check.events import event_findings
from envfix.host import sensors
from envfix.host.model import Host
from envfix.host.sensors import NEARLY_FULL
from envfix.host.watch import GpuWatch
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding


class Resources:
    def __init__(self, db: Database, host: Host) -> None:
        self._db, self._host = db, host
        self.memory_limit = host.limits.memory_bytes
        indices = [gpu.index for gpu in host.usable_gpus if gpu.index is not None]
        self._watch = GpuWatch(indices) if indices else None
        self._gauge = sensors.MemoryGauge()
        self._latest: deque[int] = deque([0], maxlen=4)
        self.peak = 0

    @property
    def memory(self) -> int:
        return self._latest[-1]

    @property
    def recent_peak(self) -> int:
        return max(self._latest)

    def close(self) -> None:
        if self._watch:
            self._watch.close()

    def gpu_findings(self) -> list[Finding]:
        if not self._watch:
            return []
        return event_findings(self._db, self._host, self._host.usable_gpus, self._watch.events)

    def look(self, pids: Collection[int]) -> Iterator[tuple[str, str]]:
        """Each trouble that is coming, with its cause."""
        processes = [process for pid in pids if (process := sensors.Process.read(pid))]
        self._latest.append(self._gauge.read(processes))
        self.peak = max(self.peak, self.memory)
        for pid in pids:
            with contextlib.suppress(psutil.Error, OSError):
                files = psutil.Process(pid).num_fds()
                most, _ = resource.prlimit(pid, resource.RLIMIT_NOFILE)
                if files > NEARLY_FULL * most > 0:
                    yield "fd-limit", f"process {pid} has {files} of {most} files open"
        shm = sensors.shm_usage()
        if shm and shm.used > NEARLY_FULL * shm.total > 0:
            yield "shm-exhausted", f"/dev/shm is at {size(shm.used)} of {size(shm.total)}"
        for finding in self.gpu_findings():
            if finding.severity != "info":
                yield finding.id, f"{finding.summary} {finding.evidence[0]}"
