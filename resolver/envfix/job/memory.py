"""Adds up the memory of each node's tasks, and warns before it reaches the limit."""

from collections import deque
from collections.abc import Iterable, Iterator

from envfix.base.text import size
from envfix.host.sensors import NEARLY_FULL
from envfix.job.forecast import Sample, forecast
from envfix.job.messages import TaskStatus

_MOST_SAMPLES = 2000
_PAUSE = 0.45  # seconds between samples, which makes them span a quarter of an hour at least


class NodeMemory:
    def __init__(self) -> None:
        self._samples: dict[str, deque[Sample]] = {}
        self._left_when_told: dict[str, float] = {}

    def warnings(
        self, now: float, statuses: Iterable[tuple[str, TaskStatus]]
    ) -> Iterator[tuple[str, str]]:
        """With the node: once, and again whenever the time left has shrunk to a quarter."""
        by_node: dict[str, list[TaskStatus]] = {}
        for node, status in statuses:
            by_node.setdefault(node, []).append(status)
        for node, tasks in by_node.items():
            used = sum(status.memory for status in tasks)
            limit = max(status.memory_limit or 0 for status in tasks)
            samples = self._samples.setdefault(node, deque(maxlen=_MOST_SAMPLES))
            if not limit or (samples and now - samples[-1][0] < _PAUSE):
                continue
            samples.append((now, used))
            coming = forecast(list(samples), limit)
            if not coming and used > NEARLY_FULL * limit:
                coming = 0, f"memory is at {size(used)} of {size(limit)}"
            if coming and coming[0] < self._left_when_told.get(node, float("inf")) / 4:
                self._left_when_told[node], text = coming
                yield node, text + (f", for {len(tasks)} tasks" if len(tasks) > 1 else "")
