"""The moves that might mend a failed import or use, the likeliest first."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envfix.burnin.requirements.blame import ImportBlame, blames, involved
from envfix.burnin.requirements.importing import OWN_COMMAND, ImportFailure
from envfix.burnin.requirements.judging import missing_module, removed_from_python, supplier_of
from envfix.check.conflicts import meets
from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.knowledge.database import Database
from envfix.knowledge.imports import mentions
from envfix.knowledge.modules import module_table
from envfix.lock.backends.releases import PypiRelease, PypiReleases
from envfix.lock.model import Lock
from envfix.lock.pins import Pins
from envfix.lock.recorded import recorded_repairs
from envfix.packages.demand import Demand
from envfix.packages.stack import Stack, normalised
from envfix.packages.versions import major_minor, pep440
from envfix.repair.model import Remedy
from envfix.repair.remedies import directions
from envfix.repair.remedies.nearest import is_large, nearest_working
from envfix.repair.trials import Trials

_CATCHING_UP = timedelta(days=365)  # what a package may take to support another's release
_LONGEST_QUOTE = 120
_PYTHON_PATCHES = 30
_MOST_SUSPECTS = 4


@dataclass(frozen=True)
class _Move:
    package: InstalledPackage
    versions: str
    target: str  # a version that it would probably get
    why: str

    @property
    def is_large(self) -> bool:
        installed, target = pep440(self.package.version), pep440(self.target)
        return bool(installed and target and is_large(installed, target))


def _move_to(package: InstalledPackage, target: Version, why: str) -> _Move | None:
    installed = pep440(package.version)
    if installed is None or target.release == installed.release:
        return None
    if target < installed:
        return _Move(package, f"<={target.base_version}", str(target), why)
    series = Version(f"{target.major}.{target.minor}")
    floor = f">={series}" if series > installed else f">{installed.base_version}"
    return _Move(package, f"{floor},<={target.public}", str(target), why)


@dataclass(frozen=True)
class ImportRemedies:
    """`environment` holds `stack`. There is a `lock`, with its `pins`, if one has made it."""

    db: Database
    environment: Environment
    stack: Stack
    releases: PypiReleases
    lock: Lock | None = None
    pins: Pins | None = None
    trials: Trials | None = None
    _searched: dict[str, _Move | None] = field(default_factory=dict)  # by the error

    def remedies(self, name: str, failure: ImportFailure) -> list[Remedy]:
        requirement = self.requirement(name, failure)
        if requirement is None and failure.root:  # the user's own code imports it
            addition = self._addition(name, failure, failure.summary)
            return [Remedy((addition,))] if addition else []
        if requirement is None or failure.after:  # no date tells which releases load in any order
            return []
        # A lock is shared, so it gets no path of this machine's and no address.
        quote = re.sub(r" ?\S*/\S*", "", failure.summary)
        quote = textwrap.shorten(quote, _LONGEST_QUOTE, placeholder="...")
        failed = f"{requirement} failed {'in use' if failure.is_use else 'to import'} ({quote})"
        older_python = self._older_python(name, failure, failed)
        if addition := self._addition(name, failure, failed):
            return [Remedy((addition,)), *older_python]
        found = []
        tried = self._tried(requirement, failure)
        # A function that may never be called is not worth a guess.
        guesses = () if failure.is_function else self._moves(requirement, failure)
        for moves in (*([[tried]] if tried else []), *guesses):
            demands = tuple(
                Demand("limit", self._name(x.package), x.versions, None, f"{failed}; {x.why}", name)
                for x in moves
            )
            remedy = Remedy(
                demands,
                moves_a_pin=any(map(self._breaks_a_pin, moves)),
                has_worked=moves[0] is tried,
                is_large=any(move.is_large for move in moves),
            )
            found.append((remedy, any(map(self._undoes_a_repair, moves))))
        found += [(remedy, False) for remedy in older_python]  # last, since it changes the most
        found.sort(key=lambda each: (each[0].moves_a_pin, not each[0].has_worked, each[1]))
        return [remedy for remedy, _ in found]

    def requirement(self, name: str, failure: ImportFailure) -> InstalledPackage | None:
        """For the user's own command, the library that it called, or in which it misses a name."""
        if name != OWN_COMMAND:
            return self.environment.named(name)
        modules = [module for error in failure.chain for module in error.modules]
        called = filter(None, map(self.environment.owner_of, modules))
        return next(called, None) or next(iter(involved(self.db, self.environment, failure)), None)

    def _tried(self, requirement: InstalledPackage, failure: ImportFailure) -> _Move | None:
        """The nearest release that mends it, unless the database knows one or none could."""
        is_known = any(x.versions for x in blames(self.db, self.environment, requirement, failure))
        is_hopeless = not failure.root or mentions(failure.text, self.db.imports.of_the_machine)
        if self.trials is None or is_known or is_hopeless:
            return None
        if failure.gist not in self._searched:
            self._searched[failure.gist] = self._search(self.trials, requirement, failure)
        return self._searched[failure.gist]

    def _search(
        self, trials: Trials, requirement: InstalledPackage, failure: ImportFailure
    ) -> _Move | None:
        packages = [*involved(self.db, self.environment, failure)[:_MOST_SUSPECTS], requirement]
        packages = list(dict.fromkeys(packages))
        suspects = list(filter(None, map(self._suspect, packages)))
        if failure.is_function:  # an older release would pass just by lacking the function
            own = self._name(requirement)
            suspects = [x.with_only_upgrades() if x.name == own else x for x in suspects]
        searches = [directions.small_steps(suspects)]
        if len(packages) == 1 and (day := self._date(requirement)):
            # It failed in its own code, perhaps over what a dependency gave it.
            needed = [x for x in self.environment.dependencies_of(requirement) if x.modules]
            below = list(filter(None, map(self._suspect, needed)))
            searches.append(list(directions.to_the_time_of(day, below)))
            packages += needed
        searches.append(directions.large_steps(suspects))
        trial = trials.of(failure, self.environment, self.releases)
        for search in searches:
            if found := nearest_working(search, failure.complaint, trial):
                package = next(each for each in packages if self._name(each) == found[0])
                return _move_to(package, found[1], f"{found[1]} is the nearest release that works")
        return None

    def _suspect(self, package: InstalledPackage) -> directions.Suspect | None:
        """A trial runs what it downloads, so the index must be known to have this very package."""
        installed, name = pep440(package.version), self._name(package)
        if installed is None:
            return None
        releases = {}
        if self._may_move(package) and not package.address:
            installable = self._installable(package)
            needs = [
                need
                for other in self.environment.packages
                for need in self.environment.requirements_of(other)
                if normalised(need.name) == name and meets(package.version, need)
            ]
            is_listed = any(x.version.release == installed.release for x in self.releases.of(name))
            releases = {
                each.version: each.uploaded
                for each in installable
                if is_listed and self._allowed(name, str(each.version))
                if all(meets(str(each.version), need) for need in needs)
            }
        return directions.Suspect(name, installed, self._date(package), releases)

    def _addition(self, name: str, failure: ImportFailure, reason: str) -> Demand | None:
        if library := self.db.imports.library_for(failure.text):
            return Demand("add", library.package, library.versions, "conda", reason, name)
        if package := module_table().conda.get(missing_module(failure) or ""):
            return Demand("add", package, "", "conda", reason, name)
        line = supplier_of(self.db, failure)
        if line is None:
            return None
        supplier = Requirement(line)
        versions = str(supplier.specifier)
        if not self.environment.providing(supplier.name):
            return Demand("add", supplier.name, versions, "pypi", reason, name)
        return Demand("limit", supplier.name, versions, None, reason, name) if versions else None

    def _older_python(self, name: str, failure: ImportFailure, failed: str) -> list[Remedy]:
        removed = removed_from_python(self.db, failure)
        if removed is None:
            return []
        missed, series = removed
        python = self.stack.named("python")[0].version
        if major_minor(python) < major_minor(series):  # then something else hides it
            return []
        reason = f"{failed}; Python {series} removed {missed}"
        demand = Demand("limit", "python", f"<{series}", None, reason, name)
        is_allowed = any(
            self._allowed("python", f"3.{minor}.{patch}")
            for minor in range(major_minor(series)[1])
            for patch in range(_PYTHON_PATCHES)
        )
        return [Remedy((demand,), moves_a_pin=self._allowed("python", python) and not is_allowed)]

    def _moves(
        self, requirement: InstalledPackage, failure: ImportFailure
    ) -> Iterator[list[_Move]]:
        found = blames(self.db, self.environment, requirement, failure)
        if failure.target == OWN_COMMAND and not found:
            return  # nothing shows that a package is at fault, and not the command
        for blame in found:
            yield from ([move] for move in self._moves_for(blame) if move)
        if failure.root and not missing_module(failure):
            owners = filter(None, map(self.environment.owner_of, failure.root.modules))
            innermost = [requirement, *owners][-1]
            if not found or any(blame.culprit is innermost for blame in found):
                # It failed in its own code, probably over what something else gave it.
                yield from self._dependencies_back(innermost if found else requirement)

    def _dependencies_back(self, package: InstalledPackage) -> Iterator[list[_Move]]:
        needed = [each for each in self.environment.dependencies_of(package) if each.modules]
        moves = (self._to_time_of(each, package) for each in needed)
        back = [each for each in moves if each and each.versions.startswith("<")]
        if free := [each for each in back if not self._breaks_a_pin(each)]:
            yield free
        if len(back) > len(free):
            yield back

    def _moves_for(self, blame: ImportBlame) -> Iterator[_Move | None]:
        importer, culprit = blame.importer, blame.culprit
        if blame.versions:
            yield self._within(culprit, blame.versions, f"{culprit} is known to cause that")
        to_importer = self._to_time_of(culprit, importer)
        yield to_importer
        yield self._to_time_of(importer, culprit)
        later = self._to_time_of(importer, culprit, _CATCHING_UP)
        if later and later.versions.startswith(">"):
            yield later
        # For an index without dates, and for where other packages forbid going so far back.
        is_too_new = to_importer and to_importer.versions.startswith("<")
        if (is_too_new or not self._date(culprit)) and (installed := pep440(culprit.version)):
            series = f"0.{installed.minor}" if installed.major == 0 else installed.major
            yield self._within(culprit, f"<{series}", f"{importer} does not work with {culprit}")

    def _within(self, package: InstalledPackage, versions: str, why: str) -> _Move | None:
        allowed, installed = SpecifierSet(versions), pep440(package.version)
        if not self._may_move(package) or not installed or allowed.contains(installed, True):
            return None
        fitting = [each for each in self._installable(package) if each.version in allowed]
        if not fitting and not package.is_conda:
            return None
        return _Move(package, versions, str(fitting[-1].version) if fitting else "", why)

    def _to_time_of(
        self, package: InstalledPackage, other: InstalledPackage, later_by: timedelta = timedelta()
    ) -> _Move | None:
        """To its last release by the day of the other's, or the first that this Python can run."""
        installed = pep440(package.version)
        day = self._date(other) if installed and self._may_move(package) else None
        if installed is None or day is None:
            return None
        dated = [each for each in self._installable(package) if each.uploaded]
        in_time = [each for each in dated if each.uploaded and each.uploaded <= day + later_by]
        target = next((each.version for each in in_time[-1:] or dated[:1]), installed)
        return _move_to(package, target, f"{other} is from {day}")

    def _may_move(self, package: InstalledPackage) -> bool:
        """torch and Python were chosen for the GPUs. A git commit has no other releases."""
        if package.name == "python" or package.name in self.db.torch_family:
            return False
        locked = self.lock.pypi if self.lock else ()
        if any(each.is_git and each.package.name == package.name for each in locked):
            return False
        # Nor does one that the user has installed, over the lock's or beside it.
        return any(each.version == package.version for each in self.stack.named(package.name))

    def _breaks_a_pin(self, move: _Move) -> bool:
        """One that --relax has moved already is none any more."""
        name = self._name(move.package)
        return self._allowed(name, move.package.version) and not self._allowed(name, move.target)

    def _allowed(self, name: str, version: str) -> bool:
        return self.pins is None or self.pins.allow(name, version)

    def _undoes_a_repair(self, move: _Move) -> bool:
        """NumPy, once held back for one package, is not to be moved up again for the next."""
        return any(
            repair.name == self._name(move.package)
            and move.target
            and move.target not in SpecifierSet(repair.versions)
            for repair in (recorded_repairs(self.lock) if self.lock else ())
        )

    def _name(self, package: InstalledPackage) -> str:
        return self.environment.pypi_name(package)

    def _installable(self, package: InstalledPackage) -> list[PypiRelease]:
        name, python = self._name(package), self.stack.named("python")[0].version
        return [
            each
            for each in self.releases.of(name)
            if each.is_regular
            and not each.version.epoch
            and self.releases.ready_files(name, each, python)
        ]

    def _date(self, package: InstalledPackage) -> date | None:
        installed = pep440(package.version)
        if installed is None:
            return None
        if package.name == "python":
            day = self.db.releases.python_released.get(f"{installed.major}.{installed.minor}")
            return date.fromisoformat(day) if day else None
        for release in self.releases.of(self._name(package)):
            if release.version.release == installed.release and release.uploaded:
                return release.uploaded
        return None
