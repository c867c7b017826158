"""All that differs between the CPU and CUDA."""

import importlib
import os
import re
from typing import Any, Dict, Tuple

import torch

TORCH = tuple(int(part) for part in re.findall(r"[0-9]+", torch.__version__)[:2])


class Cpu:
    """The device of a rank. `torch` is its torch.device, and `ids` is DDP's `device_ids`."""

    backend = "gloo"
    pins_memory = False
    matrix_side = 384
    collective_elements = 1 << 21
    slow_ratio = 0.6  # cores differ more than GPUs do: they share caches and clock limits

    def __init__(self) -> None:
        self.torch = torch.device("cpu")
        self.name = "cpu"
        self.ids: Any = None

    def precisions(self) -> Dict[str, Tuple[Any, float]]:
        """Each with the error allowed, relative to the largest value of the result."""
        found = {"float64": (torch.float64, 1e-10), "float32": (torch.float32, 1e-4)}
        if TORCH >= (2, 0):
            found["bfloat16"] = (torch.bfloat16, 8e-2)
        return found

    def synchronize(self) -> None:
        pass

    def describe(self) -> Dict[str, Any]:
        return {"device": self.name}


class Cuda(Cpu):
    backend = "nccl"
    pins_memory = True
    matrix_side = 4096
    collective_elements = 1 << 25
    slow_ratio = 0.75

    def __init__(self, wanted: int) -> None:
        torch.cuda.init()  # raises with the driver's own reason, which device_count() would swallow
        if torch.cuda.device_count() < wanted:
            raise RuntimeError(
                f"invalid device ordinal: torch sees {torch.cuda.device_count()} of {wanted} GPUs"
            )
        index = int(os.environ["LOCAL_RANK"])
        torch.cuda.set_device(index)
        self.torch = torch.device("cuda", index)
        self.name = torch.cuda.get_device_name(index)
        self.ids = [index]

    def precisions(self) -> Dict[str, Tuple[Any, float]]:
        # float32 convolutions may use TF32, which keeps as few digits as float16.
        found = {
            "float64": (torch.float64, 1e-10),
            "float32": (torch.float32, 1e-2),
            "float16": (torch.float16, 2e-2),
        }
        if torch.cuda.get_device_capability(self.torch) >= (8, 0) and TORCH >= (1, 10):
            found["bfloat16"] = (torch.bfloat16, 8e-2)
        return found

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.torch)

    def describe(self) -> Dict[str, Any]:
        nccl = None
        if torch.distributed.is_nccl_available():
            nccl = importlib.import_module("torch.cuda.nccl").version()
        if isinstance(nccl, tuple):  # old releases of torch give one number
            nccl = ".".join(map(str, nccl))
        return {"device": self.name, "cudnn": torch.backends.cudnn.version(), "nccl": nccl}


def of(step: Dict[str, Any]) -> Cpu:
    """The device on which this rank runs the step."""
    if step["gpus"]:
        return Cuda(step["gpus"])
    return Cpu()
