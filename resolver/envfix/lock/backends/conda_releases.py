"""The releases of conda packages: when each was first built, and for which Pythons."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

import rattler

from envfix.knowledge.database import CONDA_TORCH
from envfix.lock.backends.conda import Index
from envfix.lock.backends.matchspec import match_spec

_PYTHON = re.compile(r"python(?![\w-])")
_TORCH = re.compile(rf"{CONDA_TORCH}(?![\w-])")


@dataclass
class CondaRelease:
    version: str
    built: date | None = None  # None if no build says
    pythons: set[str] = field(default_factory=set)  # each build's demand; empty text for none
    needs_torch: bool = False


class CondaReleases:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._known: dict[str, list[CondaRelease]] = {}
        self._serves: dict[tuple[str, str], bool] = {}

    def of(self, name: str) -> list[CondaRelease]:
        """The lowest version first."""
        self.read_ahead([name])
        return self._known[name]

    def for_python(self, name: str, python: str) -> list[CondaRelease]:
        """Those with a build that this series of Python can use."""
        return [
            release
            for release in self.of(name)
            if any(self._allows(demand, python) for demand in release.pythons)
        ]

    def read_ahead(self, names: Iterable[str]) -> None:
        found: dict[str, dict[str, CondaRelease]] = {
            name: {} for name in names if name not in self._known
        }
        channels: dict[str, str | None] = {}
        for record in self._index.records(*found) if found else ():
            name, number = record.name.normalized, str(record.version)
            if channels.setdefault(name, record.channel) == record.channel:
                _add_build(found[name].setdefault(number, CondaRelease(number)), record)
        for name, releases in found.items():
            self._known[name] = [releases[each] for each in sorted(releases, key=rattler.Version)]

    def _allows(self, demand: str, python: str) -> bool:
        if (demand, python) not in self._serves:
            versions = match_spec(demand).version if demand else None
            latest = rattler.Version(f"{python}.99")
            self._serves[demand, python] = not versions or rattler.VersionSpec(
                str(versions)
            ).matches(latest)
        return self._serves[demand, python]


def _add_build(release: CondaRelease, record: rattler.RepoDataRecord) -> None:
    depends = record.depends
    release.pythons.add(next(filter(_PYTHON.match, depends), ""))
    release.needs_torch |= any(map(_TORCH.match, depends))
    if moment := record.timestamp:
        release.built = min(moment.date(), release.built or date.max)
