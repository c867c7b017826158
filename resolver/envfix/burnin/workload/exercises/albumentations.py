"""Uses Albumentations."""

PROVEN = ">=1.0,<2.1"


def augment() -> None:
    """albumentations: resize, flip and normalize an image"""
    import albumentations
    import numpy

    changes = [albumentations.Resize(8, 8), albumentations.HorizontalFlip(p=1)]
    augmented = albumentations.Compose([*changes, albumentations.Normalize()])
    augmented(image=numpy.zeros((16, 16, 3), numpy.uint8))
