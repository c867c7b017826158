"""What people do with a library, in seconds. Each file is named after the module that it uses.

A file's public functions are its steps. They run in order, offline, in an empty folder, after the
module has been imported. A step's docstring is shown to the user: the names that it uses, a colon,
and what it does. PROVEN goes from the oldest release on which the file has worked to the newest.
Outside it, an error counts only if it shows a clash with another package (requirements/deeper.py).
"""

import importlib.util
import inspect
import math
import struct
import wave
from typing import Any, Callable, Dict


class NotOffered(Exception):
    """This release lacks the feature, or the optional package for it is not installed."""


def require(*modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise NotOffered(f"{module} is not installed")


def offered(owner: Any, name: str) -> Any:
    """Unlike hasattr, this lets the errors of a lazy import through."""
    if name not in dir(owner):
        raise NotOffered(f"this release has no {name}")
    return getattr(owner, name)


def accepted(function: Callable[..., Any], **arguments: Any) -> Dict[str, Any]:
    """Those that this release knows. A step gives the old and the new name of one."""
    known = inspect.signature(function).parameters
    return {name: value for name, value in arguments.items() if name in known}


def device() -> str:
    require("torch")
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def train_two_steps(model: Any, loss: Callable[[], Any]) -> None:
    import torch

    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.01)
    for _ in range(2):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def sound_file() -> str:
    """A quarter of a second of one tone."""
    samples = [int(9000 * math.sin(index / 6)) for index in range(4000)]
    with wave.open("tone.wav", "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(struct.pack("<4000h", *samples))
    return "tone.wav"
