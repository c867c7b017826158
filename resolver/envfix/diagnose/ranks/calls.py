"""Matches the ranks' recorded calls with each other, by their group and their number."""

import math
from collections.abc import Hashable, Sequence

from envfix.diagnose.ranks import places
from envfix.diagnose.ranks.model import Collective, Rank

DEFAULT_GROUP = "0"  # torch's name for it

# These need the same number of elements on every rank.
_SAME_SIZE = (
    "all_reduce",
    "broadcast",
    "reduce",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_single",
    "reduce_scatter_tensor",
    "reduce_scatter_single",
)

Calls = list[tuple[Rank, Collective]]  # each rank's part in one collective


def awaited_among(ranks: Sequence[Rank]) -> list[Calls]:
    """For each numbered collective that some rank waits for, all its calls that are on record."""
    found: dict[Hashable, Calls] = {}
    for awaited in map(places.awaited, ranks):
        if awaited and awaited.number is not None:
            found[awaited.group_key, awaited.number] = []
    for rank in ranks:
        # Calls that were coalesced share a number, and the last entry stands for them all.
        own = {(call.group_key, call.number): call for call in rank.recorded}
        for key in own.keys() & found.keys():
            found[key].append((rank, own[key]))
    return list(found.values())


def differ(made: Calls) -> bool:
    if any(call.is_done and call.name.endswith("coalesced") for _, call in made):
        return False  # a peer may be known by one of its parts
    names = {call.name for _, call in made}
    sizes = {size(call) for _, call in made}
    return len(names) > 1 or (len(sizes) > 1 and None not in sizes)


def size(call: Collective) -> tuple[int, str] | None:
    """The elements and their type, where the ranks have to agree on them."""
    if call.shape is None or call.name not in _SAME_SIZE:
        return None
    return math.prod(call.shape), call.dtype or ""
