"""Uses DeepSpeed. Its engine would compile for minutes, so none is started."""

PROVEN = ">=0.9,<0.19"


def configure() -> None:
    """deepspeed: read a configuration for ZeRO"""
    from deepspeed.runtime.config import DeepSpeedConfig

    zero = {"stage": 2, "offload_optimizer": {"device": "cpu"}}
    DeepSpeedConfig({"train_batch_size": 2, "zero_optimization": zero})
