"""The course of `fix`: try the environment, and repair it in place or make a new one beside it."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from envfix.base.errors import BadInput, Unfit
from envfix.base.hints import project_command
from envfix.base.progress import Progress
from envfix.base.text import join_names
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import Report
from envfix.burnin.requirements.logged import failure_in, repeating
from envfix.environment.survey import survey
from envfix.host.model import Host
from envfix.install.journal import Places
from envfix.install.plan import PrefixChange
from envfix.install.state import read_state
from envfix.install.transaction import transaction
from envfix.knowledge.finding import Finding, Skipped, errors_among, ranked
from envfix.knowledge.observations import observed
from envfix.lock import on_disk
from envfix.lock.announce import show_changes
from envfix.lock.model import Lock
from envfix.lock.request import Request
from envfix.packages.changes import Changes, changes
from envfix.packages.stack import Stack
from envfix.repair.examined import ExaminedPrefix
from envfix.repair.faults import Faults, improves
from envfix.repair.loop import repair
from envfix.repair.model import RepairAttempt
from envfix.repair.prefix_planner.planner import PrefixPlanner
from envfix.repair.prefix_planner.search import NoRepair
from envfix.repair.prefix_planner.shell import Shell, unproved
from envfix.repair.proof import Proof, Prover, why_not_on_gpus
from envfix.repair.rebuild import plan_rebuild, why_not_in_place
from envfix.repair.wanted import wanted_without_lock

FixOutcome = Literal["unchanged", "planned", "repaired", "rebuilt", "taken-back"]


@dataclass(frozen=True)
class FixOptions:
    burn_in: BurninOptions
    request: Request  # for a new environment
    beside: Path | None = None
    dry_run: bool = False
    smoke: str | None = None  # the line that fails
    log: str | None = None  # or the text in which it did


@dataclass(frozen=True)
class FixReport:
    outcome: FixOutcome
    report: Report
    changes: Changes = field(default_factory=Changes)
    new_prefix: Path | None = None
    lock: Path | None = None
    found: tuple[Finding, ...] = ()  # the errors that there were to begin with


class Fixer:
    def __init__(
        self, examined: ExaminedPrefix, host: Host, environ: Mapping[str, str], options: FixOptions
    ) -> None:
        self._examined, self._host, self._environ, self._options = (
            examined,
            host,
            dict(environ),
            options,
        )
        self._prefix, self._progress = examined.survey.prefix, examined.progress
        self._known: tuple[Finding, ...] = ()  # all that is wrong before the repair
        self._failed_targets: set[str] = set()
        self._smoke = options.smoke
        if options.log and not options.smoke:
            self._smoke = repeating(examined.db, examined.environment, options.log)
        self._unrepeated: list[Finding] = []
        self._set_aside(Shell(examined.examination))
        self._targets = wanted_without_lock(self._examined, host)
        self._not_on_gpus = None
        if self._targets.is_for_gpus:
            found = self._examined.examination.findings
            self._not_on_gpus = why_not_on_gpus(examined.db, host, examined.machines, found)

    def run(self) -> FixReport:
        """The findings lose their command, which would be this one."""
        result = self._run()
        report = result.report
        findings = [
            replace(each, command=None) for each in ranked([*self._unrepeated, *report.findings])
        ]
        if not report.stages or any(stage.status == "fail" for stage in report.stages):
            of_the_shell = {each.id for each in self._of_the_shell}
            findings = [unproved(each) if each.id in of_the_shell else each for each in findings]
        return replace(
            result,
            report=replace(report, findings=tuple(findings)),
            found=tuple(replace(each, command=None) for each in errors_among(self._known)),
        )

    def _run(self) -> FixReport:
        if not any(program.exists() for program in self._prefix.glob("bin/python*")):
            gone = observed("python-gone", [f"{self._prefix}/bin/python leads nowhere"])
            self._known = ranked([gone, *self._known])
            return self._rebuild("its Python is gone", Faults(), is_needed_anyway=True)
        proof = self._confirmed(self._first_imports())
        self._known = ranked([*self._known, *proof.early_findings])
        self._compare_with_log(proof)
        planner = self._planner()
        if self._options.beside:
            result = self._rebuild("--beside asks for that", proof.faults, is_needed_anyway=True)
        elif in_place := self._repair(planner, proof):
            result = in_place
        elif self._options.dry_run:
            return FixReport("unchanged", self._untried())
        else:
            # Some faults show only in a burn-in.
            proof = self._prover(self._prefix, self._environ).burn_in(proof)
            self._known = ranked([*self._known, *proof.stack_errors])
            if not proof.stack_errors or not (in_place := self._repair(planner, proof)):
                findings = ranked([*self._known, *proof.report.findings])
                return FixReport("unchanged", replace(proof.report, findings=findings))
            result = in_place
        proof.discard_logs()
        return result

    def _compare_with_log(self, proof: Proof) -> None:
        """Only a failure that has been seen here can be seen to go."""
        logged = failure_in(self._examined.db, self._options.log or "")
        # Of a message with several lines, a log gives only the first.
        if not logged or any(x.gist.startswith(logged.gist) for x in proof.failures.values()):
            return
        finding = observed("failure-not-repeated", [logged.summary])
        has_passed = proof.smoke and proof.smoke.stage.status == "pass"
        self._unrepeated = [finding.at_most_warning() if has_passed else finding]

    def _confirmed(self, proof: Proof) -> Proof:
        """A line that fails only the first time would seem to be mended by any change."""
        if not (first := proof.smoke) or not first.failure:
            return proof
        again = self._prover(self._prefix, self._environ).with_own_failure(proof)
        if not again.smoke or again.smoke.failure:
            first.discard_logs()
            return again
        reason = f"it passed when it was run again, after: {first.failure.summary}"
        doubt = (Skipped("a repair for your command", reason),)
        return replace(again, smoke=replace(again.smoke, skipped=doubt, logs=first.logs))

    def _planner(self) -> PrefixPlanner:
        return PrefixPlanner(self._examined, self._prover(self._prefix, self._environ))

    def _set_aside(self, shell: Shell) -> None:
        self._shell = shell
        self._of_the_shell = shell.findings(self._environ)
        self._environ = shell.cleaned(self._environ)
        if self._of_the_shell:
            examined = self._examined.read_again(self._environ)
            self._examined = replace(examined, environ=examined.environ and self._environ)
        self._known = ranked([*self._of_the_shell, *self._examined.examination.findings])

    def _first_imports(self) -> Proof:
        """If fewer fail without what PYTHONPATH brings, that is set aside."""
        prover = self._prover(self._prefix, self._environ)
        proof = prover.try_imports(self._targets, self._examined.examination.findings)
        suspecting = self._shell.suspecting(self._examined, proof.faults.imports)
        if suspecting is None or self._of_the_shell:
            return proof
        prover = replace(prover, environ=suspecting.cleaned(self._environ))
        found = self._examined.read_again(prover.environ).examination.findings
        without = prover.try_imports(self._targets, found)
        if not without.faults.imports.keys() < proof.faults.imports.keys():
            without.discard_logs()
            return proof
        proof.discard_logs()
        self._set_aside(suspecting)
        return without

    def _repair(self, planner: PrefixPlanner, before: Proof) -> FixReport | None:
        """None if there is nothing that other packages would mend."""
        examined, prefix, progress = self._examined, self._prefix, self._progress
        try:
            plan = planner.first_plan(before)
        except NoRepair as reason:
            return self._rebuild(str(reason), before.faults)
        if plan is None:
            return None
        if obstacle := why_not_in_place(examined.survey):
            return self._rebuild(obstacle, before.faults)
        planner.show_errors(self._known)
        if self._options.dry_run:
            planner.show(plan)
            return FixReport(
                "planned", self._untried(), changes(examined.survey.stack, plan.edit.stack)
            )

        def prove(edit: PrefixChange, held: Faults) -> Proof:
            return self._prove(
                prefix, self._environ, changes(examined.survey.stack, edit.stack), held
            )

        with transaction(
            prefix, examined.db, self._host, progress, offline=examined.offline
        ) as change:
            start = RepairAttempt[PrefixChange](None, before)
            try:
                attempt = repair(plan, start, planner, prove, change, progress)
            finally:
                if change.is_open:  # it was interrupted
                    progress.notice(f"The repair of {prefix} is taken back.")
        stack = (attempt.plan or plan).edit.stack
        if attempt.is_kept:
            _show_kept(progress, prefix, stack)
        report = self._reported(attempt.proof, is_kept=attempt.is_kept)
        outcome: FixOutcome = "repaired" if attempt.is_kept else "taken-back"
        return FixReport(outcome, report, changes(examined.survey.stack, stack))

    def _rebuild(self, reason: str, before: Faults, *, is_needed_anyway: bool = False) -> FixReport:
        examined, options, progress = self._examined, self._options, self._progress
        self._planner().show_errors(self._known)
        progress.notice(f"A new environment is needed in place of {self._prefix}: {reason}.")
        try:
            new = plan_rebuild(examined, options.request, options.beside)
        except Unfit as error:
            progress.warning(f"none can be made from the same packages: {error}")
            return FixReport("unchanged", self._untried())
        # The user chose all of the old environment, so nothing that it loses is folded away.
        show_changes(
            progress,
            new.prefix,
            new.changes,
            [each.name for each in examined.survey.stack.packages],
        )
        if new.users_files:
            progress.warning(f"left out: {new.users_files}")
        if options.dry_run:
            return FixReport(
                "planned", self._untried(), new.changes, new.prefix, new.edit.lock_file
            )
        progress.ask(f"this makes {new.prefix}, and leaves {self._prefix} as it is")
        if is_needed_anyway:
            before = replace(before, errors=before.errors | {reason})
        with transaction(
            new.prefix, examined.db, self._host, progress, offline=examined.offline
        ) as change:
            change.apply(new.edit)
            environ = self._shell.cleaned(os.environ)  # without what activates the old one
            proof = self._prove(new.prefix, environ, new.changes, before)
            if not improves(before, proof.faults):
                return FixReport("taken-back", self._reported(proof, is_kept=False), new.changes)
            change.commit()
        report = self._reported(proof, is_kept=True)
        lacking = filter(None, [*new.left_out, new.users_files])
        skipped = (
            *report.skipped,
            *(Skipped("what the new environment lacks", x) for x in lacking),
        )
        report = replace(report, skipped=skipped)
        return FixReport("rebuilt", report, new.changes, new.prefix, new.edit.lock_file)

    def _prover(self, prefix: Path, environ: Mapping[str, str]) -> Prover:
        db, options = self._examined.db, self._options.burn_in
        return Prover(
            db,
            prefix,
            self._host,
            options,
            environ,
            self._progress,
            self._not_on_gpus,
            smoke=self._smoke,
            mends_smoke=True,
            failed_targets=self._failed_targets,
        )

    def _prove(
        self, prefix: Path, environ: Mapping[str, str], difference: Changes, before: Faults
    ) -> Proof:
        """Tries the same packages as before the change, but for those that it has removed."""
        now = replace(self._examined, survey=survey(prefix, environ))
        gone = set(map(now.pypi_name, difference.removed)) - now.survey.in_effect.keys()
        names = tuple(name for name in self._targets.names if name not in gone)
        return self._prover(prefix, environ).prove(
            replace(self._targets, names=names),
            now.examination.findings,
            # Imports that failed before too are no reason to go back, so the rest has to be proved.
            goes_on=lambda so_far: improves(before, so_far),
        )

    def _reported(self, proof: Proof, *, is_kept: bool) -> Report:
        if is_kept and proof.faults.imports:
            names = join_names(sorted(proof.faults.imports))
            self._progress.notice(f"{names} failed before the repair too.")
        return replace(proof.report, findings=ranked([*self._of_the_shell, *proof.report.findings]))

    def _untried(self) -> Report:
        return Report.without_stages("unknown", self._known)


def _show_kept(progress: Progress, prefix: Path, stack: Stack) -> None:
    progress.notice(f"What was replaced is kept in {Places(prefix).undo}, for `undo`.")
    lock = read_state(prefix).lock
    if not lock or not changes(lock.stack.as_installed_in(stack), stack).moved:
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
