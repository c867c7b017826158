"""What is wrong with an environment, the remedies for it, and one try at them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from envfix.base.errors import Unavailable
from envfix.check.candidates import Candidate
from envfix.install.plan import InstallRequest, PrefixChange
from envfix.knowledge.finding import Finding
from envfix.packages.changes import Changes
from envfix.packages.demand import Demand
from envfix.packages.stack import Package
from envfix.repair.proof import Proof

# What a planner gives the transaction to apply.
Edit = TypeVar("Edit", InstallRequest, PrefixChange)

# The subject of a problem that is not one requirement's.
WHOLE = ""
MOST_TRIALS = 40  # of other releases, beside the environment


@dataclass(frozen=True)
class Remedy:
    """One way out of a problem."""

    demands: tuple[Demand, ...] = ()
    torch: Candidate | None = None  # to take the place of the present one
    avoid: Package | None = None  # for a lock with any other stack
    moves_a_pin: bool = field(default=False, compare=False)
    has_worked: bool = field(default=False, compare=False)  # in a trial
    is_large: bool = field(default=False, compare=False)  # a step back across a major version

    def __str__(self) -> str:
        if self.torch:
            return f"move to {self.torch.build}"
        return ", ".join(sorted(map(str, self.demands)))


@dataclass(frozen=True)
class Problem:
    """Its kind is its evidence.

    - "damage": files differ from their package's record.
    - "build": a source package does not build.
    - "metadata": versions, requirements or symbols do not go together.
    - "import": a traceback and the dates of releases suggest a culprit.
    - "stack": the burn-in failed in a way that blames torch or a library below it.
    """

    kind: Literal["damage", "build", "metadata", "import", "stack"]
    description: str
    remedies: tuple[Remedy, ...]  # the likeliest first
    subject: str = WHOLE  # the requirement that fails for it
    ends_with: tuple[str, ...] = ()  # it is over once one of these packages is replaced

    @classmethod
    def of(
        cls, finding: Finding, remedies: Iterable[Remedy], ends_with: tuple[str, ...] = ()
    ) -> "Problem":
        """For a finding of `check`."""
        description = f"{finding.id} ({', '.join(finding.evidence[:2])})"
        return cls("metadata", description, tuple(remedies), ends_with=ends_with)


@dataclass(frozen=True)
class RepairPlan(Generic[Edit]):
    edit: Edit
    # The remedies in it that are guesses, by subject. Each must change how its subject fails.
    guesses: Mapping[str, Remedy] = field(default_factory=dict)
    is_last: bool = False  # no round is left to try it again without the guesses that were wrong


@dataclass(frozen=True)
class RepairAttempt(Generic[Edit]):
    """A plan, and what came of it."""

    plan: RepairPlan[Edit] | None  # None for the environment as the command found it
    proof: Proof
    is_kept: bool = False
    changes: Changes = field(default_factory=Changes)  # since the command began
    error: Unavailable | None = None  # why it could not be installed
    problems: tuple[Problem, ...] = ()
