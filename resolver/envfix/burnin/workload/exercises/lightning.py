"""Uses Lightning."""

from ._lightning import fit_and_resume, fit_with_rich

PROVEN = ">=2.1,<2.7"


def fit() -> None:
    """lightning: train two steps, save and resume"""
    import lightning.pytorch

    fit_and_resume(lightning.pytorch)


def progress_bar() -> None:
    """RichProgressBar: show the progress of training"""
    import lightning.pytorch

    fit_with_rich(lightning.pytorch)
