"""The request that stands for an existing environment. Its versions are kept, not pinned."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.base.text import redact
from envfix.check.conflicts import Dependencies
from envfix.environment.distributions import Distribution
from envfix.environment.survey import Survey
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.translations import among
from envfix.lock.backends.conda import Index
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.model import CONDA_FORGE, Lock
from envfix.lock.previous import PreviousLock
from envfix.lock.request import Request
from envfix.packages.accelerator import UNKNOWN, accelerator_in
from envfix.packages.changes import Changes, changes
from envfix.packages.names import CONDA_TORCH, PYPI_MARK, name_in, pypi_name
from envfix.packages.stack import PYPI, normalised
from envfix.packages.versions import OLDEST_GLIBC, pep440
from envfix.project.model import Local, Project

_IN_EVERY_LOCK = ("python", CONDA_TORCH, "pip", "_*")


@dataclass(frozen=True)
class Existing:
    request: Request
    kept: PreviousLock
    left_out: tuple[str, ...]  # each as "NAME: why"
    local: frozenset[str] = frozenset()  # the names of those that the lock has by their folders
    substituted: tuple[str, ...] = ()  # own builds that a release replaces, as "NAME: why"

    def changes_in(self, lock: Lock) -> Changes:
        found = changes(self.kept.stack, lock.stack.as_installed_in(self.kept.stack))
        removed = (package for package in found.removed if package.name not in self.local)
        return replace(found, removed=tuple(removed))

    def noted_in(self, lock: Lock) -> Lock:
        """So that a burn-in lists them as not judged."""
        meta = replace(lock.meta, left_out=(*lock.meta.left_out, *self.left_out))
        return replace(lock, header=meta.to_header())


def outermost(names: Iterable[str], needs: Callable[[str], Iterable[str]]) -> list[str]:
    """Those that no other needs, and one of each circle of packages that need each other."""
    present = sorted(names)
    needed = {each for name in present for each in needs(name) if each != name}
    found: list[str] = []
    reached: set[str] = set()
    for name in sorted(present, key=lambda name: name in needed):
        if name not in reached:
            found.append(name)
        waiting = [name]
        while waiting:
            if (each := waiting.pop()) not in reached:
                reached.add(each)
                waiting += needs(each)
    return found


class EnvironmentReader:
    def __init__(self, db: Database, survey: Survey, host: Host, *, offline: bool) -> None:
        self._db, self._host, self._offline = db, host, offline
        self._survey = survey.without({each.place.folder for each in survey.intruders})
        self._dependencies = Dependencies(db, self._survey)
        self._environment = survey.environment
        self._releases = PypiReleases(host.platform, host.glibc or OLDEST_GLIBC, offline=offline)
        self._local: dict[str, Local] = {}
        self._left_out: dict[str, str] = {}
        self._substituted: dict[str, str] = {}

    def read(self, given: Request) -> Existing:
        """What `given` says of a package goes before what the environment has."""
        retired = self._db.translations.retired_channels
        own = [
            channel
            for channel in self._environment.channels
            if channel != CONDA_FORGE and not among(channel, retired)
        ]
        channels = tuple(dict.fromkeys([*given.channels, *own]))
        index = Index(self._host.platform, channels, offline=self._offline)
        named = set(map(name_in, given.specs))
        specs = [*self._conda_specs(index), *self._pypi_specs()]
        request = replace(
            given,
            specs=(*given.specs, *(spec for spec in specs if name_in(spec) not in named)),
            channels=channels,
            project=Project(local=list(self._local.values())) if self._local else None,
        )
        kept = PreviousLock(Lock(self._host.platform, ()), installed=self._survey.stack.packages)
        left_out = tuple(map(": ".join, self._left_out.items()))
        substituted = (
            f"{name}: {why}" for name, why in self._substituted.items() if name not in named
        )
        return Existing(request, kept, left_out, frozenset(self._local), tuple(substituted))

    def _conda_specs(self, index: Index) -> Iterator[str]:
        words, environment = self._db.translations, self._environment
        of_the_build = (*words.cuda_choices, *words.cpu_choices, *words.torch_libraries)
        replaced = {each.name for each in self._survey.stack.packages if each.origin == PYPI}
        asked = [
            name
            for name in environment.conda_records
            if not among(name, (*_IN_EVERY_LOCK, *self._db.ecosystem.conda_tools, *of_the_build))
            and not words.why_unwanted(name, conda=True)
            and pypi_name(name, self._db.names.pypi_names) not in replaced
        ]
        family = self._db.torch_family
        foundation = environment.conda_below([*family, "python"])

        def needs(name: str) -> tuple[str, ...]:
            """What torch's family needs is asked for too: other builds may not bring it."""
            return () if name in family else environment.conda_depends(name)

        for name in outermost(asked, needs):
            is_library = name in foundation and not environment.is_for_python(name)
            if is_library or words.is_system_package(name):
                continue
            theirs = words.on_conda_forge.get(name, name)
            if theirs in self._db.torch_family or index.available(theirs):
                yield theirs
            elif project := self._db.pypi_project(name):
                yield PYPI_MARK + project
            else:
                self._left_out[name] = "conda-forge has no package of that name"

    def _pypi_specs(self) -> Iterator[str]:
        words = self._db.translations
        of_pip = {name: each for name, each in self._survey.in_effect.items() if not each.is_conda}
        for name, each in of_pip.items():
            is_local = each.source or each.is_editable or "vcs_info" in each.direct_url
            if name in self._db.torch_family and (is_local or self._is_own_build(each)):
                self._substituted[name] = f"its {each.version} is not known to be an official build"
        asked = {
            name: each
            for name, each in of_pip.items()
            if name not in ("torch", "pip")
            and not among(name, self._db.imports.left_to_torch)
            and not words.why_unwanted(name, conda=False)
        }
        self._releases.read_ahead(name for name, each in asked.items() if not each.direct_url)
        for name, each in list(asked.items()):
            if each.direct_url or each.is_editable:
                yield from self._from_address(each)
            elif not self._is_on_an_index(each):
                self._left_out[name] = f"no index has its version {each.version}"
            elif self._is_own_build(each):
                self._substituted[name] = f"its version {each.version} is no public release's"
            if name in self._left_out:
                del asked[name]

        def needs(name: str) -> list[str]:
            below = (normalised(each.name) for each in self._dependencies.of(name))
            return [each for each in below if each in asked and name not in self._db.torch_family]

        for name in outermost(asked, needs):
            if name in self._db.torch_family:
                yield name  # from wherever torch comes
            elif not asked[name].direct_url and not asked[name].is_editable:
                yield PYPI_MARK + name

    def _from_address(self, package: Distribution) -> Iterator[str]:
        origin = package.direct_url
        url = str(origin.get("url") or package.place.folder.as_uri())
        part = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        path = package.source or package.place.folder
        if package.name in self._db.torch_family:
            return
        if commit := origin.get("vcs_info", {}).get("commit_id"):
            yield f"{PYPI_MARK}{package.name} @ git+{redact(url)}@{commit}{part}"
        elif not url.startswith("file:"):
            yield f"{PYPI_MARK}{package.name} @ {redact(url)}{part}"
        elif project := _project_at(path):
            self._local[package.name] = Local(project, editable=package.is_editable)
        elif self._can_be_substituted(package):
            self._substituted[package.name] = f"{path}, from which it was installed, is gone"
            yield PYPI_MARK + package.name
        else:
            self._left_out[package.name] = "the folder or file that it was installed from is gone"

    def _can_be_substituted(self, package: Distribution) -> bool:
        """A wheel may have been downloaded by hand. What others need would come in any case."""
        askers = self._survey.in_effect.keys() - {package.name}
        needed = (normalised(each.name) for name in askers for each in self._dependencies.of(name))
        is_wanted = "archive_info" in package.direct_url or package.name in needed
        return is_wanted and self._is_on_an_index(package)

    def _is_own_build(self, package: Distribution) -> bool:
        """PyPI has no versions such as 1.16.0+lab. PyTorch's index has 2.8.0+cu128."""
        tag = package.version.partition("+")[2]
        return bool(tag) and accelerator_in(tag) == UNKNOWN

    def _is_on_an_index(self, package: Distribution) -> bool:
        """A private package's name may be a stranger's on PyPI, so the version must be there."""
        if package.name in self._db.torch_family or self._offline:
            return True
        if package.name in self._db.translations.not_on_pypi:
            return False
        number = pep440(package.version.partition("+")[0])
        return any(release.version == number for release in self._releases.of(package.name))


def _project_at(path: Path) -> Path | None:
    """The metadata of `setup.py develop` may lie in the project's src folder."""
    if path.is_file():
        return path if re.search(r"\.(whl|tar\.gz|zip)$", path.name) else None
    for folder in (path, path.parent) if path.name == "src" else (path,):
        if (folder / "pyproject.toml").is_file() or (folder / "setup.py").is_file():
            return folder
    return None
