"""A tiny language model and its tokenizer, for the libraries that are built on transformers."""

import json
import os
from typing import Any, Dict, List

from . import accepted, require

WORDS = ["[PAD]", "[UNK]", "[EOS]", "the", "cat", "dog", "sat", "ran"]
TEXTS = ["the cat sat", "the dog ran", "the cat ran", "the dog sat"]


def language_model() -> Any:
    require("torch", "transformers")
    from transformers import AutoModelForCausalLM, GPT2Config

    sizes = {"vocab_size": len(WORDS), "n_positions": 32, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = GPT2Config(pad_token_id=0, bos_token_id=2, eos_token_id=2, **sizes)
    return AutoModelForCausalLM.from_config(config)


def tokenizer() -> Any:
    require("tokenizers")
    from transformers import PreTrainedTokenizerFast

    vocabulary = {word: number for number, word in enumerate(WORDS)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"}
    with open("words.json", "w") as file:
        json.dump({"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}}, file)
    return PreTrainedTokenizerFast(
        tokenizer_file=os.path.abspath("words.json"),
        pad_token="[PAD]",
        unk_token="[UNK]",
        bos_token="[EOS]",
        eos_token="[EOS]",
        model_input_names=["input_ids", "attention_mask"],
    )


def samples() -> List[Dict[str, List[int]]]:
    return [{"input_ids": [3, 4, 6, 2], "labels": [3, 4, 6, 2]} for _ in range(4)]


def two_steps(arguments: Any, folder: str, **more: Any) -> Any:
    """An instance of TrainingArguments, or of the subclass that `arguments` is."""
    settings = {
        "max_steps": 2,
        "save_steps": 1,
        "logging_steps": 1,
        "per_device_train_batch_size": 2,
        **more,
    }
    return arguments(output_dir=folder, **accepted(arguments, report_to=[], bf16=False, **settings))


def require_trainer() -> None:
    import transformers

    if tuple(map(int, transformers.__version__.split(".")[:2])) >= (4, 29):
        require("accelerate")
