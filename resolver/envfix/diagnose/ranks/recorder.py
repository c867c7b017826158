"""Reads the entries of torch's flight recorder, as its JSON and its pickles both have them."""

import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from envfix.diagnose.ranks.model import Collective, Frame

_KEPT = 24  # entries that are done, and as many that are not
_MOST_GROUPS = 64
_MOST_DIMENSIONS = 64
# These retire a collective that has timed out, too. The others retire one only if it has finished,
# or at once if they cannot follow it.
_RETIRE_ON_FAILURE = ("nccl", "xccl")
_ON_THE_CPU = ("gloo", "mpi")
_NAMES = {
    "all_reduce_barrier": "barrier",
    "_all_gather_base": "all_gather_into_tensor",
    "_reduce_scatter_base": "reduce_scatter_tensor",
}
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
}


Entry = dict[str, Any]
Recorded = tuple[Collective, Entry]


def latest(dumps: Iterable[object]) -> list[Recorded]:
    """One rank's collectives around the first that has not finished, the oldest first."""
    found = [each for dump in dumps if isinstance(dump, dict) for each in _recorded_in(dump)]
    if all(type(entry.get("time_created_ns")) is int for _, entry in found):
        found.sort(key=lambda each: each[1]["time_created_ns"])

    last_finished, last = {}, {}
    for position, (collective, _) in enumerate(found):
        if collective.is_done and collective.is_tracked:
            last_finished[collective.group_key] = position
        if collective.number is not None:
            last[collective.group_key] = position
    # A group finishes its collectives in order, but some releases never mark a send as finished.
    done, pending = [], []
    for position, (collective, _) in enumerate(found):
        if collective.is_done:
            done.append(position)
        elif position > last_finished.get(collective.group_key, -1):
            pending.append(position)
    # The last of each group shows how far the rank has come in it.
    furthest = sorted(set(last.values()) & {*done, *pending})[-_MOST_GROUPS:]
    return [found[position] for position in sorted({*done[-_KEPT:], *pending[:_KEPT], *furthest})]


def _recorded_in(dump: dict[str, Any]) -> Iterator[Recorded]:
    groups = {
        name: (len(ranks), f"{zlib.crc32(str(sorted(ranks)).encode()):x}")
        for name, ranks in _groups(dump).items()
        if ranks
    }
    entries = dump.get("entries")
    found = [
        (_collective(entry), entry)
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and isinstance(entry.get("profiling_name"), str)
    ]
    # A group that is destroyed and made again keeps its name, and counts from the start.
    current = {collective.group: entry.get("pg_id") for collective, entry in found}
    for collective, entry in found:
        if not collective.is_done or entry.get("pg_id") == current[collective.group]:
            size, digest = groups.get(collective.group, (None, ""))
            yield replace(collective, group_size=size, members=digest), entry


def _collective(entry: Entry) -> Collective:
    backend, _, name = entry["profiling_name"][:100].rpartition(":")
    is_point_to_point = entry.get("is_p2p") is True
    # Before torch 2.4 there was one count for both.
    number = entry.get("collective_seq_id", entry.get("seq_id"))
    group, dtype = _first(entry.get("process_group")), _first(entry.get("input_dtypes"))
    is_completed = entry.get("state") == "completed"
    is_retired = entry.get("retired") is True and backend not in _RETIRE_ON_FAILURE
    return Collective(
        name=_NAMES.get(name, name),
        number=number if type(number) is int and not is_point_to_point else None,
        group=group[:100] if isinstance(group, str) else "",
        shape=None if _is_uneven(entry) else _shape(_first(entry.get("input_sizes"))),
        dtype=_DTYPES.get(dtype, dtype[:40]) if isinstance(dtype, str) else None,
        is_done=is_completed or is_retired,
        on_gpu=backend not in _ON_THE_CPU,
        has_started=is_completed or entry.get("state") == "started",
        # Before torch 2.16, gloo's state never changes.
        is_tracked=is_completed or not is_retired or backend == "gloo",
    )


def _is_uneven(entry: Entry) -> bool:
    """NCCL lets all_gather take a different size from each rank, if the outputs say so."""
    outputs = entry.get("output_sizes")
    return isinstance(outputs, list) and len(set(map(_shape, outputs))) > 1


def frames(entry: Entry) -> Iterator[Frame]:
    """Where it was called, the innermost first. Only pickles have this."""
    listed = entry.get("frames")
    for frame in listed[:500] if isinstance(listed, list) else ():
        if not isinstance(frame, dict):
            continue
        file, line, name = frame.get("filename"), frame.get("line"), frame.get("name")
        if not (isinstance(file, str) and type(line) is int and isinstance(name, str)):
            continue
        if file.endswith((".py", ">")) and 0 <= line < 10**9:  # the others are C++
            yield Frame(file[-1000:], line, name[:200])


def members(dump: dict[str, Any]) -> set[int]:
    """All the ranks that the dump's groups name."""
    return {rank for ranks in _groups(dump).values() for rank in ranks}


def _groups(dump: dict[str, Any]) -> dict[str, set[int]]:
    groups = dump.get("pg_config")
    found = {}
    for name, group in groups.items() if isinstance(groups, dict) else ():
        ranks = group.get("ranks") if isinstance(group, dict) else None
        if isinstance(ranks, str):
            found[name] = set(map(int, re.findall(r"[0-9]{1,7}", ranks)))
    return found


def _first(items: object) -> object:
    return items[0] if isinstance(items, list | tuple) and items else None


def _shape(sizes: object) -> tuple[int, ...] | None:
    if not isinstance(sizes, list | tuple) or len(sizes) > _MOST_DIMENSIONS:
        return None
    return (
        tuple(sizes) if all(type(size) is int and 0 <= size < 1 << 63 for size in sizes) else None
    )
