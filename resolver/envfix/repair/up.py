"""What `up`, `add`, `remove` and `update` share: lock, install, prove, and keep or take back."""

import os
from collections.abc import Sequence
from dataclasses import replace

from envfix.base.progress import Progress
from envfix.base.text import join_names
from envfix.burnin.plan import BurninOptions
from envfix.check.damage import damage_finding, damaged_packages
from envfix.check.drift import drift
from envfix.environment.reader import Environment
from envfix.host.model import Host
from envfix.install.plan import InstallRequest
from envfix.install.state import has_packages
from envfix.install.transaction import transaction
from envfix.knowledge.database import Database
from envfix.knowledge.finding import ranked
from envfix.lock.model import Lock
from envfix.lock.recorded import recorded_repairs
from envfix.lock.request import Request
from envfix.repair.faults import Faults, improves
from envfix.repair.lock_planner import LockPlanner
from envfix.repair.loop import repair
from envfix.repair.model import RepairAttempt, RepairPlan
from envfix.repair.proof import Proof, Prover, why_not_on_gpus
from envfix.repair.wanted import wanted_in, wanted_of


def bring_up(
    planner: LockPlanner,
    options: BurninOptions,
    machines: Sequence[Host],
    smoke: str | None = None,
) -> RepairAttempt[InstallRequest]:
    """`machines` are those to prove it for."""
    db, prefix, host, progress = planner.db, planner.prefix, planner.host, planner.progress
    prover = Prover(db, prefix, host, options, os.environ, progress, smoke=smoke)
    if _has_gpus_like(host, machines):
        machines = [host]
    first = planner.first_plan()

    def prover_for(lock: Lock) -> Prover:
        if lock.meta.cpu_reason is not None:
            return replace(prover, options=replace(options, gpus=0))
        return replace(prover, not_on_gpus=why_not_on_gpus(db, host, machines))

    def prove(edit: InstallRequest, _: Faults) -> Proof:
        targets = wanted_of(edit.lock, edit.base, planner.task.request)
        planner.prover = prover_for(edit.lock)
        return planner.prover.prove(targets or None, only_affected=True)

    before = Faults(is_outdated=True, is_absent=not has_packages(prefix))
    offline = planner.task.command.options.offline
    with transaction(prefix, db, host, progress, offline=offline) as change:
        attempt = repair(
            first, RepairAttempt(None, Proof(before)), planner, prove, change, progress
        )
        assert attempt.plan
        edit = attempt.plan.edit
        # What failed before the change is no reason to take it back, or none could be made.
        if not attempt.is_kept and (
            before_too := _same_failures(attempt, prover_for(edit.lock), planner.task.request)
        ):
            attempt.proof.discard_logs()
            planner.may_repair = False
            start = RepairAttempt[InstallRequest](None, Proof(before_too))
            attempt = repair(RepairPlan(replace(edit)), start, planner, prove, change, progress)
    if not attempt.is_kept:
        return attempt
    _tell_repairs(first.edit.lock, edit.lock, progress)
    return _with_users_changes(db, attempt, edit.lock, Environment.read(prefix))


def _has_gpus_like(host: Host, machines: Sequence[Host]) -> bool:
    wanted = {gpu.compute_capability for machine in machines for gpu in machine.gpus}
    here = {gpu.compute_capability for gpu in host.gpus}
    return bool(here) and (here <= wanted or not wanted)


def _same_failures(
    attempt: RepairAttempt[InstallRequest], prover: Prover, request: Request
) -> Faults | None:
    """The faults of the environment as it is, if the attempt that was taken back has no others."""
    failing = attempt.proof.faults.imports.keys()
    has_failed = failing or attempt.proof.faults.import_errors
    old = wanted_in(prover.prefix) if has_failed and not attempt.proof.stack_errors else None
    if old is None or not (old.local or request.code_folder or failing <= set(old.names)):
        return None
    old = replace(old, source=request.code_folder, entry_points=request.entry_points)
    proof = prover.try_imports(replace(old, names=tuple(failing & set(old.names))))
    proof.discard_logs()
    before = replace(proof.faults, is_outdated=True)
    if not improves(before, attempt.proof.faults):
        return None
    names = join_names(sorted(failing)) or "An entry point"
    prover.progress.notice(f"{names} failed before this change too.")
    return before


def _tell_repairs(first: Lock, last: Lock, progress: Progress) -> None:
    if first is last:
        return
    made = [each for each in recorded_repairs(last) if each not in recorded_repairs(first)]
    for demand in made:
        progress.notice(f"Repaired: {demand}, because {demand.reason}")
    for note in last.meta.notes if made else ():
        if note not in first.meta.notes:
            progress.notice(note)


def _with_users_changes(
    db: Database, attempt: RepairAttempt[InstallRequest], lock: Lock, environment: Environment
) -> RepairAttempt[InstallRequest]:
    """What the user installed over a locked package stays, but then the lock was not proved.

    Nor can `up` restore the lost files of a package that is in no lock.
    """
    found = [each for each in drift(lock.stack, environment.stack) if each.id == "lock-drift"]
    locked = {each.name for each in lock.stack.packages}
    own = [each for each in environment.packages if each.name not in locked]
    if damaged := damaged_packages(db, environment, own):
        remedy = "They are not in the lock. `envfix fix` restores them, in the same versions."
        found.append(replace(damage_finding(damaged), remedy=remedy))
    if not found:
        return attempt
    report = attempt.proof.report
    findings = ranked([*report.findings, *(each.at_most_warning() for each in found)])
    return replace(attempt, proof=replace(attempt.proof, report=replace(report, findings=findings)))
