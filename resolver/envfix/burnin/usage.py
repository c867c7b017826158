"""How much memory and /dev/shm the ranks use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envfix.burnin import processes
from envfix.host import sensors

_MEMORY_INTERVAL = 0.5  # adding up PSS walks every page of every process


@dataclass(frozen=True)
class PeakUsage:
    """The peaks of one step, over all ranks and workers."""

    memory_bytes: int | None = None
    shm_bytes: int | None = None
    batch_bytes: int | None = None


class Meter:
    def __init__(self, folder: Path, sessions: Sequence[int]) -> None:
        self._folder, self._sessions = folder, sessions
        self._shm_before = sensors.shm_usage()
        self._gauge = sensors.MemoryGauge()
        self._measured = 0.0
        self.usage = PeakUsage()

    def sample(self, now: float, events: list[list[dict[str, Any]]], *, thorough: bool) -> None:
        """`events` are those of each rank. Memory is measured only if `thorough`."""
        sizes = [event["bytes"] for found in events for event in found if event["kind"] == "batch"]
        usage = replace(self.usage, batch_bytes=max(sizes, default=None))
        if self._shm_before and (shm := sensors.shm_usage()):
            used = shm.used - self._shm_before.used
            usage = replace(usage, shm_bytes=max(usage.shm_bytes or 0, used))
        if thorough and sizes and now - self._measured > _MEMORY_INTERVAL:
            self._measured = now
            memory = self._gauge.read(processes.members(self._folder, self._sessions))
            usage = replace(usage, memory_bytes=max(usage.memory_bytes or 0, memory))
        self.usage = usage
