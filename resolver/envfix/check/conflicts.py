"""Requirements of installed packages that the installed set does not meet, as in `pip check`."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement

from envfix.environment.distributions import Distribution
from envfix.environment.survey import Survey
from envfix.knowledge.database import Database
from envfix.knowledge.translations import among
from envfix.packages.names import pypi_name
from envfix.packages.stack import PYPI, Package, normalised
from envfix.packages.versions import pep440


@dataclass(frozen=True)
class Conflict:
    asker: Distribution
    requirement: Requirement
    installed: str | None  # the version

    @property
    def name(self) -> str:
        return normalised(self.requirement.name)

    def __str__(self) -> str:
        wanted = f"{self.asker} requires {self.name}{self.requirement.specifier}"
        if self.installed is None:
            return f"{wanted}, which is not installed"
        return f"{wanted}, and {self.installed} is installed"


class Dependencies:
    """What the Python packages that are in effect ask of each other. All names are PyPI's."""

    def __init__(self, db: Database, survey: Survey) -> None:
        self._db, self._survey = db, survey
        self._requirements: dict[str, list[Requirement]] = {}

    def of(self, name: str) -> list[Requirement]:
        if name not in self._requirements:
            asker = self._survey.in_effect.get(name)
            self._requirements[name] = asker.requirements(self._survey.python) if asker else []
        return self._requirements[name]

    def below(self, *names: str) -> set[str]:
        """These packages, and all that they need."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += (normalised(each.name) for each in self.of(name))
        return found

    def versions(self, name: str) -> list[str]:
        """conda's goes first: its builds often state another in the metadata, such as 0.0.0."""
        found = self._survey.in_effect.get(name)
        stated = [found.version] if found else []
        if name in self.of_conda and (found is None or found.is_conda):
            return [self.of_conda[name].version, *stated]
        return stated

    @cached_property
    def of_conda(self) -> dict[str, Package]:
        packages = (each for each in self._survey.own.packages if each.origin != PYPI)
        renamed = self._db.names.pypi_names
        return {pypi_name(each.name, renamed): each for each in packages}

    def conflicts(self, left_out: Collection[str] = ()) -> Iterator[Conflict]:
        in_effect = self._survey.in_effect
        # What merely lies in the user site or in PYTHONPATH may be for another program.
        visitors = {each.name for each in self._survey.intruders if not self._survey.hides(each)}
        used = self.below(*(in_effect.keys() - visitors), "torch")
        for asker in (each for name, each in in_effect.items() if name in used):
            for requirement in self.of(asker.name):
                name = normalised(requirement.name)
                # conda's recipes correct their requirements, and leave the metadata as it is.
                if asker.is_conda and (name not in in_effect or in_effect[name].is_conda):
                    continue
                versions = self.versions(name)
                if any(meets(each, requirement) for each in versions) or name in left_out:
                    continue
                stand_ins = self._db.imports.alike(name)[1:]
                if not among(name, self._db.imports.left_to_torch) and not any(
                    map(self.versions, stand_ins)
                ):
                    yield Conflict(asker, requirement, versions[0] if versions else None)


def meets(number: str, requirement: Requirement) -> bool:
    """True for a version that cannot be read, of which nothing can be said."""
    parsed = pep440(number)
    return parsed is None or requirement.specifier.contains(parsed, prereleases=True)
