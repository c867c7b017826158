"""Uses Lightning under its first name."""

from ._lightning import fit_and_resume

PROVEN = ">=1.4,<2.7"


def fit() -> None:
    """pytorch_lightning: train two steps, save and resume"""
    import pytorch_lightning

    fit_and_resume(pytorch_lightning)
