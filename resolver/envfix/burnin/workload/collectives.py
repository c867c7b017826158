"""The collectives stage. All values are small whole numbers, so every result must be exact."""

import itertools
import os
from typing import Any, Dict, List, Set

import torch
import torch.distributed as dist

from . import beacon, device

_TIMED_ROUNDS = 5
_MEDIUM = 1025  # elements
_SMALLEST_MESSAGE = 1024  # bytes
_COPIES_OF_A_MESSAGE = 8  # that are alive while it is made and checked

_used: Set[str] = set()  # the kinds of collective that have run
_sweeps = itertools.count()


def join(step: Dict[str, Any]) -> device.Cpu:
    """Joins the process group if this rank has not yet, and returns its device."""
    here = device.of(step)
    if not dist.is_initialized():
        # From torch 2.15, NCCL starts here.
        beacon.at("joining the process group", waits_for="peers", slow=here.backend == "nccl")
        os.environ.update(MASTER_ADDR=step["address"], MASTER_PORT=str(step["port"]))
        dist.init_process_group(here.backend)
    return here


def together(here: device.Cpu, name: str, *arguments: Any) -> None:
    """Runs a collective to its end: NCCL's return as soon as they are queued."""
    # NCCL connects the GPUs only when it first needs to. Before torch 2.15 it also starts then.
    is_first = here.backend == "nccl" and name not in _used
    _used.add(name)
    beacon.at(f"in {name}", waits_for="peers", slow=is_first)
    getattr(dist, name)(*arguments)
    here.synchronize()
    beacon.at(f"after {name}")


def least_of_all(here: device.Cpu, number: int) -> int:
    """For sizes, on which the ranks must agree."""
    tensor = torch.tensor([number], device=here.torch)
    together(here, "all_reduce", tensor, dist.ReduceOp.MIN)
    least = int(tensor.item())
    if not 0 < least <= number:
        raise beacon.WrongResult(f"an all-reduce gave {least} as the least, though {number} was in")
    return least


def run(step: Dict[str, Any]) -> Dict[str, Any]:
    here = join(step)
    largest = sweep(here)
    bandwidth = _bus_bandwidth(here, largest) / 1e9 if dist.get_world_size() > 1 else None
    return {"bus_gb_per_second": bandwidth, "largest_message_bytes": largest}


def sweep(here: device.Cpu) -> int:
    """Tries each kind of collective, with new values. Returns the bytes of the largest message."""
    rank, world = dist.get_rank(), dist.get_world_size()
    offsets = sum(other % 16 for other in range(world))
    start = next(_sweeps)

    def values(count: int, owner: int) -> Any:
        first = (start + count) % 251
        numbers = torch.arange(first, first + count, dtype=torch.int32, device=here.torch)
        return (numbers % 251 + owner % 16).float()

    sizes = _message_sizes(here)
    for size in sizes:
        count = size // 4
        tensor = values(count, rank)
        together(here, "all_reduce", tensor)
        _require(f"an all-reduce of {size:,} bytes", tensor, values(count, 0) * world + offsets)
        tensor = values(count, rank)
        together(here, "broadcast", tensor, world - 1)
        _require(f"a broadcast of {size:,} bytes", tensor, values(count, world - 1))

    gathered = [torch.zeros(_MEDIUM, device=here.torch) for _ in range(world)]
    together(here, "all_gather", gathered, values(_MEDIUM, rank))
    expected = torch.cat([values(_MEDIUM, other) for other in range(world)])
    _require("an all-gather", torch.cat(gathered), expected)

    if here.backend == "nccl":  # gloo has no reduce-scatter
        tensor = torch.zeros(_MEDIUM, device=here.torch)
        parts = [values(_MEDIUM, rank) + other for other in range(world)]
        together(here, "reduce_scatter", tensor, parts)
        _require("a reduce-scatter", tensor, (values(_MEDIUM, 0) + rank) * world + offsets)
    return sizes[-1]


def _message_sizes(here: device.Cpu) -> List[int]:
    """NCCL chooses its protocol and its algorithm by the size, so no range may be left out."""
    largest = min(here.largest_message, here.spare_bytes() // _COPIES_OF_A_MESSAGE)
    largest = least_of_all(here, largest)
    sizes = [4, _SMALLEST_MESSAGE]
    while sizes[-1] * 4 <= largest:
        sizes.append(sizes[-1] * 4)
    return sizes


def _bus_bandwidth(here: device.Cpu, size: int) -> float:
    """As nccl-tests defines it, so that it can be set against the speed of the link."""
    world = dist.get_world_size()
    tensor = torch.zeros(size // 4, device=here.torch)
    seconds = []
    for _ in range(_TIMED_ROUNDS):
        tensor.fill_(1)
        together(here, "all_reduce", torch.zeros(1, device=here.torch))  # so that all start at once
        seconds.append(here.seconds_of(lambda: together(here, "all_reduce", tensor)))
        _require("a timed all-reduce", tensor, torch.full_like(tensor, world))
    median_seconds = sorted(seconds)[len(seconds) // 2]
    return float(size / median_seconds * 2 * (world - 1) / world)


def _require(what: str, actual: Any, expected: Any) -> None:
    if not torch.equal(actual, expected):
        wrong = torch.nonzero(actual != expected, as_tuple=True)[0]
        index = int(wrong[0])
        found = f"element {index} is {float(actual[index]):g}, not {float(expected[index]):g}"
        raise beacon.WrongResult(f"{what} came back with {len(wrong)} wrong: {found}")
