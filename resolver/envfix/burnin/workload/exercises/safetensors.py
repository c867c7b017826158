"""Uses safetensors."""

from . import device

PROVEN = ">=0.4,<0.9"


def save_and_load() -> None:
    """safetensors: save a tensor and load it"""
    place = device()
    import torch
    from safetensors.torch import load_file, save_file

    save_file({"weight": torch.ones(2, device=place)}, "weights.safetensors")
    load_file("weights.safetensors")
