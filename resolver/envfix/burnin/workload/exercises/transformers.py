"""Uses transformers."""

import os

from . import NotOffered, device, offered
from ._language import (
    TEXTS,
    language_model,
    require_trainer,
    samples,
    tokenizer,
    two_steps,
)

PROVEN = ">=4.11,<5.28"


def generate() -> None:
    """transformers: save and load a model and its tokenizer, and generate text"""
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

    language_model().save_pretrained("model")
    tokenizer().save_pretrained("model")
    model = AutoModelForCausalLM.from_pretrained("model").to(device())
    batch = PreTrainedTokenizerFast.from_pretrained("model")(TEXTS, return_tensors="pt")
    model.generate(batch["input_ids"].to(device()), max_length=6)


def pipeline() -> None:
    """pipeline: complete a text"""
    model = language_model()
    from transformers import pipeline

    pipeline("text-generation", model=model, tokenizer=tokenizer())(TEXTS[0], max_new_tokens=2)


def train() -> None:
    """Trainer, Seq2SeqTrainer: train two steps, save and evaluate"""
    require_trainer()
    model = language_model()
    from transformers import Trainer, TrainingArguments

    arguments = two_steps(TrainingArguments, "run")
    trainer = Trainer(model=model, args=arguments, train_dataset=samples(), eval_dataset=samples())
    trainer.train()
    trainer.evaluate()


def resume() -> None:
    """resume_from_checkpoint: go on from a Trainer's checkpoint"""
    if not os.path.isdir("run/checkpoint-2"):
        raise NotOffered("nothing was trained")
    from transformers import Trainer, TrainingArguments

    arguments = two_steps(TrainingArguments, "resumed")
    trainer = Trainer(model=language_model(), args=arguments, train_dataset=samples())
    trainer.train("run/checkpoint-1")


def translate() -> None:
    """Seq2SeqTrainer: train two steps, and evaluate by generating"""
    require_trainer()
    import transformers

    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=8, decoder_start_token_id=0, **sizes)
    arguments = transformers.Seq2SeqTrainingArguments
    trainer = transformers.Seq2SeqTrainer(
        model=transformers.T5ForConditionalGeneration(config),
        args=two_steps(arguments, "translated", predict_with_generate=True),
        train_dataset=samples(),
        eval_dataset=samples(),
    )
    trainer.train()
    trainer.evaluate(max_length=4)


def auto_classes() -> None:
    """AutoModel, AutoProcessor, AutoImageProcessor: load a model without naming its class"""
    if not os.path.isdir("model"):
        raise NotOffered("nothing was saved")
    import transformers

    transformers.AutoModel.from_pretrained("model")
    offered(transformers, "AutoProcessor")
