"""Describes the frames of a stack as plain data."""

import os
import sys
import threading
from types import FrameType, TracebackType
from typing import Any, Dict, Iterator, List, Optional, Tuple

Described = Dict[str, Any]

_DEEPEST = 300
_MOST_NUMBERS = 200
_C10D = os.path.join("torch", "distributed", "distributed_c10d.py")
_TENSOR_ARGUMENTS = ("tensor", "input_tensor", "input")
_OURS = sys._getframe().f_code.co_filename  # the same for all of the hook
_STARTED_IN = os.getcwd()


def of_stack(frame: Optional[FrameType], with_values: bool = False) -> List[Described]:
    """The innermost first."""
    return [_described(each, line, with_values) for each, line in _upwards(frame)]


def of_traceback(traceback: Optional[TracebackType]) -> List[Described]:
    described = []
    while traceback:
        described.append(_described(traceback.tb_frame, traceback.tb_lineno, with_values=True))
        traceback = traceback.tb_next
    return described[::-1][:_DEEPEST]


def is_housekeeping(frame: FrameType) -> bool:
    """A library's thread between two of its rounds, such as tqdm's every ten seconds."""
    codes = [each.f_code for each, _ in _upwards(frame)]
    library = (os.path.dirname(threading.__file__), "<frozen")
    if not all(
        code.co_filename.startswith(library) or "-packages" in code.co_filename for code in codes
    ):
        return False
    is_pinning = any(code.co_name == "_pin_memory_loop" for code in codes)
    return is_pinning or frame.f_code.co_filename == threading.__file__


def _upwards(frame: Optional[FrameType]) -> Iterator[Tuple[FrameType, int]]:
    for _ in range(_DEEPEST):
        if frame is None:
            return
        if frame.f_code.co_filename != _OURS:
            yield frame, frame.f_lineno
        frame = frame.f_back


def _described(frame: FrameType, line: Optional[int], with_values: bool) -> Described:
    code = frame.f_code
    file = code.co_filename
    if not file.startswith("<"):
        file = os.path.join(_STARTED_IN, file)  # before Python 3.9, the script's is relative
    described: Described = {"file": file, "line": line or 0, "function": code.co_name}
    # Before Python 3.13, reading a frame's variables keeps them alive. So that is only done once
    # the job stands still, or ends.
    if with_values and code.co_filename.endswith(_C10D):
        described.update(_tensor_among(dict(frame.f_locals)))
    elif with_values and "-packages" not in code.co_filename:
        numbers = [pair for pair in list(frame.f_locals.items()) if _is_count(*pair)]
        described["numbers"] = dict(numbers[-_MOST_NUMBERS:])
    return described


def _is_count(name: object, value: object) -> bool:
    return type(name) is str and type(value) is int and abs(value) < 1 << 63


def _tensor_among(variables: Dict[str, Any]) -> Described:
    for name in _TENSOR_ARGUMENTS:
        # Not a subclass, which may run code of its own to tell its shape.
        torch = sys.modules["torch"]
        if type(variables.get(name)) in (torch.Tensor, torch.nn.Parameter):
            tensor = variables[name]
            return {"shape": list(tensor.shape), "dtype": str(tensor.dtype).replace("torch.", "")}
    return {}
