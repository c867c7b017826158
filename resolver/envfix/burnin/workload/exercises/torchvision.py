"""Uses torchvision."""

import os

from . import device, offered, require, train_two_steps

PROVEN = ">=0.10,<0.29"


def train() -> None:
    """torchvision: read and transform a folder of images, and train two steps"""
    from PIL import Image
    from torchvision import datasets, models, transforms

    os.makedirs("images/cat")
    Image.new("RGB", (48, 48)).save("images/cat/one.png")
    changes = [transforms.Resize(40), transforms.RandomRotation(5), transforms.ToTensor()]
    image, _ = datasets.ImageFolder("images", transforms.Compose(changes))[0]
    model = models.squeezenet1_1(num_classes=2).to(device())
    train_two_steps(model, lambda: model(image[None].to(device())).sum())


def operators() -> None:
    """nms, roi_align, detection: run one of its compiled operators"""
    import torch
    from torchvision.ops import nms

    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 3]], device=device())
    nms(boxes, boxes[:, 3], 0.5)


def augment() -> None:
    """ColorJitter, RandAugment, AutoAugment: change an image's colours"""
    from PIL import Image
    from torchvision.transforms import functional

    functional.adjust_hue(Image.new("RGB", (8, 8)), -0.1)


def video() -> None:
    """write_video, read_video: write a video and read it"""
    require("av")
    import torch
    from torchvision import io

    offered(io, "write_video")(
        "black.mp4", torch.zeros(2, 16, 16, 3, dtype=torch.uint8), 2, "mpeg4"
    )
    io.read_video("black.mp4", pts_unit="sec")
