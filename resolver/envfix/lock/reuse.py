"""What `up` decides about locks: when the one on disk still serves, and what to lock around after a failure."""

from collections.abc import Sequence
from pathlib import Path

from envfix.advice.database import Database
from envfix.advice.finding import Finding
from envfix.advice.fit import stack_fit
from envfix.errors import BadInput
from envfix.files import read_input
from envfix.host.model import Host
from envfix.lock import formats
from envfix.lock.assemble import CPU_BY_PROJECT
from envfix.lock.model import Lock
from envfix.lock.needs import unmet_needs
from envfix.lock.request import Request
from envfix.stack.model import Package

# The package to move for each cause, where the advisory names none.
_AT_FAULT = {
    "python-bug": "python",
    "nccl-bug": "nccl",
    "torch-bug": "torch",
    "library-mismatch": "torch",
    "arch-unsupported": "torch",
    "driver-too-old": "torch",
}


def reusable(db: Database, path: Path, request: Request, hosts: Sequence[Host], *, latest: bool) -> Lock | None:
    """The lock at `path`, if it answers this request and fits these hosts. Another tool's file is never replaced."""
    text = read_input(path, "lock") if path.exists() else ""
    if not text.strip():
        return None
    if "envfix-lock" not in text:
        hint = f"install it with `envfix install {path} -p PREFIX`, or name another file with -o"
        raise BadInput(f"{path} was not written by envfix, and would be overwritten", hint=hint)
    if latest:
        return None
    lock = formats.parse(text, str(path))
    fits = all(_fits(db, lock, host, 0 if _cpu_on_purpose(lock, request) else request.gpus) for host in hosts)
    return lock if fits and lock.header.get("request") == request.as_text() else None


def _cpu_on_purpose(lock: Lock, request: Request) -> bool:
    """By the project's own choice, and not because the machine that wrote the lock had no GPU."""
    return request.gpus is None and lock.header.get("target", "").startswith(CPU_BY_PROJECT)


def _fits(db: Database, lock: Lock, host: Host, gpus: int | None) -> bool:
    misfits = stack_fit(db, host, lock.stack, len(host.gpus) if gpus is None else gpus)[0]
    return not any(finding.severity == "error" for finding in [*misfits, *unmet_needs(db, lock, host)])


def blamed(db: Database, lock: Lock, findings: Sequence[Finding]) -> Package | None:
    """The package to lock around, if the burn-in failed because of the stack and not the machine or the user's code."""
    failure = next((finding for finding in findings if finding.severity == "error"), None)
    advisory = db.advisories.get(failure.id) if failure else None
    if failure is None or advisory is None or (failure.workaround and advisory.kind != "version-bug"):
        return None
    named = (
        [name for condition in advisory.when for name in condition.packages] if advisory.kind == "version-bug" else []
    )
    names = [*named, *([_AT_FAULT[failure.cause]] if failure.cause in _AT_FAULT else [])]
    return next((package for name in names for package in db.packages_of(lock.stack, name)), None)
