"""Uses torchmetrics."""

from . import device

PROVEN = ">=0.5,<1.10"


def measure() -> None:
    """torchmetrics: update a metric and compute it"""
    import torch
    import torchmetrics

    metric = torchmetrics.MeanSquaredError().to(device())
    metric.update(torch.ones(4, device=device()), torch.zeros(4, device=device()))
    metric.compute()
