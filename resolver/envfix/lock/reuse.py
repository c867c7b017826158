"""When the lock on disk still serves, and what to lock around after a failed burn-in."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envfix.check.assess import assess
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, errors_among
from envfix.lock import formats, on_disk
from envfix.lock.meta import CpuReason
from envfix.lock.model import Lock, needs_of
from envfix.lock.recorded import with_files
from envfix.lock.request import Request
from envfix.packages.stack import Package

# The package to move for each cause, where the advisory names none.
_AT_FAULT = {
    "python-bug": "python",
    "nccl-bug": "nccl",
    "torch-bug": "torch",
    "library-mismatch": "torch",
    "arch-unsupported": "torch",
    "driver-too-old": "torch",
}


def reusable(
    db: Database, path: Path, request: Request, hosts: Sequence[Host], *, latest: bool
) -> Lock | None:
    """The lock at `path`, if it answers the request on these hosts. Refuses another tool's.

    Its header names the request's files, also where the one on disk names none or others.
    """
    text = on_disk.text_at(path)
    if text is None:
        return None
    on_disk.check_ours(path, text)
    if latest:
        return None
    lock = formats.parse(text, str(path))
    if lock.meta.request != request.as_text() or objections(db, lock, request, hosts):
        return None
    if not request.code_folder:
        return lock
    return replace(lock, header=with_files(lock.meta, request, path.parent).to_header())


def objections(db: Database, lock: Lock, request: Request, hosts: Sequence[Host]) -> list[Finding]:
    """Why the lock does not serve these hosts."""
    gpus = request.gpus
    if gpus is None and lock.meta.cpu_reason is CpuReason.PROJECT:
        gpus = 0
    assessment = assess(db, lock.stack, hosts, gpus, environ={}, needs=needs_of(lock))
    return assessment.objections(request.allow)


def blamed(db: Database, lock: Lock, findings: Sequence[Finding]) -> Package | None:
    """The package to lock around, if the stack failed, and not the machine or the user's code."""
    failure = next(iter(errors_among(findings)), None)
    advisory = db.advisories.get(failure.id) if failure else None
    if failure is None or advisory is None or advisory.kind == "observation":
        return None
    names = []
    if advisory.kind == "version-bug":
        names += [name for condition in advisory.when for name in condition.packages]
    elif failure.workaround:
        return None
    if failure.cause in _AT_FAULT:
        names.append(_AT_FAULT[failure.cause])
    return next((package for name in names for package in db.packages_of(lock.stack, name)), None)
