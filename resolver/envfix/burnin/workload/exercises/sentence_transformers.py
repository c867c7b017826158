"""Uses sentence-transformers."""

from . import offered, require
from ._language import TEXTS, WORDS, two_steps

PROVEN = ">=2.2,<6.4"


def encode() -> None:
    """sentence_transformers: load a model, and encode sentences"""
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizerFast

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=16, intermediate_size=8, **sizes)).save_pretrained("model")
    with open("model/vocab.txt", "w") as file:
        file.write("\n".join([*WORDS, "[CLS]", "[SEP]", "[MASK]"]))
    BertTokenizerFast.from_pretrained("model").save_pretrained("model")
    SentenceTransformer("./model").encode(TEXTS)


def train() -> None:
    """SentenceTransformerTrainer: train two steps"""
    require("accelerate", "datasets")
    import datasets
    import sentence_transformers as library
    from sentence_transformers.losses import MultipleNegativesRankingLoss

    trainer = offered(library, "SentenceTransformerTrainer")
    model = library.SentenceTransformer("./model")
    trainer(
        model=model,
        args=two_steps(library.SentenceTransformerTrainingArguments, "run"),
        train_dataset=datasets.Dataset.from_dict({"anchor": TEXTS, "positive": TEXTS}),
        loss=MultipleNegativesRankingLoss(model),
    ).train()
