"""Uses Kornia."""

from . import device

PROVEN = ">=0.5,<0.11"


def augment() -> None:
    """kornia: blur and rotate a batch of images"""
    import kornia
    import torch

    images = kornia.filters.gaussian_blur2d(torch.rand(2, 3, 8, 8, device=device()), (3, 3), (1, 1))
    kornia.augmentation.RandomRotation(10.0, p=1.0)(images)
