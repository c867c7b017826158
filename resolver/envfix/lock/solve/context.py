"""What stays the same through all the tries for one lock."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

from envfix.base.progress import QUIET, Progress
from envfix.check.target import Target
from envfix.knowledge.database import Database
from envfix.lock.backends.conda import Index
from envfix.lock.backends.conda_as_of import CondaDates, CondaReleases
from envfix.lock.backends.uv import Pypi
from envfix.lock.previous import PreviousLock
from envfix.lock.recorded import recorded_repairs
from envfix.lock.request import Request
from envfix.lock.solve.constraints import Constraints, excluding
from envfix.lock.solve.requirements import Requirement
from envfix.packages.names import plain_name
from envfix.packages.stack import Package, Stack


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
    near_is_the_sites: bool = False
    kept: PreviousLock | None = None  # an earlier lock, of which as little as possible is to move
    as_of: date | None = None  # what unpinned packages are solved for; None for today
    lacks_upload_times: bool = False  # so PyPI's packages are today's, whatever `as_of` says
    latest: bool = False  # the newest torch is wanted, from any source
    progress: Progress = QUIET

    @cached_property
    def conda_releases(self) -> CondaReleases:
        return CondaReleases(self.index)

    @cached_property
    def conda_dates(self) -> CondaDates | None:
        if self.as_of is None:
            return None
        return CondaDates(self.conda_releases, self.as_of, self.db.ecosystem.never_dated_conda)

    @cached_property
    def constraints(self) -> Constraints:
        """What failed burn-ins and imports rule out, whichever torch is used."""
        constraints = excluding(self.db, self.failed)
        for repair in self.request.repairs:
            if repair.action == "limit":
                constraints = self.limited(constraints, repair.name, repair.versions)
        return constraints

    def limited(self, constraints: Constraints, pypi_name: str, versions: str) -> Constraints:
        """With a limit on a package, whichever side supplies it."""
        conda = [f"{name} {versions}" for name in self._conda_names(pypi_name)]
        return constraints.adding(conda=conda, pip=[pypi_name + versions])

    @cached_property
    def is_repairing(self) -> bool:
        """Whether a new repair is being tried. That is no reason for another torch or Python."""
        if self.kept is None or not self.request.repairs:
            return False
        return not set(self.request.repairs) <= set(recorded_repairs(self.kept.lock))

    @cached_property
    def python_limits(self) -> tuple[str, ...]:
        """The conda specs with which repairs hold Python back. --relax does not move them."""
        repairs = self.request.repairs
        return tuple(f"python {each.versions}" for each in repairs if each.name == "python")

    @cached_property
    def kept_python(self) -> int | None:
        """The minor version that is to stay: the kept one, or the newest that repairs allow."""
        minor = self.kept.python_minor if self.kept else None
        if minor is None or not self.python_limits:
            return minor
        allowed = self.index.python_minors(self.python_limits)
        return max((each for each in allowed if each <= minor), default=None)

    @property
    def moves_python(self) -> bool:
        """Whether a repair rules out the kept Python."""
        return self.kept is not None and self.kept_python != self.kept.python_minor

    def _conda_names(self, pypi_name: str) -> list[str]:
        renamed = self.db.names.pypi_names
        spellings = [pypi_name, pypi_name.replace("-", "_")]
        names = [name for name in renamed if renamed[name] == pypi_name]
        return sorted({*names, *(name for name in spellings if name not in renamed)})

    def pypi_name(self, package: Requirement) -> str | None:
        """None for a conda package that PyPI is not known to have."""
        return self.db.pypi_project(package.name) if package.conda else package.name

    def needs_condas_torch(self, package: Requirement) -> bool:
        """Whether it is asked of conda, whose newest release of it would bring conda's torch."""
        releases = self.conda_releases.of(package.name) if package.conda else []
        return any(each.needs_torch for each in releases[-1:])

    def package_for(self, requirement: Requirement, stack: Stack) -> Package | None:
        """It may come from the other side than the one that it was asked of."""
        names = {plain_name(requirement.name), self.pypi_name(requirement)}
        renamed = self.db.names.pypi_names
        for package in stack.packages:
            if plain_name(package.name) in names or renamed.get(package.name) == requirement.name:
                return package
        return None
