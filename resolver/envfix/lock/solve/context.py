"""What stays the same through all the tries for one lock."""

from dataclasses import dataclass

from envfix.advice.database import Database
from envfix.lock.backends.conda import Index
from envfix.lock.backends.uv import Pypi
from envfix.lock.kept import Kept
from envfix.lock.request import Request
from envfix.lock.target import Target
from envfix.stack.model import Package, Stack


@dataclass(frozen=True)
class SolveContext:
    """Each of the two back ends keeps its own cache of what it has read."""

    db: Database
    index: Index
    pypi: Pypi
    request: Request
    target: Target
    failed: tuple[Package, ...] = ()  # blamed by a burn-in, and to be left out
    near: Stack | None = None  # a stack to stay close to
    kept: Kept | None = None  # an earlier lock, of which as little as possible is to move
