"""The import stage: torch loads, sees its device, and agrees with NumPy and torchvision."""

import importlib
import importlib.util
import multiprocessing
import os
import re
from typing import Any, Dict, List

from . import beacon

_LIBRARY = re.compile(rb"lib(?:cu|nv|nccl|torch|c10|mkl_rt|g?omp|iomp|stdc\+\+)\S*\.so[.0-9]*")


def run(step: Dict[str, Any]) -> Dict[str, Any]:
    beacon.at("importing torch", loading=True)
    torch = importlib.import_module("torch")
    devices = importlib.import_module(".device", __package__)
    if devices.TORCH < (1, 6):
        return {"too_old": True, "versions": {"torch": str(torch.__version__)}}
    beacon.at("opening the device", loading=True)
    device = devices.of(step)
    torch.ones(1, device=device.torch).add(1).item()
    torch_path = _as_text(os.path.realpath(os.path.dirname(os.fsencode(torch.__file__ or ""))))
    figures = dict(device.describe(), cuda=torch.version.cuda, torch_path=torch_path)
    versions = {"torch": str(torch.__version__)}
    if importlib.util.find_spec("numpy"):
        beacon.at("importing NumPy", loading=True)
        versions["numpy"] = _check_numpy(torch)
    if importlib.util.find_spec("torchvision") and os.environ["LOCAL_RANK"] == "0":
        beacon.at("importing torchvision", loading=True)
        versions["torchvision"] = _check_torchvision(torch, device.torch)
    default = multiprocessing.get_all_start_methods()[0]
    return dict(
        figures, versions=versions, libraries=_loaded_libraries(), default_start_method=default
    )


def _check_numpy(torch: Any) -> str:
    numpy = importlib.import_module("numpy")
    if (torch.from_numpy(numpy.arange(4.0)) * 2).numpy().tolist() != [0, 2, 4, 6]:
        raise beacon.WrongResult("an array changed on its way from NumPy through torch and back")
    return str(numpy.__version__)


def _check_torchvision(torch: Any, device: Any) -> str:
    torchvision = importlib.import_module("torchvision")
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], device=device)
    scores = torch.tensor([0.9, 0.8, 0.7], device=device)
    kept = torchvision.ops.nms(boxes, scores, 0.5).tolist()
    if kept != [0, 2]:
        raise beacon.WrongResult(f"torchvision's nms kept boxes {kept}, not [0, 2]")
    return str(torchvision.__version__)


def _loaded_libraries() -> List[str]:
    found = set()
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            # The path is the rest of the line. Only a newline in it is escaped.
            _, slash, rest = line.rstrip(b"\n").partition(b"/")
            path = slash + rest.replace(b"\\012", b"\n")
            if _LIBRARY.fullmatch(os.path.basename(path)):
                found.add(_as_text(path))
    return sorted(found)


def _as_text(path: bytes) -> str:
    """As envfix spells it. In the C locale, Python 3.6 would take file names for ASCII."""
    return path.decode("utf-8", "surrogateescape")
