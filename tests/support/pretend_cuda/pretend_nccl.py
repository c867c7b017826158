"""gloo in NCCL's place: it takes only tensors of one GPU, returns early, and keeps a debug log."""

import functools
import os
import threading
import time

import pretend_gpus as gpus
import torch
import torch.cuda.nccl
import torch.distributed as dist
from pretend_tensors import gpu_of, tensors_in, unwatched

BYTES_PER_SECOND = 0.15e9 if gpus.FAULT == "slow-link" else 100e9
CORRUPTED_BYTES = 256 << 10


def _way_to(peer):
    rank, here = dist.get_rank(), int(os.environ["LOCAL_RANK"])
    if not 0 <= peer - (rank - here) < int(os.environ["LOCAL_WORLD_SIZE"]):
        return f"[send] via NET/{os.environ.get('PRETEND_NETWORK', 'IB')}/0"
    return "via SHM/direct" if os.environ.get("NCCL_P2P_DISABLE") == "1" else "via P2P/CUMEM/read"


@functools.cache
def _start():
    """Makes the communicator, and connects a ring."""
    time.sleep(float(os.environ.get("PRETEND_NCCL_START", 0)))
    rank = dist.get_rank()
    peer = (rank + 1) % dist.get_world_size()
    if peer == rank:
        return
    way = _way_to(peer)
    if os.environ.get("NCCL_DEBUG") == "INFO":
        with open(os.environ["NCCL_DEBUG_FILE"].replace("%%", "%"), "a") as log:
            print(f"node:7:7 [0] NCCL INFO Channel 00/0 : {rank}[0] -> {peer}[1] {way}", file=log)
    if gpus.FAULT == "peer-hang" and "P2P" in way:
        threading.Event().wait()


def _reduce_scatter(output, inputs, async_op):
    """For the torches whose gloo lacks it."""
    sums = torch.stack(inputs)
    work = dist.distributed_c10d.all_reduce(sums, async_op=async_op)
    work.wait()
    output.copy_(sums[dist.get_rank()])
    return work


def _like_nccl(name):
    of_gloo = getattr(dist, name)
    if name == "reduce_scatter" and torch.__version__ < "2.8":
        of_gloo = _reduce_scatter

    def collective(*arguments):
        tensors = tensors_in(arguments)
        if {gpu_of(tensor) for tensor in tensors} != {gpus.current()}:
            raise RuntimeError(f"No backend type associated with device type cpu, in {name}")
        _start()
        with unwatched():
            size = tensors[0].nbytes
            gpus.clock.seconds += size / BYTES_PER_SECOND
            gpus.queued.append(of_gloo(*arguments, async_op=True))
            if size == CORRUPTED_BYTES and gpus.has_fault("one-size-corrupt", gpus.current()):
                gpus.synchronize()
                tensors[0][-9] += 1

    return collective


def install():
    join = dist.init_process_group

    def init_process_group(backend, **options):
        assert backend == "nccl", backend
        join("gloo", **options)
        if os.environ.get("PRETEND_NCCL_EAGER"):
            _start()

    dist.init_process_group = init_process_group
    dist.is_nccl_available = lambda: True
    torch.cuda.nccl.version = lambda: (2, 28, 9)
    for name in ("all_reduce", "broadcast", "all_gather", "reduce_scatter"):
        setattr(dist, name, _like_nccl(name))
