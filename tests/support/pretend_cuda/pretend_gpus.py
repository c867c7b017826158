"""The pretend devices, and torch.cuda.

PRETEND_GPUS          how many there are
PRETEND_MEMORY        the bytes of each
PRETEND_EXCLUSIVE     a folder for locks, with which only one process can open a GPU
PRETEND_EXIT          seconds that a process with a GPU takes to exit
PRETEND_NCCL_START    seconds that NCCL takes to start, in the first collective
PRETEND_NCCL_EAGER    if set, it starts in init_process_group, as from torch 2.15
PRETEND_NETWORK       NCCL's name for the network between nodes
PRETEND_FAULT         flipped-bit, bad-memory, slow or one-size-corrupt, each of GPU 1;
                      peer-hang or slow-link
"""

import atexit
import contextlib
import fcntl
import os
import threading
import time
from types import SimpleNamespace

import torch

COUNT = int(os.environ["PRETEND_GPUS"])
MEMORY = int(os.environ.get("PRETEND_MEMORY", 64 << 20))
FAULT = os.environ.get("PRETEND_FAULT")
MOST_PEERS = 8
PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 80GB HBM3",
    major=9,
    minor=0,
    multi_processor_count=132,
    total_memory=MEMORY,
    is_integrated=False,
)

# The GPUs' own clock, which only their work advances. They are slow by it, so that a load which
# is sized by time stays small, and a busy machine changes no measurement.
clock = SimpleNamespace(seconds=0.0)
queued = []  # collectives that have returned, and not yet finished

_thread = threading.local()
_owner = []
_contexts = {}
_peers = {}


def has_fault(name, gpu):
    return name == FAULT and gpu == 1


def init():
    if not _owner:
        _owner.append(os.getpid())
        atexit.register(time.sleep, float(os.environ.get("PRETEND_EXIT", 0)))
    if _owner != [os.getpid()]:
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")


def open_gpu(index):
    init()
    if not 0 <= index < COUNT:
        raise RuntimeError("CUDA error: invalid device ordinal")
    if index not in _contexts and (folder := os.environ.get("PRETEND_EXCLUSIVE")):
        _contexts[index] = os.open(f"{folder}/gpu{index}", os.O_CREAT)
        try:
            fcntl.flock(_contexts[index], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
            raise RuntimeError(message) from None
    return index


def current():
    return getattr(_thread, "gpu", 0)


def index_of(device):
    """None for the CPU."""
    if device is None:
        return current()
    if isinstance(device, int):
        return device
    device = torch.device(device)
    if device.type != "cuda":
        return None
    return current() if device.index is None else device.index


def set_device(device):
    _thread.gpu = open_gpu(index_of(device))


def synchronize(device=None):
    while queued:
        queued.pop(0).wait()


def copy_between(source, target):
    if source is None or target is None or source == target:
        return
    _peers.setdefault(source, set()).add(target)
    if len(_peers[source]) > MOST_PEERS:
        raise RuntimeError("CUDA error: peer mapping resources exhausted")
    if FAULT == "peer-hang":
        threading.Event().wait()


class OnDevice:
    def __init__(self, device):
        self._index = index_of(device)

    def __enter__(self):
        self._before = current()
        if self._index is not None:
            _thread.gpu = self._index

    def __exit__(self, *error):
        _thread.gpu = self._before


class Event:
    def __init__(self, enable_timing=False):
        assert enable_timing

    def record(self):
        self._at = clock.seconds

    def elapsed_time(self, later):
        assert not queued, "the GPU has not reached the event yet"
        return (later._at - self._at) * 1000


def _pinned(tensor, *device):
    open_gpu(current())
    return tensor.clone()


def _returning(value):
    return lambda *arguments, **options: value


def install():
    of_cuda = {
        "init": init,
        "_lazy_init": init,
        "is_available": _returning(True),
        "device_count": _returning(COUNT),
        "set_device": set_device,
        "current_device": current,
        "device": OnDevice,
        "synchronize": synchronize,
        "Event": Event,
        "mem_get_info": _returning((MEMORY, MEMORY)),
        "get_device_properties": _returning(PROPERTIES),
        "get_device_name": _returning(PROPERTIES.name),
        "get_device_capability": _returning((PROPERTIES.major, PROPERTIES.minor)),
        "manual_seed_all": _returning(None),
        "current_stream": _returning(None),
        "stream": _returning(contextlib.nullcontext()),
        "is_current_stream_capturing": _returning(False),
    }
    of_accelerator = {
        "is_available": _returning(True),
        "device_count": _returning(COUNT),
        "current_accelerator": _returning(torch.device("cuda")),
        "current_device_index": current,
        "set_device_index": set_device,
        "device_index": OnDevice,
        "current_stream": _returning(contextlib.nullcontext()),
    }
    vars(torch.cuda).update(of_cuda)
    if torch.__version__ >= "2.6":
        vars(torch.accelerator).update(of_accelerator)
    else:
        torch._streambase._EventBase.register(Event)
    torch.Tensor.pin_memory = _pinned
    torch.backends.cudnn.version = _returning(91900)
