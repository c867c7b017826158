"""`--from`: an environment, or another lock, as the request and as the versions to keep."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.progress import Progress
from envfix.check.fit import build_in
from envfix.environment.survey import Survey, survey
from envfix.host.detect import detect
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock import formats, recorded
from envfix.lock.command import LockCommand, LockTask, task_for
from envfix.lock.existing.reader import EnvironmentReader, Existing
from envfix.lock.merge import merged
from envfix.lock.model import Lock
from envfix.lock.pins import Pins
from envfix.lock.previous import PreviousLock
from envfix.lock.request import Request
from envfix.packages.names import CONDA_MARK, name_in
from envfix.packages.stack import Stack


def task_from(
    db: Database,
    source: Path,
    command: LockCommand,
    record: Lock | None,
    progress: Progress,
    settled: Request | None = None,
) -> tuple[LockTask, Existing]:
    """`record` is the lock that will be replaced. A lock as `source` brings its own request."""
    if command.request.files:
        raise BadInput("--from and -f each say what to lock", hint="give one of them")
    if not source.is_dir():
        lock = formats.read_lock(source)
        recorded.request_in_header(db, lock, source.parent)  # refuses another tool's
        task = task_for(db, replace(command, path=source), lock, detect, progress)
        return task, Existing(task.request, PreviousLock(lock), ())
    task = task_for(db, command, record, detect, progress, settled=settled)
    given = command.request
    found, offline = _surveyed(source), command.options.offline
    request = _without_stale(db, task.request, given, found.stack, task.machines[0].platform)
    existing = _read(db, found, request, task.machines, progress, offline=offline)
    if request.files:  # they go on saying what they said, and name the local projects
        pins = Pins(db, replace(request, specs=()), task.machines[0].platform)
        specs = [
            spec
            for spec in existing.request.specs
            if spec in request.specs or pins.name_of(name_in(spec)) not in pins.asked
        ]
        request = replace(existing.request, specs=tuple(specs), project=request.project)
        existing = replace(existing, request=request)
    return replace(task, request=existing.request), existing


def _without_stale(
    db: Database, request: Request, given: Request, stack: Stack, platform: str
) -> Request:
    """Without the recorded packages and pins that the environment no longer answers to."""
    pins = Pins(db, replace(request, project=None), platform)
    met = {
        pins.name_of(each.name)
        for each in stack.packages
        if pins.allow(pins.name_of(each.name), each.version)
    }
    named = [*map(name_in, request.specs), "python", "torch"]
    typed = set(map(name_in, [*given.specs, *given.match_specs()]))
    met.update(map(pins.name_of, typed))
    stale = [CONDA_MARK + name for name in named if name and pins.name_of(name) not in met]
    return merged(db, request, Request(), stale)


def read_existing(
    db: Database,
    source: Path,
    given: Request,
    machines: Sequence[Host],
    progress: Progress,
    *,
    offline: bool,
) -> Existing:
    return _read(db, _surveyed(source), given, machines, progress, offline=offline)


def _surveyed(source: Path) -> Survey:
    found = survey(source.resolve(), os.environ)
    if not found.stack.packages:
        hint = "--from takes a conda prefix, a venv or a lock; a project's folder goes after -f"
        raise BadInput(f"the folder {source} is not an environment", hint=hint)
    return found


def _read(
    db: Database,
    found: Survey,
    given: Request,
    machines: Sequence[Host],
    progress: Progress,
    *,
    offline: bool,
) -> Existing:
    with progress.step(f"Reading {found.prefix}"):
        existing = EnvironmentReader(db, found, machines[0], offline=offline).read(given)
    for line in existing.left_out:
        progress.warning(f"left out: {line}")
    for line in existing.substituted:
        progress.warning(f"a public release takes the place of your own {line}")
    build = build_in(db, existing.kept.stack, machines[0].platform)
    if given.gpus is None and build and build.toolkit and not any(host.gpus for host in machines):
        # This may be a login node, and the environment was made for GPUs.
        return replace(existing, request=replace(existing.request, gpus=1))
    return existing
