"""`fix` where the environment itself cannot be repaired: a new one from the same packages."""

import os
from dataclasses import dataclass
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.environment.reader import Environment
from envfix.environment.survey import Survey
from envfix.install.plan import InstallRequest
from envfix.lock import formats
from envfix.lock.existing.start import read_existing
from envfix.lock.obtain import SolveOptions, obtain
from envfix.lock.request import Request
from envfix.packages.changes import Changes
from envfix.repair.examined import ExaminedPrefix

_OF_A_BASE = ("pkgs", "envs", "condabin")
_VARIABLES = "conda-meta/state"


@dataclass(frozen=True)
class Rebuild:
    prefix: Path
    edit: InstallRequest
    changes: Changes
    left_out: tuple[str, ...]  # packages, each as "NAME: why"
    users_files: str | None  # in words, those that stay behind


def why_not_in_place(survey: Survey) -> str | None:
    """Why no repair can be made in this environment, whatever it would be."""
    prefix = survey.prefix
    if (prefix / "condabin").is_dir() and (prefix / "pkgs").is_dir():
        return "it is a conda installation's base environment"
    if _is_the_systems(prefix):
        return "it is the system's Python"
    if survey.site is None or not (os.access(prefix, os.W_OK) and os.access(survey.site, os.W_OK)):
        return "you cannot write to it"
    return None


def plan_rebuild(examined: ExaminedPrefix, given: Request, chosen: Path | None) -> Rebuild:
    """Raises Unfit if the same packages cannot be locked."""
    db, old, hosts, progress = (
        examined.db,
        examined.survey.prefix,
        examined.target.hosts,
        examined.progress,
    )
    prefix = chosen or _unused_place(old)
    existing = read_existing(db, old, given, hosts, progress, offline=examined.offline)
    locked = obtain(
        db,
        existing.request,
        hosts,
        prefix.parent,
        SolveOptions(offline=examined.offline),
        progress,
        kept=existing.kept,
        use_catalog=False,
    )
    lock = existing.noted_in(locked.lock)
    edit = InstallRequest(
        lock=lock,
        text=formats.render(lock, formats.Format.EXPLICIT),
        base=prefix.parent,
        lock_file=_lock_beside(prefix),
    )
    changes = existing.changes_in(lock)
    return Rebuild(prefix, edit, changes, existing.left_out, _users_files(examined.environment))


def checked_place(prefix: Path) -> Path:
    prefix = prefix.resolve()
    for path in (prefix, _lock_beside(prefix)):
        if os.path.lexists(path):
            raise BadInput(f"{path} exists", hint="--beside takes a name that is not in use")
    return prefix


def _users_files(environment: Environment) -> str | None:
    if _is_the_systems(environment.prefix):  # most of /usr is no Python package's
        return None
    names = [
        f"{name} (the variables of `conda env config vars`)" if name == _VARIABLES else name
        for name in environment.users_files()
        if name.partition("/")[0] not in _OF_A_BASE
    ]
    if not names:
        return None
    return f"the files that you made or edited in {environment.prefix}: {', '.join(names)}"


def _is_the_systems(prefix: Path) -> bool:
    return not (prefix / "conda-meta").is_dir() and not (prefix / "pyvenv.cfg").is_file()


def _unused_place(old: Path) -> Path:
    folder = old.parent if os.access(old.parent, os.W_OK) and old.parent.name else Path.cwd()
    prefix, number = folder / f"{old.name}-fixed", 1
    while os.path.lexists(prefix) or os.path.lexists(_lock_beside(prefix)):
        number += 1
        prefix = folder / f"{old.name}-fixed-{number}"
    return prefix


def _lock_beside(prefix: Path) -> Path:
    return prefix.with_name(f"{prefix.name}.lock")
