"""`fix` where the environment itself cannot be repaired: a new one from the same packages."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from envfix.api._events import Reporter
from envfix.base.errors import BadInput
from envfix.host.model import Host
from envfix.install.plan import InstallRequest
from envfix.install.transaction import Transaction, transaction
from envfix.lock import formats
from envfix.lock.existing.start import read_existing
from envfix.lock.model import Lock
from envfix.lock.obtain import SolveOptions, obtain
from envfix.lock.request import Request
from envfix.packages.changes import Changes
from envfix.repair.case import Case


@dataclass(frozen=True)
class Beside:
    prefix: Path
    lock: Lock
    changes: Changes
    left_out: tuple[str, ...]  # each as "NAME: why"

    @property
    def lock_file(self) -> Path:
        return _lock_beside(self.prefix)


def plan_beside(case: Case, given: Request, chosen: Path | None, reporter: Reporter) -> Beside:
    prefix = chosen or _unused_place(case.survey.prefix)
    existing = read_existing(
        case.db, case.survey.prefix, given, case.target.hosts, reporter, offline=case.offline
    )
    locked = obtain(
        case.db,
        existing.request,
        case.target.hosts,
        prefix.parent,
        SolveOptions(offline=case.offline),
        reporter,
        kept=existing.kept,
        use_catalog=False,
    )
    lock = existing.noted_in(locked.lock)
    return Beside(prefix, lock, existing.changes_in(lock), existing.left_out)


@contextlib.contextmanager
def installed(case: Case, beside: Beside, host: Host) -> Iterator[Transaction]:
    """Unless the change is committed, neither the environment nor its lock is left behind."""
    order = InstallRequest(
        lock=beside.lock,
        text=formats.render(beside.lock, formats.Format.EXPLICIT),
        base=beside.prefix.parent,
        lock_file=beside.lock_file,
    )
    with transaction(beside.prefix, case.db, host, case.progress, offline=case.offline) as change:
        change.apply(order)
        yield change


def checked_place(prefix: Path) -> Path:
    prefix = prefix.resolve()
    for path in (prefix, _lock_beside(prefix)):
        if os.path.lexists(path):
            raise BadInput(f"{path} exists", hint="--beside takes a name that is not in use")
    return prefix


def _unused_place(old: Path) -> Path:
    folder = old.parent if os.access(old.parent, os.W_OK) and old.parent.name else Path.cwd()
    prefix, number = folder / f"{old.name}-fixed", 1
    while os.path.lexists(prefix) or os.path.lexists(_lock_beside(prefix)):
        number += 1
        prefix = folder / f"{old.name}-fixed-{number}"
    return prefix


def _lock_beside(prefix: Path) -> Path:
    return prefix.with_name(f"{prefix.name}.lock")
