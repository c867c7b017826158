"""Uses trl."""

from typing import Any, Dict, List

from . import accepted, offered, require
from ._language import TEXTS, language_model, tokenizer, two_steps

PROVEN = ">=0.7,<1.22"


def supervised() -> None:
    """SFTTrainer: train two steps"""
    _train("SFT", {"text": TEXTS}, dataset_text_field="text", max_seq_length=16, max_length=16)


def preferences() -> None:
    """DPOTrainer: train two steps"""
    pairs = {"prompt": ["the"] * 4, "chosen": [" cat sat"] * 4, "rejected": [" dog ran"] * 4}
    settings = {"max_length": 16, "max_prompt_length": 8, "remove_unused_columns": False}
    _train("DPO", pairs, ref_model=language_model(), **settings)


def reinforcement() -> None:
    """GRPOTrainer: import it"""
    import trl

    offered(trl, "GRPOTrainer")


def _train(method: str, columns: Dict[str, List[str]], **settings: Any) -> None:
    """Settings have moved from the trainer to its configuration, so each goes where it is known."""
    require("datasets")
    import datasets
    import transformers
    import trl

    trainer = offered(trl, f"{method}Trainer")
    has_config = f"{method}Config" in dir(trl)
    config = getattr(trl, f"{method}Config") if has_config else transformers.TrainingArguments
    rest = {name: settings[name] for name in settings.keys() - accepted(config, **settings).keys()}
    words = accepted(trainer.__init__, processing_class=tokenizer()) or {"tokenizer": tokenizer()}
    trainer(
        model=language_model(),
        args=two_steps(config, method, gradient_checkpointing=False, **settings),
        train_dataset=datasets.Dataset.from_dict(columns),
        **words,
        **accepted(trainer.__init__, **rest),
    ).train()
