"""What came of installing and proving one lock."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from envfix.api._results import Result
from envfix.base.records import NOT_IN_JSON
from envfix.burnin.report import Report
from envfix.lock.model import Lock
from envfix.packages.changes import Changes, changes
from envfix.packages.stack import Package, Stack
from envfix.repair.proving import Proved


@dataclass(frozen=True, kw_only=True)
class UpResult(Report, Result):
    """The burn-in's report, and what was burnt in."""

    prefix: Path
    lock: Path
    stack: str  # its torch and Python, in words
    next: str | None  # the command to run on a GPU node, if the target's GPUs are not here
    changes: Changes = field(default_factory=Changes)  # to the environment
    taken_back: bool = False  # the burn-in failed, so lock and environment are as they were
    # The commands that install what was taken back, without a burn-in.
    unproven: str | None = field(default=None, metadata=NOT_IN_JSON)


@dataclass(frozen=True)
class Attempt:
    """One lock, installed and tried."""

    lock: Lock
    proved: Proved
    result: UpResult

    def in_place_of(self, earlier: "Attempt") -> "Attempt":
        """This one, to be reported for both."""
        earlier.discard_logs()
        if earlier.result.taken_back:
            return self
        gone_first, came_first = _sides(earlier.result.changes)
        gone_later, came_later = _sides(self.result.changes)
        before = Stack((*gone_first, *_without(gone_later, came_first)))
        after = Stack((*_without(came_first, gone_later), *came_later))
        return replace(self, result=replace(self.result, changes=changes(before, after)))

    def discard_logs(self) -> None:
        tried = self.proved.tried
        for folder in filter(None, (self.result.logs, tried.logs if tried else None)):
            shutil.rmtree(folder, ignore_errors=True)


def _sides(difference: Changes) -> tuple[list[Package], list[Package]]:
    """The packages that went, and those that came."""
    gone = [*difference.removed, *(move.old for move in difference.moved)]
    came = [*difference.added, *(move.new for move in difference.moved)]
    return gone, came


def _without(packages: list[Package], others: list[Package]) -> list[Package]:
    """Channels are not compared: a lock knows a package's, and an environment may not."""
    known = {(each.name, each.version, each.build) for each in others}
    return [each for each in packages if (each.name, each.version, each.build) not in known]
