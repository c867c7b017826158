"""Loads compat/, a later edition of it, and the advisories of the site."""

import datetime
import functools
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from envfix.base import records
from envfix.base.errors import BadInput
from envfix.base.files import added_folders, user_dir
from envfix.base.parse_cache import cached
from envfix.knowledge import observations
from envfix.knowledge.advisory import Advisory
from envfix.knowledge.builds import Builds, Libraries, TorchReleases
from envfix.knowledge.extensions import Extensions
from envfix.knowledge.finding import Finding, Retry
from envfix.knowledge.hardware import Drivers, Gpus
from envfix.knowledge.patterns import Patterns
from envfix.knowledge.translations import Translations
from envfix.packages.names import TORCH_NAMES
from envfix.packages.stack import Package, Stack, normalised

if TYPE_CHECKING:
    from envfix.knowledge.causes import CauseOverride, CauseTable
    from envfix.knowledge.ecosystem import Ecosystem
    from envfix.knowledge.imports import ImportTable

T = TypeVar("T")

BUNDLED = Path(__file__).parents[1] / "compat"
ABOUT = "database.toml"
FORMAT = 1
# Earlier editions lack these files, or some of their keys. The bundled files supply those.
_ADDED_LATER = ("causes.toml", "ecosystem.toml", "extensions.toml", "imports.toml")


@dataclass(frozen=True)
class About:
    format: int
    edition: str

    def __post_init__(self) -> None:
        if self.format != FORMAT:
            raise ValueError(f"format {self.format} needs a newer envfix")
        if datetime.date.fromisoformat(self.edition).isoformat() != self.edition:
            raise ValueError("edition is a date such as 2026-12-25")


@dataclass(frozen=True)
class Names:
    conda: dict[str, tuple[str, ...]]
    pypi: dict[str, tuple[str, ...]]
    pypi_names: dict[str, str]


@dataclass(frozen=True)
class Database:
    about: About
    drivers: Drivers
    gpus: Gpus
    conda_builds: Builds
    channel_builds: Builds
    wheel_builds: Builds
    releases: TorchReleases
    libraries: Libraries
    names: Names
    log_patterns: Patterns
    translations: Translations
    advisories: dict[str, Advisory]  # with envfix's own observations among them
    extensions: Extensions
    # The next three tables are read from it on first use, since quick commands seldom need them.
    _folder: "_Folder" = field(compare=False, repr=False)

    @functools.cached_property
    def imports(self) -> "ImportTable":
        from envfix.knowledge.imports import ImportTable

        return self._folder.read_completed(ImportTable, "imports.toml")

    @functools.cached_property
    def causes(self) -> "CauseTable":
        from envfix.knowledge.causes import CauseTable

        return self._folder.read_completed(CauseTable, "causes.toml")

    @functools.cached_property
    def ecosystem(self) -> "Ecosystem":
        from envfix.knowledge.ecosystem import Ecosystem

        return self._folder.read_completed(Ecosystem, "ecosystem.toml")

    def retry(self, finding: Finding) -> Retry:
        """Where a job that failed in this way is worth another run."""
        for override in self._overrides(finding.id):
            if override.retry is not None:
                return override.retry
        return observations.retry_of_variant(finding) or self.causes[finding.cause].retry

    def needs_root(self, finding: Finding) -> bool:
        """Whether only an administrator can mend this."""
        for override in self._overrides(finding.id):
            if override.needs_root is not None:
                return override.needs_root
        return self.causes[finding.cause].needs_root

    def _overrides(self, name: str) -> "list[Advisory | CauseOverride]":
        found = (self.advisories.get(name), self.causes.overrides.get(name))
        return [each for each in found if each]

    def conda_names(self, name: str) -> tuple[str, ...]:
        return self.names.conda.get(name, (name,))

    def pypi_project(self, conda_name: str) -> str | None:
        """The normalised name under which PyPI is known to have the same project."""
        for table in (self.names.pypi_names, self.translations.replaced_on_pypi):
            if project := table.get(conda_name.lower()):
                return project
        name = normalised(conda_name)
        return name if name in self.translations.same_on_pypi else None

    def packages_of(self, stack: Stack, name: str) -> list[Package]:
        """The stack's packages that provide `name`, the one in effect first."""
        return stack.named(*self.names.pypi.get(name, ()), *self.conda_names(name), name)

    @functools.cached_property
    def torch_family(self) -> frozenset[str]:
        """torch, under both of its names, and the packages that are released with it."""
        return frozenset({*TORCH_NAMES, *self.releases.companions()})

    @functools.cached_property
    def advisories_by_package(self) -> dict[str, list[Advisory]]:
        found: dict[str, list[Advisory]] = {}
        for advisory in self.advisories.values():
            for name in {name for condition in advisory.when for name in condition.packages}:
                found.setdefault(name, []).append(advisory)
        return found

    def advisory(self, name: str) -> Advisory:
        """For an id that the user typed."""
        if name in self.advisories:
            return self.advisories[name]
        import difflib

        close = [known for known in self.advisories if name in known]
        close += difflib.get_close_matches(name, self.advisories)
        hint = f"did you mean {close[0]}?" if close else "`envfix db list` shows them all"
        raise BadInput(f"there is no advisory {name}", hint=hint)


def current() -> Database:
    """The newest edition, with the site's advisories on top."""
    files, source = _newest_files()
    db = _database(_Folder.parse(_with_our_own(files), source, cache_as="database"))
    for number, path in enumerate(site_folders()):
        site = _Folder.parse(_files(path), str(path), cache_as=f"advisories{number}")
        db = replace(db, advisories=db.advisories | site.advisories(""))
    return db


def newest_edition() -> Database:
    return load(*_newest_files())


@functools.cache
def bundled() -> Database:
    return load(_bundled_files(), str(BUNDLED))


def load(files: Mapping[str, str], source: str) -> Database:
    """Reads and checks all of a compat/ folder. `files` are its texts, by their relative paths."""
    db = _database(_Folder.parse(_with_our_own(files), source))
    _ = db.imports, db.causes, db.ecosystem
    return db


def site_folders() -> list[Path]:
    return added_folders("ENVFIX_ADVISORIES", "advisories")


def update_path() -> Path:
    return user_dir("XDG_DATA_HOME", ".local/share") / "database.json"


def stored_update() -> dict[str, Any]:
    """What `db update` kept: the database's files as text, and where they came from."""
    if not os.path.exists(update_path()):
        return {}
    try:
        return dict(json.loads(update_path().read_bytes()))
    except (ValueError, TypeError):
        hint = "delete it, and run `envfix db update` again"
        raise BadInput(f"{update_path()} is damaged", hint=hint) from None


@dataclass(frozen=True)
class _Folder:
    """Parsed TOML files under their relative paths, and where they are from."""

    tables: Mapping[str, Any]
    source: str

    @classmethod
    def parse(cls, files: Mapping[str, str], source: str, cache_as: str = "") -> "_Folder":
        def parse_all() -> dict[str, Any]:
            return {name: _parse_toml(text, name, source) for name, text in files.items()}

        return cls(cached(cache_as, files, parse_all) if cache_as else parse_all(), source)

    def read(self, kind: type[T], name: str) -> T:
        if name not in self.tables:
            raise BadInput(f"{self.source} has no {name}")
        return self._load(kind, name, self.tables[name], ignore_unknown=False)

    def read_completed(self, kind: type[T], name: str) -> T:
        """Reads one of _ADDED_LATER. Another edition's unknown keys are retired ones, or later."""
        if f"bundled:{name}" not in self.tables:
            return self.read(kind, name)
        table = self.tables[f"bundled:{name}"] | self.tables.get(name, {})
        return self._load(kind, name, table, ignore_unknown=True)

    def _load(self, kind: type[T], name: str, table: object, *, ignore_unknown: bool) -> T:
        try:
            return records.load(kind, table, ignore_unknown=ignore_unknown)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{name} in {self.source}: {error}") from None

    def advisories(self, prefix: str) -> dict[str, Advisory]:
        advisories = {}
        for name in sorted(name for name in self.tables if name.startswith(prefix)):
            advisory = self.read(Advisory, name)
            if name != f"{prefix}{advisory.id}.toml":
                problem = f"the file must be named after its id, {advisory.id}.toml"
                raise BadInput(f"{name} in {self.source}: {problem}")
            advisories[advisory.id] = advisory
        return advisories


def _database(folder: _Folder) -> Database:
    db = Database(
        about=folder.read(About, ABOUT),
        drivers=folder.read(Drivers, "drivers.toml"),
        gpus=folder.read(Gpus, "gpus.toml"),
        conda_builds=folder.read(Builds, "builds-conda-forge.toml"),
        channel_builds=folder.read(Builds, "builds-pytorch-channel.toml"),
        wheel_builds=folder.read(Builds, "builds-wheels.toml"),
        releases=folder.read(TorchReleases, "releases.toml"),
        libraries=folder.read(Libraries, "libraries.toml"),
        names=folder.read(Names, "packages.toml"),
        log_patterns=folder.read(Patterns, "logs.toml"),
        translations=folder.read(Translations, "translations.toml"),
        advisories=folder.advisories("advisories/"),
        extensions=folder.read_completed(Extensions, "extensions.toml"),
        _folder=folder,
    )
    own = folder.read(dict[str, observations.Observation], observations.PATH.name)
    for name, observation in own.items():
        db.advisories.setdefault(name, observation.as_advisory(name))
    _check_references(db, folder.source)
    return db


def _check_references(db: Database, source: str) -> None:
    named = {row.advisory for row in db.log_patterns.stuck}
    named |= {library.advisory for library in db.libraries.libraries.values()}
    toolkits = {architecture.first_toolkit for architecture in db.gpus.architectures}
    if dangling := (named - db.advisories.keys()) | (toolkits - db.drivers.paired.keys()):
        raise BadInput(f"{source}: a table refers to {min(dangling)}, which is not in the database")


def _newest_files() -> tuple[Mapping[str, str], str]:
    ours, stored, source = _bundled_files(), stored_update().get("files"), str(update_path())
    if stored and _edition(stored, source) > _edition(ours, str(BUNDLED)):
        return stored, source
    return ours, str(BUNDLED)


def _edition(files: Mapping[str, str], source: str) -> str:
    about = {name: text for name, text in files.items() if name == ABOUT}
    return _Folder.parse(about, source).read(About, ABOUT).edition


def _with_our_own(files: Mapping[str, str]) -> dict[str, str]:
    """Adds this release's observations, and its copy of each of _ADDED_LATER that differs."""
    added = {observations.PATH.name: observations.PATH.read_text("utf-8")}
    for name in _ADDED_LATER:
        ours = (BUNDLED / name).read_text("utf-8")
        if files.get(name) != ours:
            added[f"bundled:{name}"] = ours
    return {**files, **added}


def _bundled_files() -> dict[str, str]:
    return _files(BUNDLED) | _files(BUNDLED / "advisories", "advisories/")


def _files(folder: Path, prefix: str = "") -> dict[str, str]:
    texts = {}
    for name in sorted(os.listdir(folder)):
        if name.lower().endswith(".toml") and not name.startswith("."):
            with open(f"{folder}/{name}", "rb", buffering=0) as stream:
                texts[prefix + name] = stream.read().decode("utf-8-sig", "replace")
    return texts


def _parse_toml(text: str, name: str, source: str) -> dict[str, Any]:
    from envfix.base import toml

    try:
        return toml.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} in {source}: {error}") from None
