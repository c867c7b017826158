"""Starts a project's first lock from the versions in its uv.lock, poetry.lock or pylock.toml."""

from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from envfix.base.errors import UnknownExtra
from envfix.base.progress import QUIET, Progress
from envfix.base.text import join_names
from envfix.knowledge.database import Database
from envfix.lock import recorded
from envfix.lock.command import LockTask
from envfix.lock.model import Lock
from envfix.lock.previous import PreviousLock
from envfix.lock.together import versions_in
from envfix.packages.stack import PYPI, Package, normalised
from envfix.project.files import read_project


def versions_to_keep(db: Database, path: Path, task: LockTask) -> PreviousLock:
    """They are kept where they fit, and pin nothing."""
    platform = task.machines[0].platform
    options = recorded.read_options(
        db, platform, offline=task.command.options.offline, progress=QUIET
    )
    try:
        project = read_project([path], task.request.extras, options)
    except UnknownExtra:  # that lock is older than the extra
        project = read_project([path], (), options)
    packages = {}
    for pin in (*project.constraints, *project.pypi):
        try:
            parsed = Requirement(pin.text)
        except InvalidRequirement:  # a bare address
            continue
        for each in parsed.specifier:
            if each.operator == "==":
                name = normalised(parsed.name)
                packages[name] = Package(name, each.version.partition("+")[0], origin=PYPI)
    return PreviousLock(Lock(platform, ()), installed=tuple(packages.values()), across_sources=True)


def tell_differences(
    db: Database, path: Path, kept: PreviousLock, new: Lock, progress: Progress
) -> None:
    now = versions_in(db, new.stack)
    moved = [
        f"{name} {now[name]} for {number}"
        for name, number in versions_in(db, kept.stack).items()
        if now.get(name, number) != number
    ]
    exceptions = f", except {join_names(moved, 8)}" if moved else ""
    progress.notice(
        f"It has the versions of {path}{exceptions}. Later locks do not read that file."
    )
