"""Groups the ranks by where they are, and puts that into words."""

import itertools
from collections.abc import Iterable, Sequence

from envfix.base.text import join_names
from envfix.diagnose.ranks import places
from envfix.diagnose.ranks.model import Collective, Rank
from envfix.host import hostlist

_MOST_SIDES = 12
_MOST_RUNS = 12


def names(ranks: Iterable[Rank]) -> str:
    """As in "ranks 1-7, 9"."""
    ranks = list(ranks)
    numbers = [rank.number for rank in ranks if rank.number is not None]
    if not numbers:
        noun = "process" if len(ranks) == 1 else "processes"
        return f"{noun} {join_names(str(rank.pid) for rank in ranks)}"
    return rank_numbers(numbers)


def rank_numbers(numbers: Iterable[int]) -> str:
    return rank_runs(runs_of(numbers))


def runs_of(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and the last of each run of consecutive numbers."""
    runs = []
    ordered = enumerate(sorted(set(numbers)))
    for _, pairs in itertools.groupby(ordered, lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        runs.append((run[0], run[-1]))
    return runs


def rank_runs(runs: Sequence[tuple[int, int]]) -> str:
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    is_one = len(runs) == 1 and runs[0][0] == runs[0][1]
    return f"{'rank' if is_one else 'ranks'} {join_names(texts, _MOST_RUNS)}"


def describe(ranks: Sequence[Rank], *, with_shapes: bool = False) -> list[str]:
    """A line for each place, the smallest side first, and one for each stuck worker."""
    several_groups = len({each.group for rank in ranks for each in rank.recorded}) > 1
    several_nodes = len({rank.node for rank in ranks}) > 1
    sides: dict[tuple[str, str], list[Rank]] = {}
    for rank in ranks:
        doing = _doing(rank, with_shapes=with_shapes, with_group=several_groups)
        sides.setdefault(doing, []).append(rank)
    lines = []
    for (verb, rest), side in sorted(sides.items(), key=lambda item: len(item[1]))[:_MOST_SIDES]:
        if len(side) > 1:
            verb = {"is": "are", "has": "have", "was": "were"}.get(verb, verb)
        where = f" on {hostlist.compress(rank.node for rank in side)}" if several_nodes else ""
        lines.append(f"{names(side)}{where} {verb} {rest}")
    if len(sides) > _MOST_SIDES:
        lines.append(f"the others are in {len(sides) - _MOST_SIDES} further places")
    return lines + _workers(ranks)[:_MOST_SIDES]


def describe_calls(calls: Sequence[tuple[Rank, Collective]]) -> list[str]:
    """What each rank passed to one collective, which some of them have finished."""
    sides: dict[tuple[bool, str], list[Rank]] = {}
    for rank, call in calls:
        text = _collective(call, with_shapes=True, with_group=call.group != "0")
        if call == places.awaited(rank) and (line := places.line_of(rank.stack)):
            text += f" at {line}"
        sides.setdefault((call.is_done, text), []).append(rank)
    lines = []
    for (is_done, text), side in sorted(sides.items(), key=lambda item: len(item[1])):
        one, several = ("has finished", "have finished") if is_done else ("is in", "are in")
        lines.append(f"{names(side)} {one if len(side) == 1 else several} {text}")
    return lines[:_MOST_SIDES]


def _doing(rank: Rank, *, with_shapes: bool, with_group: bool) -> tuple[str, str]:
    """The verb, which depends on how many do it, and the rest."""
    line = places.line_of(rank.stack)
    at = f"at {line}{_counts(rank)}" if line else ""
    collective = places.awaited(rank)
    inside = places.implicit_wait(rank)
    if collective:
        called = _collective(collective, with_shapes=with_shapes, with_group=with_group)
        inside = f"{called} ({inside})" if inside in ("backward",) else called
    place = " ".join(filter(None, [inside and f"in {inside}", at]))

    if rank.state == "returned":
        return "has", f"reached the end of the script {at}".strip()
    if rank.state == "exited":
        return "has", f"exited with {rank.exit_code} {at}".strip()
    if rank.state in ("raised", "crashed"):
        return "has", f"failed with {rank.error} {place}".strip()
    if rank.state == "gone":
        was_starting = any("importlib" in frame.file for frame in rank.stack)
        return "has", f"ended, last seen {place}" if place and not was_starting else "ended"
    verb = "was" if rank.state == "terminated" else "is"
    if places.waits_for_batch(rank.stack):
        return verb, f"waiting for a batch {at}"
    if rank.stack and rank.stack[-1].function == "_shutdown":
        return verb, "past the end of the script, and waiting for a thread that is no daemon"
    if rank.state == "dumped" and not rank.recorded:
        return "has", "no unfinished collective"
    if rank.state == "dumped" and not collective:
        last = _collective(rank.recorded[-1], with_shapes=False, with_group=with_group)
        return "has", f"finished {last}, and called none since"
    how = {
        "working": "working",
        "computing": "" if inside else "computing",
        "debugged": "at a prompt",
        "stopped": "stopped by a signal",
        "in-kernel": "waiting for a disk or a driver",
    }.get(rank.state, "")
    if rank.recorded and not collective and rank.state != "working":
        last = _collective(rank.recorded[-1], with_shapes=False, with_group=with_group)
        place += f", after {last}"
    return verb, " ".join(filter(None, [how, place])) or "somewhere that cannot be seen"


def _collective(collective: Collective, *, with_shapes: bool, with_group: bool) -> str:
    text = collective.name
    if collective.number is not None:
        text += f" {collective.number}"
        if with_group:
            text += f" of group {collective.group}"
    if with_shapes and collective.shape is not None:
        text += f" with {collective.dtype or 'shape '}{list(collective.shape)}"
    return text


def _counts(rank: Rank) -> str:
    """The counters of the loops that it is in."""
    shown: dict[str, int] = {}
    for frame in places.users_frames(rank.stack):
        running = {name for block in frame.blocks for name in block.counters}
        shown |= {count.name: count.value for count in frame.counts if count.name in running}
    listed = ", ".join(f"{name} = {value}" for name, value in list(shown.items())[-3:])
    return f" ({listed})" if listed else ""


def _workers(ranks: Sequence[Rank]) -> list[str]:
    lines = []
    for rank in ranks:
        if not places.waits_for_batch(rank.stack):
            continue
        for worker in rank.workers:
            if worker.stack:
                frame = next(filter(places.is_users, worker.stack), worker.stack[0])
                place = f"in {frame.function} at {places.line_of(worker.stack)}"
                lines.append(f"worker {worker.pid} of {names([rank])} is {place}")
    return lines
