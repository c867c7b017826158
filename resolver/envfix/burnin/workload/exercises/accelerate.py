"""Uses accelerate."""

from . import require

PROVEN = ">=0.5,<1.17"


def train() -> None:
    """Accelerator: train two steps, save the state and load it"""
    require("torch")
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator()
    model = torch.nn.Linear(4, 1)
    loader = torch.utils.data.DataLoader(torch.randn(4, 4), batch_size=2)
    optimizer = torch.optim.AdamW(model.parameters())
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for batch in loader:
        accelerator.backward(model(batch).sum())
        optimizer.step()
        optimizer.zero_grad()
    if hasattr(accelerator, "save_state"):
        accelerator.save_state("state")
        accelerator.load_state("state")
