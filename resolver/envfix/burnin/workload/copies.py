"""The GPU-to-GPU stage. It runs in a single process, which may then open GPUs in exclusive mode."""

import copy
import itertools
import time
from typing import Any, Dict, Sequence

import torch

from . import beacon, ddp, device, samples

_ELEMENTS = 1 << 23


def run(step: Dict[str, Any]) -> Dict[str, Any]:
    devices = [torch.device("cuda", index) for index in range(step["gpus"])]
    return exercise(devices, on_gpus=device.of(step).ids is not None)


def exercise(devices: Sequence[Any], on_gpus: bool) -> Dict[str, Any]:
    """Copies between each pair of devices, then checks a DataParallel step against one device."""
    rates = []
    for seed, (source, destination) in enumerate(itertools.permutations(devices, 2)):
        rates.append(_copy(seed, source, destination))
    beacon.at("a DataParallel step")
    torch.manual_seed(0)
    alone = ddp.make_model().to(devices[0])
    spread = copy.deepcopy(alone)
    inputs = torch.randn(8 * len(devices), *samples.Classes.SHAPE).to(devices[0])
    device_ids = list(devices) if on_gpus else None
    for model in (alone, torch.nn.DataParallel(spread, device_ids)):
        model(inputs).square().mean().backward()
    expected = ddp.flat(parameter.grad for parameter in alone.parameters())
    actual = ddp.flat(parameter.grad for parameter in spread.parameters())
    error = float((actual - expected).norm() / expected.norm())
    if not error <= ddp.TOLERANCE:
        raise beacon.WrongResult(
            f"the gradients of a DataParallel step differ from one GPU's by {error:.2g}"
        )
    return {"pairs": len(rates), "slowest_gb_per_second": min(rates) / 1e9}


def _copy(seed: int, source: Any, destination: Any) -> float:
    """Returns bytes per second.

    Each pair gets other data, so that stale memory cannot pass for a good copy.
    """
    beacon.at(f"copying from {source} to {destination}")
    original = torch.arange(seed, seed + _ELEMENTS, dtype=torch.int32)
    sent = original.to(source)
    received = torch.zeros(_ELEMENTS, dtype=torch.int32, device=destination)
    for _ in range(2):  # the first copy also sets up peer access
        # Reading an element back waits until the device has finished.
        received.zero_()[0].item()
        start = time.perf_counter()
        received.copy_(sent)[-1].item()
        seconds = time.perf_counter() - start
        wrong = int((received.cpu() != original).sum())
        if wrong:
            raise beacon.WrongResult(
                f"{wrong} of {_ELEMENTS} values changed in a copy from {source} to {destination}"
            )
    return 4 * _ELEMENTS / seconds
