"""Uses OpenCV."""

PROVEN = ">=4.5,<5.2"


def images() -> None:
    """cv2: write, read and resize an image"""
    import cv2
    import numpy

    cv2.imwrite("black.png", numpy.zeros((8, 8, 3), numpy.uint8))
    cv2.resize(cv2.cvtColor(cv2.imread("black.png"), cv2.COLOR_BGR2RGB), (4, 4))
