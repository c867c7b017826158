"""Uses Numba."""

PROVEN = ">=0.54,<0.69"


def compile_and_call() -> None:
    """numba: compile a function of an array, and call it"""
    import numba
    import numpy

    numba.njit(lambda values: (values * 2).sum())(numpy.ones(4))
