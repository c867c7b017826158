"""Uses diffusers."""

from . import device, offered, require, train_two_steps

PROVEN = ">=0.11,<0.45"


def denoise() -> None:
    """diffusers: train a UNet for two steps, save and load its pipeline, and make an image"""
    place = device()
    import torch
    from diffusers import DDPMPipeline, DDPMScheduler, DiffusionPipeline, UNet2DModel

    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    unet = UNet2DModel(sample_size=8, block_out_channels=(32,), layers_per_block=1, **blocks)
    unet.to(place)
    train_two_steps(unet, lambda: unet(torch.randn(1, 3, 8, 8, device=place), 1).sample.sum())
    DDPMPipeline(unet, DDPMScheduler(num_train_timesteps=2)).save_pretrained("pipeline")
    DiffusionPipeline.from_pretrained("pipeline").to(place)(num_inference_steps=2)


def text_to_image() -> None:
    """AutoPipelineForText2Image: import it, with the pipelines that it chooses from"""
    require("torch", "transformers")
    import diffusers

    offered(diffusers, "AutoPipelineForText2Image")
