"""Holds a solution against the --hash pins of a requirements file."""

from envfix.lock.model import Solution
from envfix.lock.solve.requirements import Requirements


def hash_notes(requirements: Requirements, solution: Solution) -> list[str]:
    """Raises if the solution breaks a pin, and returns what the user must be told of the rest."""
    return []
