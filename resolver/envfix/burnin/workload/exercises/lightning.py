"""Uses Lightning."""

from ._lightning import fit_and_resume

PROVEN = ">=2.1,<2.7"


def fit() -> None:
    """lightning: train two steps, save and resume"""
    import lightning.pytorch

    fit_and_resume(lightning.pytorch)
