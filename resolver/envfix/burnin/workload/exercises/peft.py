"""Uses peft."""

from typing import Any

from . import device, train_two_steps
from ._language import language_model, require_trainer, samples, two_steps

PROVEN = ">=0.3,<0.23"


def lora() -> None:
    """peft: train a LoRA adapter, save it, load it and generate"""
    import torch
    from peft import PeftModel

    model = _with_adapter().to(device())
    tokens = torch.tensor([[3, 4, 6]], device=device())
    train_two_steps(model, lambda: model(input_ids=tokens, labels=tokens).loss)
    model.save_pretrained("adapter")
    loaded = PeftModel.from_pretrained(language_model(), "adapter").to(device())
    loaded.generate(input_ids=tokens, max_length=5)


def train() -> None:
    """Trainer, Seq2SeqTrainer: train a LoRA adapter for two steps"""
    require_trainer()
    from transformers import Trainer, TrainingArguments

    arguments = two_steps(TrainingArguments, "run")
    Trainer(model=_with_adapter(), args=arguments, train_dataset=samples()).train()


def prefix() -> None:
    """PrefixTuningConfig: train a prefix for two steps"""
    import torch
    from peft import PrefixTuningConfig, get_peft_model

    config = PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    model = get_peft_model(language_model(), config).to(device())
    tokens = torch.tensor([[3, 4, 6]], device=device())
    inputs = {"input_ids": tokens, "labels": tokens, "attention_mask": torch.ones_like(tokens)}
    train_two_steps(model, lambda: model(**inputs).loss)


def _with_adapter() -> Any:
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        task_type="CAUSAL_LM", r=2, lora_alpha=2, lora_dropout=0.0, target_modules=["c_attn"]
    )
    return get_peft_model(language_model(), config)
