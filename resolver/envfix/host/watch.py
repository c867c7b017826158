"""Watches GPUs for Xid events, throttling and memory errors, and their PCIe links under load."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from envfix.host.nvml import LOST, ProbeProcess


@dataclass
class GpuEvents:
    """What happened to the GPUs while they were watched, by NVML index.

    It does not grow with time, and another thread may read it while it is filled.
    """

    xids: list[tuple[int, int]] = field(default_factory=list)  # each GPU and number once
    # For each reason, the most samples in a row that showed it.
    throttling: dict[int, dict[str, int]] = field(default_factory=dict)
    ecc_uncorrected: dict[int, int] = field(default_factory=dict)  # the latest count
    lost: set[int] = field(default_factory=set)
    hears_xids: bool = False
    samples: dict[int, int] = field(default_factory=dict)
    busy_samples: dict[int, int] = field(default_factory=dict)
    busy_pcie_width: dict[int, int] = field(default_factory=dict)  # the widest in those


class GpuWatch:
    """Fills `events` in the background until it is closed."""

    def __init__(self, indices: Iterable[int]) -> None:
        self._probe = ProbeProcess(*map(str, indices))
        self.events = GpuEvents()
        self._streaks: dict[int, dict[str, int]] = {}  # of throttling, up to the last sample
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._stopping = False
        self._reader.start()

    def _read(self) -> None:
        while not self._stopping and not self._probe.ended:
            for subject, name, kind, content in self._probe.read(0.1):
                if kind == "error" and content[0] == LOST and isinstance(subject, int):
                    self.events.lost.add(subject)
                elif kind == "value":
                    self._note(subject, name, content)

    def _note(self, subject: Any, name: str, content: Any) -> None:
        if name == "events":
            self.events.hears_xids = True
        elif name == "xid" and (subject, content) not in self.events.xids:
            self.events.xids.append((subject, content))
        elif name == "throttling":
            self._note_throttling(subject, content)
        elif name == "ecc_uncorrected":
            self.events.ecc_uncorrected[subject] = content
        elif name == "busy_pcie_width" and content is not None:
            widest = self.events.busy_pcie_width.get(subject, 0)
            self.events.busy_pcie_width[subject] = max(widest, content)
            self.events.busy_samples[subject] = self.events.busy_samples.get(subject, 0) + 1

    def _note_throttling(self, index: int, reasons: list[str]) -> None:
        before = self._streaks.get(index, {})
        self._streaks[index] = {reason: before.get(reason, 0) + 1 for reason in reasons}
        longest = dict(self.events.throttling.get(index, {}))
        for reason, streak in self._streaks[index].items():
            longest[reason] = max(streak, longest.get(reason, 0))
        self.events.throttling[index] = longest
        self.events.samples[index] = self.events.samples.get(index, 0) + 1

    def close(self) -> None:
        self._stopping = True
        self._reader.join()
        self._probe.close()
