"""Uses Lightning under its first name."""

from ._lightning import fit_and_resume, fit_with_rich

PROVEN = ">=1.4,<2.7"


def fit() -> None:
    """pytorch_lightning: train two steps, save and resume"""
    import pytorch_lightning

    fit_and_resume(pytorch_lightning)


def progress_bar() -> None:
    """RichProgressBar: show the progress of training"""
    import pytorch_lightning

    fit_with_rich(pytorch_lightning)
