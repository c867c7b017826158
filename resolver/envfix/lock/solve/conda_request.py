"""What conda's solver is asked for one candidate."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from envfix.lock.backends.matchspec import spec_name
from envfix.lock.model import Solution
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.keep_conda import solve_keeping
from envfix.packages.stack import Stack


@dataclass(frozen=True)
class CondaRequest:
    context: SolveContext
    specs: tuple[str, ...]
    constraints: tuple[str, ...]
    virtual: dict[str, str]
    near: Stack | None
    torch: str  # the candidate, in words
    later: Mapping[str, date]  # the packages that are solved for a later day
    python: str | None = None  # its series, once that is chosen
    follows_uv: tuple[tuple[str, str], ...] = ()  # names, and the versions that uv needs of them

    def solve(self) -> Solution:
        dates, kept = self.context.conda_dates, self.context.kept
        if dates is None or self.python is None:
            return self._solve(())
        exempt = {*self.context.db.torch_family, *(name for name, _ in self.follows_uv)}
        exempt |= {spec_name(spec) for spec in self.specs if re.search(r"^[\w.-]+ ?=+[0-9]", spec)}
        if kept:
            exempt |= {package.name for package in kept.stack.packages}
        return dates.solve(self._solve, self.python, self.torch, exempt, self.later)

    def _solve(self, caps: Sequence[str]) -> Solution:
        held = [f"{name} {versions}" for name, versions in self.follows_uv]
        constraints = [*self.constraints, *held, *caps]
        db, index, kept = self.context.db, self.context.index, self.context.kept
        if kept:
            python = self.context.kept_python
            return solve_keeping(db, index, kept, self.specs, constraints, self.virtual, python)
        return index.solve(self.specs, constraints, self.virtual, self.near)

    def adding(self, *specs: str) -> "CondaRequest":
        return replace(self, specs=(*self.specs, *specs))

    def holding(self, name: str, versions: str) -> "CondaRequest":
        """`versions` take the place of any earlier ones of this package."""
        held = dict(self.follows_uv) | {name: versions}
        return replace(self, follows_uv=tuple(held.items()))
