"""Uses datasets."""

import os
from typing import Any

from . import NotOffered, offered, require

PROVEN = ">=1.12,<5.3"


def load() -> None:
    """load_dataset: read a folder with a CSV file"""
    import datasets

    if tuple(map(int, datasets.__version__.split(".")[:2])) < (1, 15):
        raise NotOffered("this release cannot read a folder")
    os.mkdir("rows")
    with open("rows/train.csv", "w") as file:
        file.write("text,label\ncat,0\ndog,1\n")
    datasets.load_dataset(os.path.abspath("rows"))["train"][0]


def transform() -> None:
    """datasets: map, filter, split, save and load"""
    import datasets

    mapped = _numbers().map(lambda row: {"twice": row["label"] * 2})
    mapped.filter(lambda row: row["twice"]).train_test_split(test_size=1)
    mapped.save_to_disk("saved")
    datasets.load_from_disk("saved")[0]


def formats() -> None:
    """set_format, with_format: give rows as arrays and tensors"""
    rows = _numbers()
    rows.set_format("numpy")
    rows[:2]
    require("torch")
    rows.set_format("torch")
    rows[:2]


def stream() -> None:
    """streaming: read the rows of a CSV file as they are needed"""
    if not os.path.isdir("rows"):
        raise NotOffered("no folder was read")
    import datasets

    next(iter(datasets.load_dataset(os.path.abspath("rows"), streaming=True)["train"]))


def images() -> None:
    """Image, imagefolder: decode a column of images"""
    require("PIL")
    import datasets
    from PIL import Image

    Image.new("RGB", (4, 4)).save("black.png")
    feature = offered(datasets, "Image")()
    datasets.Dataset.from_dict({"image": ["black.png"]}).cast_column("image", feature)[0]


def _numbers() -> Any:
    import datasets

    return datasets.Dataset.from_dict({"label": [0, 1, 2, 3], "tokens": [[1, 2]] * 4})
