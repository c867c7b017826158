"""Three ranks on the backend that torch makes for "nccl", with a stand-in for its one class.

torch's choice of that class, its dispatcher and its recorder are the real ones. The stand-in does
what the real one does on a GPU: a call only queues its work, collectives are matched by their
order, and a wait for the GPU spins outside Python. The first argument says what happens.
"""

import ctypes
import functools
import itertools
import multiprocessing
import queue
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as bindings

RANKS = 3
LONG = 8  # seconds, well over the tests' stall time-out
libc = ctypes.CDLL(None)


class Gpu:
    """Runs what is queued, in order."""

    def __init__(self):
        self._queue, self._changing = queue.Queue(), threading.Lock()
        self._busy = ctypes.pointer(ctypes.c_int())
        libc.pthread_spin_init(self._busy, 0)
        self.synchronize = functools.partial(libc.pthread_spin_lock, self._busy)
        threading.Thread(target=self._run, daemon=True).start()

    def launch(self, work):
        with self._changing:
            libc.pthread_spin_trylock(self._busy)
            self._queue.put(work)

    def _run(self):
        while True:
            self._queue.get()()
            with self._changing:
                if self._queue.empty():
                    libc.pthread_spin_unlock(self._busy)


class Work(bindings.Work):
    def wait(self, timeout=None):
        return True


class TrackedWork(Work):
    def __init__(self):
        super().__init__()
        self.outcome = torch.futures.Future()

    def get_future_result(self):
        return self.outcome


class Nccl2(bindings.Backend):
    def __init__(self, store, rank, size, options, device):
        super().__init__(rank, size)
        self._store, self._numbers = store, itertools.count()
        time.sleep(LONG if sys.argv[1] == "slow-start" else 0)

    def getBackendName(self):
        return "nccl2"

    def allreduce(self, tensors, options):
        return self._queued("all_reduce")

    def broadcast(self, tensors, options):
        return self._queued("broadcast")

    def send(self, tensors, peer, tag):
        return Work()  # torch cannot follow a batch of sends either

    def _queued(self, name):
        work, number = TrackedWork(), next(self._numbers)

        def meet():
            self._store.set(f"{number}/{self.rank()}", name)
            if any(self._store.get(f"{number}/{peer}") != name.encode() for peer in range(RANKS)):
                threading.Event().wait()
            work.outcome.set_result(0)

        gpu.launch(meet)
        return work


def train(rank, case):
    global gpu
    gpu = Gpu()
    dist.init_process_group("cpu:nccl", rank=rank)
    torch.cuda._initialized = True
    dist.send(torch.ones(1), (rank + 1) % RANKS)
    for step in range(4):
        if case == "long-kernel" and step == 2:
            gpu.launch(lambda: time.sleep(LONG))
        if not (case == "skipped" and rank == 1 and step == 3):
            dist.all_reduce(torch.ones(4))
        dist.broadcast(torch.ones(4), 0)
        if step == 3 and len(sys.argv) > 2:
            with open(f"{sys.argv[2]}/trace_{rank}", "wb") as file:
                file.write(bindings._dump_fr_trace(backend="nccl2"))
        gpu.synchronize()  # wait
    print("finished", flush=True)
    everyone_is_done.wait()


if __name__ == "__main__":
    dist.distributed_c10d.ProcessGroupNCCL2 = Nccl2
    dist.distributed_c10d._nccl2_device = lambda options: None
    forking = multiprocessing.get_context("fork")
    everyone_is_done = forking.Barrier(RANKS)
    ranks = [forking.Process(target=train, args=(rank, sys.argv[1])) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))
