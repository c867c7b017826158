"""The one reader of a prefix: its conda-meta and its site-packages. It runs nothing in there."""

import os
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from envfix.base.errors import BadInput
from envfix.environment.distributions import Distribution, FileRecord, distributions_at
from envfix.environment.file_state import has_hash, is_truncated
from envfix.environment.package import InstalledPackage
from envfix.environment.prefix import check_finished, python_of
from envfix.environment.search_path import (
    PathOrigin,
    Place,
    names_in,
    own_sites,
    text_of,
    venv_settings,
)
from envfix.packages.names import CONDA_TORCH, plain_name, pypi_name
from envfix.packages.stack import Package, Stack, channel_name, normalised
from envfix.packages.versions import is_version, series_of

if TYPE_CHECKING:  # both are slow to import
    import rattler
    from packaging.requirements import Requirement

# No package lists these, and they are not the user's: conda, venv, uv or envfix wrote them.
_WRITTEN_BY_TOOLS = (
    "conda-meta", "*__pycache__", "*.pyc", "CACHEDIR.TAG", ".gitignore", ".lock", ".messages.txt",
    "pyvenv.cfg", "lib64", "bin/[Aa]ctivate*", "bin/deactivate*", "bin/pydoc.bat", "bin/python",
    "bin/python3", "bin/python3.*", "*-packages/_virtualenv.*", "etc/aau_token",
    "activate", ".envfix", "*envfix[-_]*",
)  # fmt: skip


@dataclass
class FileReport:
    """The files of one package that are not as its record says."""

    missing: list[str] = field(default_factory=list)
    truncated: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)

    @property
    def lost(self) -> list[str]:
        return [*self.missing, *self.truncated]


@dataclass(frozen=True, eq=False)
class Environment:
    """What a conda environment or a venv holds. Paths are relative to the prefix."""

    prefix: Path
    conda: tuple[InstalledPackage, ...]
    pip: tuple[InstalledPackage, ...]
    python: str | None  # its version
    # From the database, for `providing` and `pypi_name`: the names that PyPI has for conda's
    # packages, and the groups of packages that stand in for each other.
    renamed: Mapping[str, str] = field(default_factory=dict)
    stand_ins: Sequence[Sequence[str]] = ()

    @classmethod
    def read(cls, prefix: Path) -> "Environment":
        """A folder that is missing or holds no package is an empty environment."""
        check_finished(prefix)
        records = sorted(prefix.glob("conda-meta/*-*-*.json"))
        conda = [InstalledPackage.of_conda(prefix, record) for record in records]
        pythons = (each.version for each in conda if each.name == "python")
        python = next(pythons, None) or _other_python(prefix)
        listed_by = {name: each for each in conda for name in each.metadata_folders}
        pip = []
        for folder, site in own_sites(prefix, _series(python)).items():
            for distribution in distributions_at(Place(folder, PathOrigin.OWN)):
                owner = listed_by.get(distribution.metadata.name)
                if owner is None and distribution.installer == "conda":  # its record is damaged
                    alike = (each for each in conda if plain_name(each.name) == distribution.name)
                    owner = next(alike, None)
                if owner and not _is_overwritten(owner, site, distribution):
                    owner.distributions += (replace(distribution, is_conda=True),)
                else:
                    pip.append(InstalledPackage.of_pip(prefix, site, distribution))
        return cls(prefix, tuple(conda), tuple(pip), python)

    def snapshot(self) -> "Environment":
        """Reads now what is otherwise read when it is used, so that it outlives a change."""
        for package in self.pip:  # the records of conda's are in memory already
            _ = package.files, package.modules, package.address, package.installer
        for distribution in self.distributions:
            _ = distribution.requirement_lines
        return self

    @property
    def packages(self) -> tuple[InstalledPackage, ...]:
        """pip's come first: on top of conda's, they are what is imported."""
        return (*self.pip, *self.conda)

    @cached_property
    def distributions(self) -> list[Distribution]:
        return [each for package in self.packages for each in package.distributions]

    @property
    def series(self) -> str:
        """Of its Python, such as 3.11."""
        return _series(self.python)

    @cached_property
    def stack(self) -> Stack:
        packages = [each.package for each in self.conda]
        if self.python and not self.conda_named("python"):
            packages.append(Package("python", self.python))
        return Stack((*packages, *(each.package for each in self.pip)))

    # Finding packages

    def named(self, name: str) -> InstalledPackage | None:
        """By its name in a lock, or else on PyPI. To conda, a-b and a_b are two packages."""
        return self._by_name.get(name) or self.providing(name)

    def conda_named(self, name: str) -> InstalledPackage | None:
        return next((each for each in self.conda if each.name == name), None)

    def providing(self, name: str) -> InstalledPackage | None:
        """The package that meets a requirement of PyPI's."""
        name = normalised(name)
        alike = (each for group in self.stand_ins if name in group for each in group)
        for each in (name, *alike):
            if package := self._by_pypi_name.get(each) or self._by_name.get(each):
                return package
        return None

    def pypi_name(self, package: InstalledPackage) -> str:
        if not package.is_conda:
            return package.name
        if len(package.distributions) == 1 and package.name not in self.renamed:
            return package.distributions[0].name
        return pypi_name(package.name, self.renamed)

    def owner_of(self, module: str) -> InstalledPackage | None:
        """The package that has this module, or the nearest one above it."""
        while module:
            for package in self.packages:
                if module in package.modules:
                    return package
            module = module.rpartition(".")[0]
        return None

    @cached_property
    def _by_name(self) -> dict[str, InstalledPackage]:
        return {package.name: package for package in reversed(self.packages)}

    @cached_property
    def _by_pypi_name(self) -> dict[str, InstalledPackage]:
        found: dict[str, InstalledPackage] = {}
        for package in self.packages:
            for distribution in package.distributions:
                found.setdefault(distribution.name, package)
        for package in self.packages:  # a metapackage counts only after the one with the files
            found.setdefault(self.pypi_name(package), package)
        return found

    # What packages need

    def requirements_of(
        self, package: InstalledPackage, extras: Iterable[str] = ()
    ) -> "list[Requirement]":
        """Those of its Python metadata that apply to the environment's Python."""
        chosen = tuple(extras)
        return [
            requirement
            for distribution in package.distributions
            for requirement in distribution.requirements(self.python, chosen)
        ]

    def dependencies_of(self, package: InstalledPackage) -> list[InstalledPackage]:
        if package.is_conda:
            found = [self.named(name) for name in package.depends]
        else:
            found = [self.providing(each.name) for each in self.requirements_of(package)]
        return [each for each in dict.fromkeys(found) if each and each is not package]

    def conda_depends(self, name: str) -> tuple[str, ...]:
        package = self.conda_named(name)
        return package.depends if package else ()

    def conda_below(self, names: Iterable[str]) -> set[str]:
        """These conda packages, and all that they need."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found and self.conda_named(name):
                found.add(name)
                waiting += self.conda_depends(name)
        return found

    def is_for_python(self, name: str) -> bool:
        return name == "python" or "python" in self.conda_depends(name)

    @cached_property
    def conda_records(self) -> "dict[str, rattler.PrefixRecord]":
        """By name, in the form that conda's solver takes."""
        import rattler

        records = {}
        for package in self.conda:
            path = self.prefix / package.record
            try:
                records[package.name] = rattler.PrefixRecord.from_path(path)
            except (OSError, ValueError) as error:
                hint = "install that package again with the tool that made the environment"
                raise BadInput(f"{path} is damaged", details=[error], hint=hint) from None
        return records

    @cached_property
    def channels(self) -> list[str]:
        """Those of its conda packages: torch's first, and then the most used."""
        channels = {name: channel_of(record.url) for name, record in self.conda_records.items()}
        first = [channels[CONDA_TORCH]] if CONDA_TORCH in channels else []
        by_use = (channel for channel, _ in Counter(channels.values()).most_common())
        return list(dict.fromkeys([*first, *by_use]))

    # Whose files are whose

    def sharing_files_with(self, package: InstalledPackage) -> set[InstalledPackage]:
        names = (name for name in package.files if not name.endswith(".pyc"))
        return {owner for name in names for owner in self._owners[name]} - {package}

    def is_unedited(self, name: str) -> bool:
        """Whether the file is shown to be a package's own. Any other file is the user's."""
        path = f"{self.prefix}/{name}"
        owners = [owner for owner in self._owners.get(name, ()) if name in owner.files]
        claims = [owner.files[name] for owner in owners]
        if os.path.islink(path):
            return any(claim.is_link for claim in claims)
        if not claims or not os.path.isfile(path):
            return False
        if not os.path.getsize(path) or name.endswith(".pyc"):
            return True
        for owner in owners:
            # Without a hash, all that speaks for a file is that it is no newer than its record.
            if owner.files[name].hash is None and not owner.files[name].is_link:
                is_metadata = os.path.dirname(name) == os.path.dirname(owner.record)
                if is_metadata or os.stat(path).st_mtime_ns <= owner.installed_at:
                    return True
        return has_hash(path, claims)

    def examine(self, package: InstalledPackage, *, closely: bool = False) -> FileReport:
        """Compares a package's files with its record.

        Only files that are newer than the record are hashed. With `closely`, so are those that were
        copied or moved in with an older date.
        """
        if not os.path.exists(self.prefix / package.record):
            return FileReport(missing=[package.record])
        report = FileReport()
        for name, expected in package.files.items():
            if name.endswith(".pyc"):
                continue
            path = f"{self.prefix}/{name}"
            try:
                found = os.lstat(path)
            except (FileNotFoundError, NotADirectoryError):
                report.missing.append(name)
                continue
            changed = found.st_ctime_ns if closely else found.st_mtime_ns
            if not stat.S_ISREG(found.st_mode):
                if expected.hash:
                    report.edited.append(name)
            elif is_truncated(path, found.st_size, expected):
                report.truncated.append(name)
            elif changed > package.installed_at and not self.is_unedited(name):
                report.edited.append(name)
        return report

    def users_files(self) -> list[str]:
        """What installing the same packages elsewhere would not bring along.

        These are edited files, files that no package lists, and conda's settings for this
        environment. A folder that is wholly the user's stands for all that is in it.
        """
        folders = set()
        for name in self._owners:
            while (name := os.path.dirname(name)) and name not in folders:
                folders.add(name)
        found = set(self._unowned_in("", folders))
        found.update(name for package in self.packages for name in self.examine(package).edited)
        for name in ("conda-meta/state", "conda-meta/pinned"):
            if re.sub(r'"env_vars"|[\s{}:]', "", text_of(self.prefix / name)):
                found.add(name)
        return sorted(found)

    def _unowned_in(self, folder: str, owned_folders: set[str]) -> Iterator[str]:
        for entry in names_in(self.prefix / folder):
            name = os.path.join(folder, entry)
            if name in self._owners or any(fnmatchcase(name, each) for each in _WRITTEN_BY_TOOLS):
                continue
            path = self.prefix / name
            if name not in owned_folders and (path.is_symlink() or not path.is_dir()):
                yield name
                continue
            inside = list(self._unowned_in(name, owned_folders))
            is_usual = (
                name in ("bin", "lib") or name.startswith("etc") or name.endswith("-packages")
            )
            if name in owned_folders or is_usual or len(inside) == 1:
                yield from inside
            elif inside:
                yield name

    @cached_property
    def _owners(self) -> dict[str, list[InstalledPackage]]:
        owners = defaultdict(list)
        for package in self.packages:
            for name in (*package.files, *package.lost_paths):
                owners[name].append(package)
        return dict(owners)


def read_prefix(prefix: Path) -> Stack:
    """The packages of an environment that must have a Python."""
    python_of(prefix)
    return Environment.read(prefix).stack


def _series(python: str | None) -> str:
    return series_of(python) if python and is_version(python) else "3"


def _other_python(prefix: Path) -> str | None:
    """A venv's or the system's. Its headers give the patch release where nothing else does."""
    settings = venv_settings(prefix)
    stated = settings.get("version") or settings.get("version_info") or ""
    if stated.count(".") < 2 and not (prefix / "conda-meta").is_dir():
        program = (prefix / "bin/python3").resolve()
        header = text_of(program.parents[1] / "include" / program.name / "patchlevel.h")
        stated = header.partition("#define PY_VERSION ")[2].strip().lstrip('"')
    found = re.match(r"[0-9]+\.[0-9]+\.[0-9]+", stated)
    return found[0] if found else None


def _is_overwritten(owner: InstalledPackage, site: str, distribution: Distribution) -> bool:
    """Whether pip has installed the same version over the metadata that a conda package lists.

    conda packages are built with pip too, and some keep its mark and the path of the build.
    """
    if not re.match(r"pip|uv\b|poetry|pdm", distribution.installer.lower()):
        return False
    if re.search("/(feedstock_root|conda-bld)/", distribution.address or ""):
        return False
    listed = owner.files.get(f"{site}/{distribution.metadata.name}/RECORD", FileRecord())
    return distribution.record.is_file() and not has_hash(str(distribution.record), [listed])


def channel_of(url: str) -> str:
    """The channel of a package. conda-forge goes by its name, so that today's mirror is used."""
    from envfix.network.sites import public_channel

    if channel_name(url) == "conda-forge" and "/label/" not in url:
        return "conda-forge"
    return public_channel(url.rsplit("/", 2)[0])
