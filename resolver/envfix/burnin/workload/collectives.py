"""The collectives stage. All values are small whole numbers, so every result must be exact."""

import os
import time
from typing import Any, Dict

import torch
import torch.distributed as dist

from . import beacon, device

_TIMED_ROUNDS = 5
_MEDIUM = 1025  # elements


def join(step: Dict[str, Any]) -> device.Cpu:
    """Joins the process group if this rank has not yet, and returns its device."""
    here = device.of(step)
    if not dist.is_initialized():
        beacon.at("joining the process group", waits_for="peers")
        os.environ.update(MASTER_ADDR=step["address"], MASTER_PORT=str(step["port"]))
        dist.init_process_group(here.backend)
    return here


def together(here: device.Cpu, name: str, *arguments: Any) -> None:
    """Runs a collective to its end: NCCL's return as soon as they are queued."""
    beacon.at(f"in {name}", waits_for="peers")
    getattr(dist, name)(*arguments)
    here.synchronize()
    beacon.at(f"after {name}")


def run(step: Dict[str, Any]) -> Dict[str, Any]:
    here = join(step)
    rank, world = dist.get_rank(), dist.get_world_size()
    offsets = sum(other % 16 for other in range(world))

    def values(count: int, owner: int) -> Any:
        return (
            torch.arange(count, dtype=torch.int32, device=here.torch) % 251 + owner % 16
        ).float()

    # Small and large messages take different protocols.
    for count in (1, _MEDIUM, here.collective_elements):
        tensor = values(count, rank)
        together(here, "all_reduce", tensor)
        _require(f"an all-reduce of {count} values", tensor, values(count, 0) * world + offsets)
        tensor = values(count, rank)
        together(here, "broadcast", tensor, world - 1)
        _require(f"a broadcast of {count} values", tensor, values(count, world - 1))

    gathered = [torch.zeros(_MEDIUM, device=here.torch) for _ in range(world)]
    together(here, "all_gather", gathered, values(_MEDIUM, rank))
    expected = torch.cat([values(_MEDIUM, other) for other in range(world)])
    _require("an all-gather", torch.cat(gathered), expected)

    if here.backend == "nccl":  # gloo has no reduce-scatter
        tensor = torch.zeros(_MEDIUM, device=here.torch)
        parts = [values(_MEDIUM, rank) + other for other in range(world)]
        together(here, "reduce_scatter", tensor, parts)
        _require("a reduce-scatter", tensor, (values(_MEDIUM, 0) + rank) * world + offsets)

    if world == 1:
        return {"bus_gb_per_second": None}
    return {"bus_gb_per_second": _bus_bandwidth(here, world) / 1e9}


def _bus_bandwidth(here: device.Cpu, world: int) -> float:
    """As nccl-tests defines it, so that it can be set against the speed of the link."""
    seconds = []
    for _ in range(_TIMED_ROUNDS):
        tensor = torch.ones(here.collective_elements, device=here.torch)
        together(here, "all_reduce", torch.zeros(1, device=here.torch))  # so that all start at once
        start = time.perf_counter()
        together(here, "all_reduce", tensor)
        seconds.append(time.perf_counter() - start)
        _require("a timed all-reduce", tensor, torch.full_like(tensor, world))
    message_bytes = 4 * here.collective_elements
    median_seconds = sorted(seconds)[len(seconds) // 2]
    return message_bytes / median_seconds * 2 * (world - 1) / world


def _require(what: str, actual: Any, expected: Any) -> None:
    if not torch.equal(actual, expected):
        wrong = torch.nonzero(actual != expected, as_tuple=True)[0]
        index = int(wrong[0])
        found = f"element {index} is {float(actual[index]):g}, not {float(expected[index]):g}"
        raise beacon.WrongResult(f"{what} came back with {len(wrong)} wrong: {found}")
