"""Uses timm."""

from . import device, train_two_steps

PROVEN = ">=0.4,<1.2"


def train() -> None:
    """timm: make a model and its transform, and train two steps"""
    import timm
    import torch
    from PIL import Image
    from timm.data import create_transform

    model = timm.create_model("mobilenetv2_100", num_classes=2).to(device())
    transform = create_transform(32, is_training=True)
    images = torch.stack([transform(Image.new("RGB", (40, 40))) for _ in range(2)]).to(device())
    train_two_steps(model, lambda: model(images).sum())
