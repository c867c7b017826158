"""Expected failures. Each says what happened and what to do next, and has an exit code."""

from collections.abc import Iterable

from envfix.base.text import redact


class EnvfixError(Exception):
    """`message` says what happened, `details` are further lines, and `hint` is the way out."""

    exit_code: int

    def __init__(
        self, message: str, *, details: Iterable[object] = (), hint: str | None = None
    ) -> None:
        self.message = redact(message)
        self.details = tuple(redact(str(detail)) for detail in details)
        self.hint = hint and redact(hint)
        super().__init__(self.message)

    def __str__(self) -> str:
        lines = [self.message, *self.details]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n  ".join(lines)


class Unfit(EnvfixError):
    """The request is sound, but no stack, or not this one, fits the machine."""

    exit_code = 1


class Declined(EnvfixError):
    """The user was asked, and said no. Nothing has changed."""

    exit_code = 1


class BadInput(EnvfixError):
    """An option or a file cannot be used as it is."""

    exit_code = 2


class UnknownExtra(BadInput):
    """The project's files have no extra or group of that name."""


class Unavailable(EnvfixError):
    """The network, the disk or another process kept envfix from doing its job."""

    exit_code = 3

    @classmethod
    def from_os_error(cls, error: OSError) -> "Unavailable":
        return cls(f"{error.filename or 'input or output failed'}: {error.strerror or error}")


class NotServed(Unavailable):
    """The server answers, but does not have the file."""


class BuildFailed(Unavailable):
    """A source package of the lock cannot be built."""

    package = ""


class CompileFailed(BuildFailed):
    """An extension cannot be compiled. Another release would take as long to fail."""


class NodeFault(EnvfixError):
    """The one failure that a node's health check may exit non-zero for."""

    exit_code = 1


class ChangedMeanwhile(Unavailable):
    """Another command, or the user, has changed a file that this one had planned with."""

    def __init__(self, path: object) -> None:
        message = f"{path} has changed since this command read it"
        super().__init__(message, hint="run the command again")
