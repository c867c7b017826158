"""How long-running work says what it is doing. This base class keeps quiet."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from envfix.base.errors import Declined


class Progress:
    def notice(self, text: str) -> None:
        pass

    def warning(self, text: str) -> None:
        pass

    def finding(self, finding: Any) -> None:
        """Takes a Finding, which is defined above this layer."""

    def agrees(self, concern: str) -> bool:
        """Where there is nobody to ask, the work goes on."""
        return True

    def ask(self, concern: str) -> None:
        """Warns, and raises Declined unless the user wants to go on."""
        self.warning(concern)
        if not self.agrees(concern):
            raise Declined("Stopped. Nothing has changed.")

    @contextlib.contextmanager
    def step(
        self, title: str, total: int | None = None, *, in_bytes: bool = False
    ) -> Iterator[Callable[[int], None]]:
        """Yields a function that advances the step."""
        yield lambda amount: None


QUIET = Progress()
