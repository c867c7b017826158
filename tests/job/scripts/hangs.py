"""A training loop that goes wrong in the way that its first argument names. Rank 1 is at fault.

Tests find the lines by the comments at their ends. It runs on Python 3.6.
"""

import ctypes
import multiprocessing
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __init__(self, count, stuck_at):
        self.count, self.stuck_at = count, stuck_at

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        while index == self.stuck_at:
            time.sleep(60)  # worker
        return torch.ones(4)


def train(fault):
    dist.init_process_group("gloo")
    if fault == "gil":
        work(seconds=2)  # a forked rank tells its number at envfix's first look
    fault = fault if dist.get_rank() == 1 else None
    samples = Samples(5 if fault == "ran-out" else 8, 5 if fault == "loader" else None)
    loader = DataLoader(samples, num_workers=int(fault == "loader"))
    for step, batch in enumerate(loader):  # batch
        now = fault if step == 5 else None
        if now == "exited":
            sys.exit(0)  # exit
        if now == "another":
            dist.barrier()  # stray
        if now == "shape":
            batch = torch.ones(1, 64)
        if now == "gil":
            ctypes.PyDLL(None).sleep(600)  # gil
        if now == "slow":
            work(seconds=6)
        if now != "skipped":
            dist.all_reduce(batch)  # reduce
    dist.barrier()  # end
    print("finished")


def work(seconds):
    end = time.time() + seconds
    while time.time() < end:
        torch.ones(8).sum(), time.sleep(0.01)  # work


def forked(rank, fault):
    os.environ["RANK"] = str(rank)
    train(fault)


def fork_ranks(fault, count):
    """As in torch's tutorial. It imports torch once, where a launcher does so for each rank."""
    ranks = [multiprocessing.Process(target=forked, args=(rank, fault)) for rank in range(count)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))


if __name__ == "__main__" and "RANK" in os.environ:
    train(sys.argv[1])
elif __name__ == "__main__":
    fork_ranks(sys.argv[1], int(os.environ["WORLD_SIZE"]))
