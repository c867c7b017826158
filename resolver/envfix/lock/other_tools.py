"""Starts a project's first lock from the versions in its uv.lock, poetry.lock or pylock.toml."""

import re
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import Unfit, UnknownExtra
from envfix.base.progress import QUIET, Progress
from envfix.base.text import join_names
from envfix.knowledge.database import Database
from envfix.lock import recorded
from envfix.lock.command import LockTask
from envfix.lock.obtain import obtain
from envfix.lock.previous import PreviousLock
from envfix.lock.request import Request
from envfix.lock.together import versions_in
from envfix.packages.names import TORCH
from envfix.packages.stack import normalised

_PIN = re.compile(r"([\w.-]+)(?:\[[^]]*\])?==([^+;\s]+)")


def versions_to_keep(
    db: Database, path: Path, task: LockTask, progress: Progress
) -> PreviousLock | None:
    """The lock that `-f` with that file and --relax would give. Keeping it pins nothing."""
    command, request = task.command, _request_for(db, path, task)
    try:
        with progress.step(f"Solving for the versions in {path}"):
            lock = obtain(db, request, task.machines, path.parent, command.options, QUIET).lock
    except Unfit as error:
        progress.notice(f"The versions in {path} are not used: {error.message}")
        return None
    now, pinned = versions_in(db, lock.stack), _pinned_in(request)
    moved = [name for name in pinned if name in now and now[name] not in pinned[name]]
    moved.sort(key=lambda name: name != TORCH)
    shown = [f"{name} {now[name]} for {pinned[name][-1]}" for name in moved]
    exceptions = f", except {join_names(shown, 8)}" if moved else ""
    progress.notice(
        f"Starting from the versions in {path}{exceptions}. Later locks ignore that file, also for"
        " a group or an extra that you add."
    )
    # Nothing else has been said of this lock, so nothing counts as told.
    untold = replace(lock.meta, notes=(), advisories_met=(), cpu_reason=None, relax=False)
    return PreviousLock(replace(lock, header=untold.to_header()))


def _request_for(db: Database, path: Path, task: LockTask) -> Request:
    request = replace(task.request, specs=(), files=(path,), local=(), project=None, relax=True)
    platform, offline = task.machines[0].platform, task.command.options.offline
    try:
        return recorded.with_project(db, request, platform, offline=offline)
    except UnknownExtra:  # that lock is older than the extra
        return recorded.with_project(db, replace(request, extras=()), platform, offline=offline)


def _pinned_in(request: Request) -> dict[str, list[str]]:
    """A package may have a version for each Python."""
    assert request.project
    pinned: dict[str, list[str]] = {}
    for pin in (*request.project.constraints, *request.project.pypi):
        if found := _PIN.match(pin.text):
            pinned.setdefault(normalised(found[1]), []).append(found[2])
    return pinned
