"""A job that keeps every rank's core busy, and prints the time at which each step ends."""

import itertools
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))
)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
inputs = torch.randn(256, 512)
for step in itertools.count():
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
    if dist.get_rank() == 0:
        print(step, time.monotonic(), flush=True)
