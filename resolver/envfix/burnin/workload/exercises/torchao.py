"""Uses torchao."""

from . import device, offered

PROVEN = ">=0.7,<0.19"


def quantize() -> None:
    """torchao: quantize a layer to 8 bits, and run it"""
    import torch
    from torchao import quantization

    name = "Int8WeightOnlyConfig"
    config = offered(quantization, name if hasattr(quantization, name) else "int8_weight_only")
    model = torch.nn.Sequential(torch.nn.Linear(32, 32)).to(device())
    offered(quantization, "quantize_")(model, config())
    model(torch.randn(2, 32, device=device()))
