"""Uses diffusers."""

from typing import Any

from . import device, offered, require, train_two_steps
from ._language import tokenizer

PROVEN = ">=0.11,<0.45"


def denoise() -> None:
    """diffusers: train a UNet for two steps, save and load its pipeline, and make an image"""
    place = device()
    import torch
    from diffusers import DDPMPipeline, DDPMScheduler, DiffusionPipeline

    unet = _unet().to(place)
    train_two_steps(unet, lambda: unet(torch.randn(1, 3, 8, 8, device=place), 1).sample.sum())
    DDPMPipeline(unet, DDPMScheduler(num_train_timesteps=2)).save_pretrained("pipeline")
    DiffusionPipeline.from_pretrained("pipeline").to(place)(num_inference_steps=2)


def text_encoder() -> None:
    """from_pretrained: load a pipeline that has a model of transformers"""
    require("torch", "transformers")
    from diffusers import DDIMScheduler, LDMTextToImagePipeline, VQModel
    from transformers import CLIPTextConfig, CLIPTextModel

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    encoder = CLIPTextModel(CLIPTextConfig(num_hidden_layers=1, **sizes))
    parts = {"vqvae": VQModel(), "unet": _unet(), "scheduler": DDIMScheduler()}
    LDMTextToImagePipeline(bert=encoder, tokenizer=tokenizer(), **parts).save_pretrained("text")
    LDMTextToImagePipeline.from_pretrained("text")


def text_to_image() -> None:
    """AutoPipelineForText2Image: import it, with the pipelines that it chooses from"""
    require("torch", "transformers")
    import diffusers

    offered(diffusers, "AutoPipelineForText2Image")


def _unet() -> Any:
    from diffusers import UNet2DModel

    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    return UNet2DModel(sample_size=8, block_out_channels=(32,), layers_per_block=1, **blocks)
