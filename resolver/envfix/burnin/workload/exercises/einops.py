"""Uses einops."""

from . import device

PROVEN = ">=0.3,<0.9"


def rearrange() -> None:
    """einops: rearrange a tensor in a layer"""
    place = device()
    import torch
    from einops.layers.torch import Rearrange

    Rearrange("b h w -> b (h w)")(torch.ones(1, 2, 2, device=place))
