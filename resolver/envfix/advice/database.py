"""Loads compat/, a later edition of it, and the advisories of the site."""

import datetime
import functools
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from envfix import records
from envfix.advice.advisory import Advisory
from envfix.advice.builds import Builds, Libraries, Releases
from envfix.advice.hardware import Drivers, Gpus
from envfix.advice.logs.patterns import Patterns
from envfix.advice.translations import Translations
from envfix.errors import BadInput
from envfix.files import added_folders, user_dir
from envfix.parse_cache import cached
from envfix.stack.model import Package, Stack

T = TypeVar("T")

BUNDLED = Path(__file__).parents[1] / "compat"
ABOUT = "database.toml"
FORMAT = 1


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
    releases: Releases
    libraries: Libraries
    names: Names
    lore: Patterns
    translations: Translations
    advisories: dict[str, Advisory]

    def conda_names(self, name: str) -> tuple[str, ...]:
        return self.names.conda.get(name, (name,))

    def packages_of(self, stack: Stack, name: str) -> list[Package]:
        """The stack's packages that provide `name`, the one in effect first."""
        return stack.named(*self.names.pypi.get(name, ()), *self.conda_names(name), name)

    def advisory(self, name: str) -> Advisory:
        """For an id that the user typed."""
        if name not in self.advisories:
            import difflib

            close = [
                *(one for one in self.advisories if name in one),
                *difflib.get_close_matches(name, self.advisories),
            ]
            hint = f"did you mean {close[0]}?" if close else "`envfix db list` shows them all"
            raise BadInput(f"there is no advisory {name}", hint=hint)
        return self.advisories[name]


@functools.cache
def current() -> Database:
    """The newest edition, with the site's advisories on top."""
    files, source = _newest_files()
    sites = {str(folder): _files(folder) for folder in site_folders()}

    def make() -> Database:
        db = load(files, source)
        for folder, texts in sites.items():
            db = replace(db, advisories=db.advisories | _advisories(texts, folder, ""))
        return db

    return cached("database", (files, sites), make)


def newest_edition() -> Database:
    return load(*_newest_files())


@functools.cache
def bundled() -> Database:
    return load(_bundled_files(), str(BUNDLED))


def _newest_files() -> tuple[Mapping[str, str], str]:
    ours, stored, source = _bundled_files(), stored_update().get("files"), str(update_path())
    if stored and _parse(About, stored, ABOUT, source).edition > _parse(About, ours, ABOUT, str(BUNDLED)).edition:
        return stored, source
    return ours, str(BUNDLED)


def _bundled_files() -> dict[str, str]:
    return _files(BUNDLED) | _files(BUNDLED / "advisories", "advisories/")


def site_folders() -> list[Path]:
    return added_folders("ENVFIX_ADVISORIES", "advisories")


def update_path() -> Path:
    return user_dir("XDG_DATA_HOME", ".local/share") / "database.json"


def stored_update() -> dict[str, Any]:
    """What `db update` kept: the database's files as text, and where they came from."""
    try:
        return dict(json.loads(update_path().read_bytes())) if os.path.exists(update_path()) else {}
    except (ValueError, TypeError):
        raise BadInput(f"{update_path()} is damaged", hint="delete it, and run `envfix db update` again") from None


def load(files: Mapping[str, str], source: str) -> Database:
    """`files` are the texts of a compat/ folder, under their relative paths."""
    db = Database(
        about=_parse(About, files, ABOUT, source),
        drivers=_parse(Drivers, files, "drivers.toml", source),
        gpus=_parse(Gpus, files, "gpus.toml", source),
        conda_builds=_parse(Builds, files, "builds-conda-forge.toml", source),
        channel_builds=_parse(Builds, files, "builds-pytorch-channel.toml", source),
        wheel_builds=_parse(Builds, files, "builds-wheels.toml", source),
        releases=_parse(Releases, files, "releases.toml", source),
        libraries=_parse(Libraries, files, "libraries.toml", source),
        names=_parse(Names, files, "packages.toml", source),
        lore=_parse(Patterns, files, "logs.toml", source),
        translations=_parse(Translations, files, "translations.toml", source),
        advisories=_advisories(files, source, "advisories/"),
    )
    named = {row.advisory for row in db.lore.stuck} | {one.advisory for one in db.libraries.libraries.values()}
    toolkits = {arch.first_toolkit for arch in db.gpus.architectures}
    if dangling := sorted((named - db.advisories.keys()) | (toolkits - db.drivers.paired.keys())):
        raise BadInput(f"{source}: a table refers to {dangling[0]}, which is not in the database")
    return db


def _advisories(files: Mapping[str, str], source: str, folder: str) -> dict[str, Advisory]:
    advisories = {}
    for name in sorted(name for name in files if name.startswith(folder)):
        advisory = _parse(Advisory, files, name, source)
        if name != f"{folder}{advisory.id}.toml":
            raise BadInput(f"{name} in {source}: the file must be named after its id, {advisory.id}.toml")
        advisories[advisory.id] = advisory
    return advisories


def _files(folder: Path, prefix: str = "") -> dict[str, str]:
    texts = {}
    for name in sorted(os.listdir(folder)):
        if name.lower().endswith(".toml") and not name.startswith("."):
            with open(f"{folder}/{name}", "rb", buffering=0) as stream:
                texts[prefix + name] = stream.read().decode("utf-8-sig", "replace")
    return texts


def _parse(kind: type[T], files: Mapping[str, str], name: str, source: str) -> T:
    from envfix import toml

    if name not in files:
        raise BadInput(f"{source} has no {name}")
    try:
        return records.load(kind, toml.loads(files[name]))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} in {source}: {error}") from None
