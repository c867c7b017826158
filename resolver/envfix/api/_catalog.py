"""catalog"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envfix.api import _arguments as arguments
from envfix.api._arguments import Hosts, PathLike, Texts
from envfix.api._events import Callback, Reporter
from envfix.api._lock_options import LockOptions, request_of
from envfix.api._results import SCHEMA, workflow
from envfix.base import records
from envfix.base.errors import BadInput, EnvfixError
from envfix.base.files import write_atomically
from envfix.check.fit import torch_build
from envfix.check.machines import target_hosts
from envfix.host.detect import detect
from envfix.knowledge import database
from envfix.knowledge.database import Database
from envfix.lock.catalog import store
from envfix.lock.catalog.entry import Entry, Verification, render
from envfix.lock.request import Request


@dataclass(frozen=True)
class CatalogEntry:
    """A verified stack."""

    name: str
    stack: str  # its torch, companions and Python, in words
    platform: str
    floors: dict[str, str]  # the oldest glibc and kernel
    archs: str | None  # of its torch binary; None for a CPU build
    proofs: tuple[Verification, ...]
    verified: str = field(metadata=records.NOT_IN_JSON)  # its best proofs, in words
    download_bytes: int = field(metadata=records.NOT_IN_JSON)


@dataclass(frozen=True)
class CatalogList:
    """The bundled entries and the site's."""

    entries: tuple[CatalogEntry, ...]
    schema = SCHEMA

    def to_json(self) -> dict[str, Any]:
        """What the command prints with --json."""
        return {"schema": self.schema, **records.plain(self)}


@dataclass(frozen=True)
class BuiltEntry:
    """Either `entry` was written, or `error` says why its file was left as it was."""

    name: str
    existed: bool
    entry: CatalogEntry | None = None
    error: EnvfixError | None = None


@workflow
def catalog_list() -> CatalogList:
    """The verified stacks that `lock` can answer with."""
    db = database.current()
    return CatalogList(tuple(_summary(db, entry) for entry in store.current()))


@workflow
def catalog_build(
    folder: PathLike,
    *specs: str,
    add: str | None = None,
    only: Texts = None,
    gpus: int | None = None,
    python: str | None = None,
    torch: str | None = None,
    host: Hosts = None,
    gpu_model: Texts = None,
    driver: str | None = None,
    glibc: str | None = None,
    platform: str | None = None,
    progress: Callback | None = None,
) -> tuple[BuiltEntry, ...]:
    """Solves, installs and burns in the entries of `folder` again, or with `add` a new one."""
    from envfix.curate.verify import recipe_of, verified

    db, reporter, here = database.current(), Reporter(progress), detect()
    options = LockOptions(
        gpus=gpus,
        python=python,
        torch=torch,
        host=host,
        gpu_model=gpu_model,
        driver=driver,
        glibc=glibc,
        platform=platform,
    )
    request, chosen = request_of(specs, options, Reporter(progress)), arguments.texts("only", only)
    paths = {path.stem: path for path in store.paths_in(Path(folder))}
    if add is None:
        _check_rebuild(request, Path(folder), chosen, list(paths))
        old = {name: store.read(paths[name]) for name in chosen or paths}
        recipes = {name: entry.recipe for name, entry in old.items()}
    else:
        if chosen or not re.fullmatch(r"\w[\w.+-]{0,99}", add, re.ASCII):
            raise BadInput(
                "--add takes a plain name such as a100-torchvision, and does not go with --only"
            )
        old = {add: store.read(paths[add])} if add in paths else {}
        recipes = {add: recipe_of(db, request, target_hosts(db, request.target, lambda: here))}
        Path(folder).mkdir(parents=True, exist_ok=True)

    built = []
    for name, recipe in recipes.items():
        try:
            entry = verified(db, name, recipe, old.get(name), here, reporter)
        except EnvfixError as error:
            built.append(BuiltEntry(name, existed=name in old, error=error))
            continue
        path = paths.get(name, Path(folder, f"{name}.json"))
        write_atomically(path, render(entry))
        reporter.notice(f"Wrote {path}")
        built.append(BuiltEntry(name, existed=name in old, entry=_summary(db, entry)))
    return tuple(built)


def _check_rebuild(
    request: Request, folder: Path, chosen: Sequence[str], present: Sequence[str]
) -> None:
    if request != Request():
        raise BadInput("packages and a target describe a new entry", hint="name it with --add NAME")
    if missing := [name for name in chosen if name not in present]:
        raise BadInput(f"{folder} has no entry {missing[0]}", hint="make one with --add NAME")
    if not present:
        raise BadInput(f"{folder} has no entries", hint="make one with --add NAME")


def _summary(db: Database, entry: Entry) -> CatalogEntry:
    others = entry.stack.named(*db.releases.companions(), "python")
    return CatalogEntry(
        name=entry.name,
        stack=", ".join(map(str, [torch_build(db, entry.torch, entry.platform), *others])),
        platform=entry.platform,
        floors=entry.floors,
        archs=str(entry.archs) if entry.archs else None,
        proofs=entry.proofs,
        verified=entry.verified,
        download_bytes=entry.download_bytes,
    )
