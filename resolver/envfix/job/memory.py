"""Adds up the memory of each node's tasks, and warns before it reaches the limit."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from envfix.base.text import duration, size
from envfix.host.sensors import NEARLY_FULL
from envfix.job.messages import TaskStatus

_MOST_SAMPLES = 2000
_PAUSE = 0.45  # seconds between samples, which makes them span a quarter of an hour at least
Sample = tuple[float, int]  # seconds, bytes
_FEWEST_SAMPLES = 6  # two for each third of a window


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


class _Alarm(NamedTuple):
    window: float  # memory has grown for this many seconds,
    share: float  # at least this share of the limit is used,
    horizon: float  # and fewer than this many seconds are left


# A slow leak needs minutes to tell from noise. A fast one cannot wait, but neither may every job's
# start raise an alarm, so it counts only near the limit.
_ALARMS = (
    _Alarm(window=4, share=0.5, horizon=120),
    _Alarm(window=600, share=0.0, horizon=24 * 3600),
)


def forecast(samples: Sequence[Sample], limit: int) -> tuple[float, str] | None:
    """The seconds left, and that in words; None unless memory rose in each third of a window."""
    _, used = samples[-1]
    for alarm in _ALARMS:
        recent = _latest(samples, alarm.window)
        if not recent or used < alarm.share * limit:
            continue
        rate = _steady_growth(recent)
        if rate is None:
            continue
        left = max(0, limit - used) / rate
        if left < alarm.horizon:
            return left, (
                f"memory grows {size(rate * 60)}/min: killed in about {duration(left)} "
                f"({size(used)} of {size(limit)})"
            )
    return None


def _latest(samples: Sequence[Sample], window: float) -> Sequence[Sample]:
    """The last samples that span `window` seconds; none if there are not enough yet."""
    now, _ = samples[-1]
    for start in range(len(samples) - _FEWEST_SAMPLES, -1, -1):
        taken, _ = samples[start]
        if now - taken >= window:
            return samples[start:]
    return []


def _steady_growth(samples: Sequence[Sample]) -> float | None:
    """Bytes per second, if memory rose from each third of the samples to the next."""
    lows = []
    for part in range(3):
        third = samples[len(samples) * part // 3 : len(samples) * (part + 1) // 3]
        # Minima ignore the peaks of single steps.
        lows.append(min(third, key=lambda sample: sample[1]))
    rises = []
    for (earlier, used_earlier), (later, used_later) in itertools.pairwise(lows):
        rises.append((used_later - used_earlier) / (later - earlier))
    rate = sum(rises) / len(rises)
    if rate > 0 and min(rises) > 0.25 * rate:
        return rate
    return None
