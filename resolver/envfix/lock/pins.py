"""The versions that a request allows, which repairs must respect."""

import contextlib
from collections import defaultdict
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from envfix.base.errors import BadInput
from envfix.knowledge.database import Database
from envfix.lock.model import Lock
from envfix.lock.previous import PreviousLock
from envfix.lock.recorded import recorded_repairs
from envfix.lock.request import Request
from envfix.packages.demand import Demand
from envfix.packages.names import pypi_name
from envfix.packages.versions import pep440


class Pins:
    """All names are PyPI's."""

    def __init__(self, db: Database, request: Request, platform: str) -> None:
        from envfix.lock.solve.translation import translate  # the catalog does without py-rattler

        self._db = db
        requirements = translate(db, request, platform)
        self.indexes = requirements.indexes
        self.asked = {self.name_of(package.name) for package in requirements.packages}
        self._allowed: dict[str, list[SpecifierSet]] = defaultdict(list)
        lines = [package.for_pip() for package in requirements.packages]
        for line in (*lines, *requirements.pip_constraints):
            with contextlib.suppress(InvalidRequirement):  # a bare address
                parsed = Requirement(line)
                if parsed.specifier:
                    self._allowed[self.name_of(parsed.name)].append(parsed.specifier)

    def name_of(self, name: str) -> str:
        return pypi_name(name, self._db.names.pypi_names)

    def allow(self, name: str, version: str) -> bool:
        """Of several lines for one name, one is enough: they are for different Pythons."""
        parsed, allowed = pep440(version), self._allowed.get(name)
        if parsed is None or not allowed:
            return True
        return any(each.contains(parsed, prereleases=True) for each in allowed)

    def unmet_by(self, lock: Lock) -> set[str]:
        versions = ((self.name_of(each.name), each.version) for each in lock.stack.packages)
        return {name for name, version in versions if not self.allow(name, version)}


def carried_repairs(
    db: Database, request: Request, kept: PreviousLock | None
) -> tuple[Demand, ...]:
    """The repairs of the kept lock, but for those of packages that the user has since changed."""
    if kept is None:
        return ()
    try:
        repairs = recorded_repairs(kept.lock)
    except BadInput:  # what is still needed will be found again
        return ()
    old = kept.lock
    repairs = tuple(
        each for each in repairs if not kept.moves(each.name) and not kept.moves(each.requirement)
    )
    if not repairs or old.meta.request == request.as_text():
        return repairs
    pins = Pins(db, request, old.platform)
    changed = pins.unmet_by(old)
    if kept.is_relaxed(request):  # the files' pins are unmet because they were moved, not changed
        changed = Pins(db, replace(request, project=None), old.platform).unmet_by(old)
    staying = []
    for repair in repairs:
        name = pins.name_of(repair.requirement)
        # One that was never named is a local project's, or was given by its address.
        is_of_files = repair.requirement not in old.meta.named and bool(request.code_folder)
        if (name in pins.asked or is_of_files) and changed.isdisjoint([name, repair.name]):
            staying.append(repair)
    return tuple(staying)
