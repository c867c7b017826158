"""Finds builds that need something which does not exist, for far less than a solve costs."""

from collections.abc import Iterable

import rattler

from envfix.base.errors import BadInput
from envfix.lock.backends.conda import Index
from envfix.lock.backends.matchspec import allows, match_spec, spec_name
from envfix.packages.stack import Package


class DeadEnds:
    """Never rules out a build that could work: conflicts and doubts are left to the solver."""

    def __init__(self, index: Index, glibc: str) -> None:
        self._index, self._glibc = index, glibc
        self._records: dict[str, list[rattler.RepoDataRecord]] = {}
        self._available: dict[str, bool] = {}

    def holds_for_all(self, packages: Iterable[Package]) -> bool:
        return not any(
            self._is_available(f"{package.name} =={package.version} {package.build}")
            for package in packages
        )

    def _is_available(self, spec: str) -> bool:
        if spec not in self._available:
            self._available[spec] = True  # what a cycle finds
            try:
                self._available[spec] = "[" in spec or self._search(spec)
            except (BadInput, RecursionError):
                return True
        return self._available[spec]

    def _search(self, spec: str) -> bool:
        name, wanted = spec_name(spec), match_spec(spec)
        if name.startswith("__"):
            return name != "__glibc" or allows(str(wanted.version or "*"), self._glibc)
        if name not in self._records:
            self._records[name] = self._index.records(name)
        matching = filter(wanted.matches, reversed(self._records[name]))
        return any(all(map(self._is_available, record.depends)) for record in matching)
