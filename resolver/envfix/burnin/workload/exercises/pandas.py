"""Uses pandas."""

from . import require

PROVEN = ">=1.3,<3.2"


def table() -> None:
    """pandas: write a CSV file, read it and group its rows"""
    import pandas

    pandas.DataFrame({"label": [0, 0, 1], "loss": [1.0, 2.0, 3.0]}).to_csv("rows.csv")
    pandas.read_csv("rows.csv").groupby("label").mean()


def parquet() -> None:
    """read_parquet, to_parquet: write a Parquet file and read it"""
    require("pyarrow")
    import pandas

    pandas.DataFrame({"label": [0, 1]}).to_parquet("rows.parquet")
    pandas.read_parquet("rows.parquet")
