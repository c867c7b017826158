"""The build that won, and those that lost. All of it is plain data: printing solves nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from envfix.base.errors import Unfit
from envfix.base.text import join_names
from envfix.check.candidates import Candidate
from envfix.lock.model import Solution


class Reason(Enum):
    """The kinds of reason for which a candidate loses."""

    MISFIT = auto()  # it does not run on the target
    PTX = auto()  # it would run only through PTX, where a better answer exists
    INDEX_UNREACHABLE = auto()  # it is a wheel, and its index does not answer
    ADVISORY = auto()  # it solves only with a known bug
    CONDA_UNSOLVABLE = auto()
    PYPI_UNSOLVABLE = auto()
    NOT_REQUESTED = auto()  # an entry of the catalog that lacks what was asked for
    OUTRANKED = auto()  # it might do, but the winner is preferred


@dataclass(frozen=True)
class Rejection:
    candidate: Candidate
    reason: Reason
    detail: str
    advisory: str | None = None  # the one that --allow would override
    catalog_entry: str | None = None

    def __str__(self) -> str:
        if self.catalog_entry:
            return f"{self.candidate} of the catalog ({self.catalog_entry}): {self.detail}"
        return f"{self.candidate}: {self.detail}"


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    solution: Solution
    avoided: tuple[str, ...] = ()  # the advisories that shaped it
    library_warnings: tuple[str, ...] = ()  # of its cuDNN or NCCL, which another torch may lack
    rejections: tuple[Rejection, ...] = ()
    # Newer versions of torch that have only CPU builds where CUDA is wanted, or the reverse.
    newer_of_other_kind: tuple[str, ...] = ()

    def passed_over(self) -> list[str]:
        """Why each newer or better-liked build was not taken."""
        lines = list(map(str, self.rejections))
        if versions := join_names(self.newer_of_other_kind, 20):
            lines.insert(0, f"torch {versions}: the index has no build of the kind needed")
        return lines


class NoBuild(Unfit):
    """No build of torch serves the request. `rejections` are all the candidates, best first."""

    def __init__(
        self,
        message: str,
        details: Sequence[object],
        hint: str,
        rejections: Sequence[Rejection] = (),
    ) -> None:
        super().__init__(message, details=details, hint=hint)
        self.rejections = tuple(rejections)
        self.shown = tuple(detail for detail in details if isinstance(detail, Rejection))

    @property
    def untried(self) -> bool:
        """Whether a release that fits the target could not be tried, for want of its index."""
        missed, tried = set(), set()
        for rejection in self.rejections:
            if rejection.reason is Reason.INDEX_UNREACHABLE:
                missed.add(rejection.candidate.build.version)
            elif rejection.candidate.is_wheel and rejection.reason is not Reason.MISFIT:
                tried.add(rejection.candidate.build.version)
        return bool(missed - tried)

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can leave a worker process, as the other errors can."""
        return NoBuild, (self.message, self.details, self.hint, self.rejections)
