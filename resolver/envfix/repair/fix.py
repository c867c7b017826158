"""The course of `fix`: try the environment, repair it, and prove the repair or take it back."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from envfix.api._events import Reporter
from envfix.api._results import Result
from envfix.base.errors import Unfit
from envfix.base.text import join_names
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import Report
from envfix.burnin.requirements.importing import ImportFailure
from envfix.burnin.requirements.outcome import ImportResults
from envfix.environment.survey import survey
from envfix.host.model import Host
from envfix.knowledge.finding import Finding, Skipped, errors_among, ranked
from envfix.lock.announce import show_changes
from envfix.lock.request import Request
from envfix.packages.changes import Changes, changes
from envfix.repair import administrator, announce, fix_beside, in_place
from envfix.repair.case import Case
from envfix.repair.fix_guesses import guesses
from envfix.repair.model import Problem, Repair
from envfix.repair.prefix_planner import planning
from envfix.repair.prefix_planner.planning import Evidence
from envfix.repair.prefix_planner.search import NoRepair
from envfix.repair.prefix_planner.shell import Shell, unproved
from envfix.repair.proof import Prover, discard_logs
from envfix.repair.remedies import symptoms

_MOST_ROUNDS = 3  # after the first

Outcome = Literal["unchanged", "planned", "repaired", "rebuilt", "taken-back"]


@dataclass(frozen=True, kw_only=True)
class FixResult(Report, Result):
    """The findings are those that are left. After "taken-back" they are those of the proof."""

    prefix: Path
    outcome: Outcome = "unchanged"
    found: tuple[Finding, ...] = ()  # the errors that there were to begin with
    changes: Changes = field(default_factory=Changes)  # made, planned or taken back
    new_prefix: Path | None = None  # where the environment itself could not be repaired
    lock: Path | None = None  # of the new one
    message_for_administrator: str | None = None


@dataclass(frozen=True)
class Wish:
    request: Request  # for a new environment
    new_place: Path | None
    is_dry_run: bool


class Fixer:
    def __init__(
        self,
        case: Case,
        host: Host,
        environ: Mapping[str, str],
        options: BurninOptions,
        reporter: Reporter,
        wish: Wish,
    ) -> None:
        self._prefix, self._host = case.survey.prefix, host
        self._reporter, self._wish = reporter, wish
        self._case, self._environ = case, dict(environ)
        self._set_aside(Shell(case.examination))
        self._prover = Prover(self._case, host, options)
        self._failing: Mapping[str, ImportFailure] = {}  # the imports that fail before the repair

    def _set_aside(self, shell: Shell) -> None:
        self._shell = shell
        self._of_the_shell = shell.findings(self._environ)
        self._environ = shell.cleaned(self._environ)
        if self._of_the_shell:
            without = survey(self._prefix, self._environ)
            environ = self._case.environ and self._environ
            self._case = replace(self._case, survey=without, environ=environ)
        self._known = ranked([*self._of_the_shell, *self._case.examination.findings])

    def run(self) -> FixResult:
        if not any(program.exists() for program in self._prefix.glob("bin/python*")):
            return self._rebuild("its Python is gone")
        imports = self._first_imports()
        self._failing = imports.failures
        self._known = ranked([*self._known, *imports.findings])
        if result := self._repair(Evidence(self._failing, self._known), imports):
            discard_logs(imports.logs)
            return result
        if self._wish.is_dry_run:
            return self._result(self._untried())

        proof = self._prover.prove(self._prefix, self._environ, imports)
        self._known = ranked([*self._known, *proof.errors])
        # Some faults show only in a burn-in.
        evidence = Evidence(self._failing, proof.errors, has_failed_burn_in=True)
        if proof.errors and (result := self._repair(evidence)):
            discard_logs(imports.logs, proof.report.logs)
            return result
        findings = ranked([*self._known, *proof.report.findings])
        return self._result(replace(proof.report, findings=findings))

    def _first_imports(self) -> ImportResults:
        """If fewer fail without what PYTHONPATH brings, that is set aside."""
        imports = self._prover.imports(self._prefix, self._environ)
        suspecting = self._shell.suspecting(self._case, imports.failures)
        if suspecting is None or self._of_the_shell:
            return imports
        without = self._prover.imports(self._prefix, suspecting.cleaned(self._environ))
        if not without.failures.keys() < imports.failures.keys():
            discard_logs(without.logs)
            return imports
        discard_logs(imports.logs)
        self._set_aside(suspecting)
        return without

    def _repair(self, evidence: Evidence, imports: ImportResults | None = None) -> FixResult | None:
        """None if there is nothing that other packages would mend."""
        if self._wish.new_place:
            return self._rebuild("--beside asks for that")
        try:
            case, repair = self._plan(evidence)
            if repair.is_empty and imports and imports.failures:
                evidence = replace(evidence, learnt=tuple(guesses(self._case, imports)))
                case, repair = self._plan(evidence)
        except NoRepair as reason:
            return self._rebuild(str(reason))
        if repair.is_empty:
            return None
        if obstacle := in_place.obstacle(case.survey):
            return self._rebuild(obstacle)
        announce.show_errors(self._reporter, self._known)
        if self._wish.is_dry_run:
            return self._result(self._untried(), "planned", changes=self._show(case, repair))
        return self._repair_in_place(case, repair, evidence)

    def _plan(self, evidence: Evidence) -> tuple[Case, Repair]:
        with self._reporter.step("Looking for the smallest repair"):
            return planning.plan(self._case, self._environ, evidence)

    def _show(self, case: Case, repair: Repair) -> Changes:
        difference = changes(self._case.survey.stack, repair.stack)
        announce.show_repair(self._reporter, self._prefix, repair, difference)
        announce.warn_of_lost_cuda(case, repair)
        return difference

    def _repair_in_place(self, case: Case, repair: Repair, evidence: Evidence) -> FixResult:
        """One fault can hide the next. Each round starts from the environment as it was."""
        prefix, reporter = self._prefix, self._reporter
        tried: list[tuple[int, Repair]] = []  # each with the number of imports that it left failing
        is_final = False
        while True:
            difference = self._show(case, repair)
            reporter.ask(f"this changes {prefix}, and is taken back unless it passes the proof")
            with in_place.repaired(case, repair, self._host) as trial:
                now, imports = self._try(prefix, self._environ, difference)
                learnt: list[Problem] = []
                if imports.failures and not is_final and len(tried) < _MOST_ROUNDS:
                    learnt = _newly_learnt(now, imports, evidence)
                is_the_best = all(len(imports.failures) < count for count, _ in tried)
                if is_final or (is_the_best and not learnt):
                    report, has_passed = self._prove(now, self._environ, imports)
                    if has_passed:
                        trial.commit()
                    break
            announce.show_errors(reporter, imports.findings)
            discard_logs(imports.logs)
            tried.append((len(imports.failures), repair))
            evidence = replace(evidence, learnt=(*evidence.learnt, *learnt))
            if learnt:
                case, repair = self._plan(evidence)
            if any(repair == earlier for _, earlier in tried):
                repair, is_final = min(tried, key=lambda each: each[0])[1], True

        if not has_passed:
            return self._result(report, "taken-back", changes=difference)
        announce.show_kept(reporter, prefix, repair)
        return self._result(report, "repaired", changes=difference)

    def _rebuild(self, reason: str) -> FixResult:
        case, reporter, wish = self._case, self._reporter, self._wish
        announce.show_errors(reporter, self._known)
        reporter.notice(f"A new environment is needed in place of {self._prefix}: {reason}.")
        try:
            beside = fix_beside.plan_beside(case, wish.request, wish.new_place, reporter)
        except Unfit as error:
            reporter.warning(f"none can be made from the same packages: {error}")
            return self._result(self._untried())
        difference = beside.changes
        show_changes(reporter, beside.prefix, difference)
        places = {"new_prefix": beside.prefix, "lock": beside.lock_file}
        if wish.is_dry_run:
            return self._result(self._untried(), outcome="planned", changes=difference, **places)
        reporter.ask(f"this makes {beside.prefix}, and leaves {self._prefix} as it is")
        with fix_beside.installed(case, beside, self._host) as change:
            environ = self._shell.cleaned(os.environ)  # without what activates the old one
            now, imports = self._try(beside.prefix, environ, difference)
            report, has_passed = self._prove(now, environ, imports)
            if not has_passed:
                return self._result(report, outcome="taken-back", changes=difference)
            change.commit()
        lacking = [Skipped("what the new environment lacks", line) for line in beside.left_out]
        report = replace(report, skipped=(*report.skipped, *lacking))
        return self._result(report, outcome="rebuilt", changes=difference, **places)

    def _try(
        self, prefix: Path, environ: Mapping[str, str], difference: Changes
    ) -> tuple[Case, ImportResults]:
        """The environment as it is now, and its imports."""
        now = replace(self._case, survey=survey(prefix, environ))
        gone = set(map(now.pypi_name, difference.removed)) - now.survey.in_effect.keys()
        return now, self._prover.imports(prefix, environ, gone)

    def _prove(
        self, now: Case, environ: Mapping[str, str], imports: ImportResults
    ) -> tuple[Report, bool]:
        """A package that failed before too is reported, but is no reason to go back."""
        case = self._case
        proof = self._prover.prove(now.survey.prefix, environ, imports)
        errors = [*errors_among(now.examination.findings), *proof.errors]
        is_sound = all(map(administrator.needs_administrator, errors))
        was_for_imports_alone = self._failing and not (
            errors_among(case.examination.findings) or self._wish.new_place
        )
        if was_for_imports_alone:
            has_passed = is_sound and proof.failing < self._failing.keys()
        else:
            has_passed = is_sound and proof.failing <= self._failing.keys()
        if has_passed and proof.failing:
            names = join_names(sorted(proof.failing))
            self._reporter.notice(f"{names} could not be imported before the repair either.")

        findings = ranked([*self._of_the_shell, *proof.report.findings, *now.examination.findings])
        return replace(proof.report, findings=findings), has_passed

    def _untried(self) -> Report:
        return Report.without_stages("unknown", self._known)

    def _result(self, report: Report, outcome: Outcome = "unchanged", **more: Any) -> FixResult:
        """The findings lose their command, which would be this one."""
        findings = tuple(replace(each, command=None) for each in report.findings)
        if not report.stages or any(stage.status == "fail" for stage in report.stages):
            of_the_shell = {each.id for each in self._of_the_shell}
            findings = tuple(
                unproved(each) if each.id in of_the_shell else each for each in findings
            )
        left = findings
        if outcome == "planned":
            left = tuple(filter(administrator.needs_administrator, findings))
        return FixResult(
            **vars(replace(report, findings=findings)),
            prefix=self._prefix,
            outcome=outcome,
            found=tuple(replace(each, command=None) for each in errors_among(self._known)),
            message_for_administrator=administrator.message(left, self._case.machines),
            **more,
        )


def _newly_learnt(now: Case, imports: ImportResults, evidence: Evidence) -> list[Problem]:
    """The ways out of the imports that still fail, as far as they have not been tried."""
    seen = {trouble.finding.evidence for trouble in evidence.learnt}
    for troubles in (symptoms.of_imports(now, imports.failures), guesses(now, imports)):
        new = [each for each in troubles if each.finding.evidence not in seen]
        if new:
            # They are about packages that the repair replaces, so that must not end them.
            return [replace(each, ends_with=()) for each in new]
    return []
