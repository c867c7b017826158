"""Watches GPUs for Xid events, throttling and memory errors while something runs on them."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from envfix.host.nvml import LOST, ProbeProcess


@dataclass
class GpuEvents:
    """What happened to the GPUs while they were watched, by NVML index."""

    xids: list[tuple[int, int]] = field(default_factory=list)
    # The reasons at each sample.
    throttling: dict[int, list[list[str]]] = field(default_factory=dict)
    ecc_uncorrected: dict[int, int] = field(default_factory=dict)  # the latest count
    lost: set[int] = field(default_factory=set)
    hears_xids: bool = False


class Watch:
    """Fills `events` in the background until it is closed."""

    def __init__(self, indices: Iterable[int]) -> None:
        self._probe = ProbeProcess(*map(str, indices))
        self.events = GpuEvents()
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
        elif name == "xid":
            self.events.xids.append((subject, content))
        elif name == "throttling":
            self.events.throttling.setdefault(subject, []).append(content)
        elif name == "ecc_uncorrected":
            self.events.ecc_uncorrected[subject] = content

    def close(self) -> None:
        self._stopping = True
        self._reader.join()
        self._probe.close()
