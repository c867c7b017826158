"""Healthy DDP training in which the rank that the first argument names loads its data slowly."""

import multiprocessing
import os
import sys
import time

import torch
import torch.distributed as dist


def train(rank):
    dist.init_process_group("gloo", rank=rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    for _ in range(180):
        time.sleep(0.12 if str(rank) == sys.argv[1] or sys.argv[1] == "all" else 0.001)  # load
        model(torch.ones(4, 8)).sum().backward()
    dist.barrier()


if __name__ == "__main__":
    with multiprocessing.Pool(int(os.environ["WORLD_SIZE"])) as pool:
        pool.map(train, range(int(os.environ["WORLD_SIZE"])), chunksize=1)
