"""Uses Matplotlib."""

PROVEN = ">=3.4,<3.12"


def plot() -> None:
    """matplotlib: draw a curve into a PNG file"""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1, 1))
    figure.subplots().plot([0, 1], [1, 0])
    figure.savefig("curve.png")
