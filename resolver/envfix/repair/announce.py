"""What the user is told before and after a repair."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.hints import project_command
from envfix.base.progress import Progress
from envfix.check.fit import build_in
from envfix.install.journal import Places
from envfix.install.state import read_state
from envfix.knowledge.finding import Finding, errors_among
from envfix.lock import on_disk
from envfix.lock.model import Lock
from envfix.packages.accelerator import CPU
from envfix.packages.changes import Changes, changes
from envfix.repair.case import Case
from envfix.repair.model import Repair

_MOST_LINES = 3  # of evidence


def show_errors(progress: Progress, findings: Iterable[Finding]) -> None:
    for finding in errors_among(findings):
        progress.notice(f"Found: {finding.summary} [{finding.id}]")
        for line in finding.evidence[:_MOST_LINES]:
            progress.notice(f"  | {line}")


def show_repair(progress: Progress, prefix: Path, repair: Repair, difference: Changes) -> None:
    progress.notice(f"The repair of {prefix}:")
    for line in difference.lines():
        progress.notice(f"  {line}")
    changed = {*difference.added, *(move.new for move in difference.moved)}
    for package in repair.incoming:
        if package not in changed:
            progress.notice(f"  = {package}, installed again")
    if repair.former_place:
        progress.notice(f"  Its programs use it, and no longer {repair.former_place}.")
    if repair.preload:
        progress.notice("  Its Python loads the newest C++ runtime at hand before any import.")
    if repair.user_site_last:
        progress.notice("  The environment's packages go before those of the user site.")


def warn_of_lost_cuda(case: Case, repair: Repair) -> None:
    """On a login node nothing else shows that the environment is for GPUs."""
    before, after = case.examination.build, build_in(case.db, repair.stack, case.target.platform)
    if before and before.toolkit and after and after.accelerator == CPU and case.gpus != 0:
        case.progress.warning(
            f"{after} replaces {before}. If the environment is for GPU nodes, add --gpus 1"
        )


def show_kept(progress: Progress, prefix: Path, repair: Repair) -> None:
    progress.notice(f"What was replaced is kept in {Places(prefix).undo}, for `undo`.")
    lock = read_state(prefix).lock
    if not lock or not changes(lock.stack.as_installed_in(repair.stack), repair.stack).moved:
        return
    way = "Give `envfix lock` this folder with --from and that lock with -o to record it."
    if path := _file_holding(lock, prefix):
        way = f"`{project_command('lock', ['--from', str(prefix)], path, None)}` records it."
    progress.notice(f"{prefix} now differs from its lock. {way}")


def _file_holding(lock: Lock, prefix: Path) -> Path | None:
    """An environment does not know its lock's file, and ./env.lock may be another project's."""
    for folder in (Path(), prefix.parent):
        for path in sorted([*folder.glob("*.lock"), *folder.glob("*-lock.yml")]):
            with contextlib.suppress(BadInput, OSError):
                found = on_disk.lock_in(on_disk.text_at(path))
                if found and found.digest == lock.digest:
                    return path
    return None
