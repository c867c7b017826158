"""Whether a package that is added by its bare name comes from conda or from PyPI."""

import re
from functools import cached_property

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508

from envfix.base.errors import BadInput
from envfix.base.text import join_names
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock.backends.conda import Index
from envfix.lock.backends.matchspec import match_spec, spec_name
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.model import Lock
from envfix.lock.request import Request
from envfix.lock.solve.requirements import Requirement
from envfix.lock.solve.translation import translate
from envfix.packages.names import CONDA_MARK, PYPI_MARK, name_in, plain_name, pypi_name


class PackageSources:
    """For the packages that are added to `lock`, which `request` has made."""

    def __init__(
        self, db: Database, lock: Lock | None, request: Request, host: Host, *, offline: bool
    ) -> None:
        self._db, self._host, self._offline = db, host, offline
        self._asked = translate(db, request, host.platform)
        self._typed_of_pypi = {plain_name(name_in(spec)) for spec in request.pypi_specs()}
        self._on_pypi = {file.package.name for file in lock.pypi} if lock else set()
        self._on_conda = {locked.package.name for locked in lock.packages} if lock else set()
        self._typed_of_conda = {name_in(x) for x in request.specs if not x.startswith(PYPI_MARK)}
        self._listed = {each.name for each in self._asked.packages if not each.conda}

    def of(self, spec: str) -> tuple[str, str | None]:
        """The spec as a request holds it, and the reason if that makes it PyPI's."""
        name, line = name_in(spec), self._for_pip(spec)
        project = self._pypi_name(name)
        if line and project in self._typed_of_pypi:
            return PYPI_MARK + line, None
        is_foundation = name in ("python", "pip", *self._db.torch_family)
        if line is None or is_foundation or name in self._on_conda:
            return spec, None
        if project in self._on_pypi:
            return PYPI_MARK + line, "the lock has it from there"
        if project in map(self._pypi_name, self._on_conda):
            return spec, None
        why = None
        if self._is_pypi_project() and not self._is_a_program(name):
            why = "the project lists its packages for pip"
        elif displaced := self._displaced_by(name):
            why = f"conda's would replace PyPI's {join_names(sorted(displaced))}"
        if why and self._releases.of(project):
            return PYPI_MARK + line, why
        return spec, None

    def for_pyproject(self, spec: str) -> str | None:
        """The spec as a line of [project], which lists PyPI's packages. None for one of conda's."""
        if spec.startswith(PYPI_MARK):
            return spec.removeprefix(PYPI_MARK).strip()
        name, line = name_in(spec), self._for_pip(spec)
        if spec.startswith(CONDA_MARK) or line is None or name in ("python", *self._typed_of_conda):
            return None
        project = self._pypi_name(name)
        is_known = project in (*self._listed, *self._db.torch_family) or "@" in line
        if is_known or (not self._is_a_program(name) and self._releases.of(project)):
            return line
        # A name that neither has is reported as PyPI's, like the project's others.
        return line if self._needs(name) is None else None

    def _for_pip(self, spec: str) -> str | None:
        """None for what only conda can spell: a channel, a build, or alternatives."""
        name = name_in(spec)
        if not name or "::" in spec or "|" in spec:
            return None
        try:
            parsed = Pep508(spec)
            parsed.name = self._pypi_name(name)
            return str(parsed)
        except InvalidRequirement:
            pass
        try:
            wanted = match_spec(spec)
        except BadInput:  # the solve reports it
            return None
        if wanted.build or not wanted.version:
            return None
        of_conda = Requirement(name, spec, conda=True, where="", versions=str(wanted.version))
        of_pypi = of_conda.from_pypi(self._pypi_name(name))
        return of_pypi.text if of_pypi.is_pinned else None

    def _pypi_name(self, name: str) -> str:
        return pypi_name(name, self._db.names.pypi_names)

    def _is_pypi_project(self) -> bool:
        """torch is typed in the same way wherever it comes from, so only a file's counts."""
        packages = [
            each
            for each in self._asked.packages
            if each.name not in ("python", "pip")
            and (each.is_from_a_file or each.name not in self._db.torch_family)
        ]
        of_pypi = sum(not each.conda for each in packages) + len(self._asked.local)
        return of_pypi > sum(each.conda for each in packages)

    def _is_a_program(self, name: str) -> bool:
        """As conda's ffmpeg is. PyPI's package of such a name is often a stranger's."""
        needs = self._needs(name)
        if needs is None or self._db.pypi_project(name):
            return False
        return needs.isdisjoint(["python", f"{name}-base"])  # seaborn only bundles seaborn-base

    def _displaced_by(self, name: str) -> set[str]:
        """The lock's PyPI packages that conda's newest `name` would bring, at any depth."""
        displaced: set[str] = set()
        waiting, seen = [name], {name, *self._on_conda}
        while waiting:
            for each in (self._needs(waiting.pop()) or set()) - seen:
                seen.add(each)
                if self._pypi_name(each) in self._on_pypi:
                    displaced.add(self._pypi_name(each))
                else:
                    waiting.append(each)
        return displaced

    def _needs(self, name: str) -> set[str] | None:
        """Of conda's newest build. None if there is none."""
        records = self._index.records(name) if re.match("[a-z0-9]", name) else []  # not __glibc
        if not records:
            return None
        return set(map(spec_name, max(records, key=lambda record: record.version).depends))

    @cached_property
    def _index(self) -> Index:
        return Index(self._host.platform, self._asked.channels, offline=self._offline)

    @cached_property
    def _releases(self) -> PypiReleases:
        glibc = self._host.glibc or "2.17"
        return PypiReleases(self._host.platform, glibc, self._asked.indexes, offline=self._offline)
