"""Uses TensorBoard."""

from . import require

PROVEN = ">=2.6,<2.23"


def write() -> None:
    """SummaryWriter: log a number and a text"""
    require("torch")
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("events") as writer:
        writer.add_scalar("loss", 1.0, 1)
        writer.add_text("note", "text", 1)


def pictures() -> None:
    """add_image, add_images: log an image"""
    require("torch", "PIL")
    import torch
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("events") as writer:
        writer.add_image("input", torch.rand(3, 4, 4), 1)
