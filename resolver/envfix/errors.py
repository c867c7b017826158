"""Expected failures. Each says what happened and what to do next, and decides the exit code."""

from collections.abc import Iterable


class EnvfixError(Exception):
    exit_code: int

    def __init__(self, message: str, *, details: Iterable[object] = (), hint: str | None = None) -> None:
        """Each detail is shown as its `str`, which may be costly and is not taken before."""
        super().__init__(message)
        self.message = message
        self.details = tuple(details)
        self.hint = hint


class Unfit(EnvfixError):
    """The request is sound, but no stack, or not this one, fits the machine."""

    exit_code = 1


class BadInput(EnvfixError):
    exit_code = 2


class Unavailable(EnvfixError):
    """The network, the disk or another process kept envfix from doing its job."""

    exit_code = 3


class NotServed(Unavailable):
    """The server answers, but does not have the file."""


class NodeFault(EnvfixError):
    """The one failure that a node's health check may exit non-zero for."""

    exit_code = 1
