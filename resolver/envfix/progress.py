"""How long-running work says what it is doing. This base class keeps quiet."""

import contextlib
from collections.abc import Callable, Iterator


class Progress:
    def notice(self, text: str) -> None:
        pass

    def warning(self, text: str) -> None:
        pass

    @contextlib.contextmanager
    def step(
        self, title: str, total: int | None = None, *, in_bytes: bool = False
    ) -> Iterator[Callable[[int], None]]:
        """Yields a function that advances the step."""
        yield lambda amount: None


QUIET = Progress()
