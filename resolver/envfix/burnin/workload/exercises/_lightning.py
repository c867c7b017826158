"""What Lightning's two packages have in common."""

from typing import Any

from . import accepted, device, offered, require


def fit_and_resume(lightning: Any, **settings: Any) -> None:
    import torch

    class Model(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch: Any, batch_idx: int) -> Any:
            loss = self.layer(batch).sum()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self) -> Any:
            optimizer = torch.optim.Adam(self.parameters())
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

    trainer = lightning.Trainer
    gpu = {"accelerator": "gpu", "devices": 1} if device() == "cuda" else {}
    loader = torch.utils.data.DataLoader(torch.randn(4, 4), batch_size=2)
    first = trainer(max_epochs=1, **gpu, **settings)
    first.fit(Model(), loader)
    first.save_checkpoint("last.ckpt")
    if accepted(trainer.fit, ckpt_path=None):
        trainer(max_epochs=2, **gpu).fit(Model(), loader, ckpt_path="last.ckpt")


def fit_with_rich(lightning: Any) -> None:
    require("rich")
    fit_and_resume(lightning, callbacks=[offered(lightning.callbacks, "RichProgressBar")()])
