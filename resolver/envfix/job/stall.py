"""Tells a stuck job from a quiet one by its stacks, because stuck ranks still burn CPU."""

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from envfix.advice.finding import Finding
from envfix.advice.observations import observed
from envfix.burnin import stacks

_LOOKS = 5
_IN_COLLECTIVE = "distributed_c10d.py"
_IN_TORCH = re.compile(r"[(/]torch/")  # and not in the user's my_pytorch/


@dataclass(frozen=True)
class Stall:
    finding: Finding
    dump: tuple[str, ...]


def examine(
    ranks: Mapping[str, int], workers: Mapping[int, str], gone: Sequence[str]
) -> Stall | None:
    """None if any rank still moves. `ranks` maps names to pids, and `workers` the reverse."""
    looks: list[dict[str, tuple[str, ...]]] = []
    for _ in range(_LOOKS):
        dumped = stacks.py_spy(list(ranks.values()))
        looks.append(
            {name: tuple(stacks.innermost(dumped.get(pid, ""), 200)) for name, pid in ranks.items()}
        )
        if looks[-1] != looks[0]:
            return None
        time.sleep(0.3)
    frames = {name: stack for name, stack in looks[0].items() if stack}
    if not frames:
        return Stall(observed("job-silent", (), "possible"), dump=())
    dump = [
        line
        for name, stack in frames.items()
        for line in (f"{name}:", *(f"  {frame}" for frame in stack[:20]))
    ]
    for pid, text in stacks.py_spy(list(workers)).items():
        if text:
            dump += [f"{workers[pid]}:", *(f"  {frame}" for frame in stacks.innermost(text, 10))]
    return Stall(_finding(frames, gone), tuple(dump))


def _finding(frames: Mapping[str, tuple[str, ...]], gone: Sequence[str]) -> Finding:
    waiting = {
        name for name, stack in frames.items() if any(_IN_COLLECTIVE in frame for frame in stack)
    }
    counts = Counter(frames.values())
    # The norm is where most ranks are. In a tie it is a collective, then the earlier line: one that
    # skips is ahead.
    usual = max(
        frames,
        key=lambda name: (
            counts[frames[name]],
            name in waiting,
            [-line for line in _lines(frames[name])],
        ),
    )
    evidence = [f"{name} has exited while the others wait" for name in gone]
    evidence += [
        f"{name} is the odd one: it is in {_place(stack)}"
        for name, stack in frames.items()
        if stack != frames[usual]
    ]
    if evidence:
        evidence.append(f"the others, such as {usual}, are in {_place(frames[usual])}")
    if evidence and usual in waiting:
        return observed("job-stalled", evidence, "likely", variant="mismatch")
    evidence = evidence or [f"every rank here is in {_place(frames[usual])}"]
    return observed("job-stalled", evidence, "possible")


def _lines(stack: tuple[str, ...]) -> list[int]:
    return [
        int(found[1]) for frame in reversed(stack) if (found := re.search(r":([0-9]+)\)$", frame))
    ]


def _place(stack: tuple[str, ...]) -> str:
    own = next((frame for frame in stack if not _IN_TORCH.search(frame)), stack[0])
    return own if own == stack[0] else f"{stack[0]}, called from {own}"
