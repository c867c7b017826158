"""The proof of an environment: its requirements import, it passes the burn-in, and --smoke runs."""

import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path

from envfix.base.progress import Progress
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import GPU_STAGES, Report
from envfix.burnin.requirements.importing import OWN_COMMAND, ImportFailure
from envfix.burnin.requirements.outcome import ImportResults, ImportTargets
from envfix.burnin.requirements.stage import RequirementsStage
from envfix.burnin.session import burn_in
from envfix.burnin.smoke import SMOKE, SmokeRun, run_smoke, with_smoke
from envfix.environment import activation
from envfix.host.model import Host
from envfix.install.passed_stages import PassedStages, read_proof
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped, errors_among, ranked
from envfix.repair.conditions import Conditions, conditions_of
from envfix.repair.faults import Faults


@dataclass(frozen=True)
class Proof:
    faults: Faults = field(default_factory=Faults)
    report: Report = field(default_factory=lambda: Report.without_stages("unknown", ()))
    imports: ImportResults | None = None  # None where there was nothing to import
    stack_errors: tuple[Finding, ...] = ()  # of the burn-in's ranks alone
    passed: PassedStages = field(default_factory=PassedStages)  # for a later proof to leave out
    smoke: SmokeRun | None = None  # if it has run with the imports

    @property
    def failures(self) -> dict[str, ImportFailure]:
        """By requirement. The user's own comes first."""
        own = {OWN_COMMAND: self.smoke.failure} if self.smoke and self.smoke.failure else {}
        return own | (self.imports.failures if self.imports else {})

    @property
    def early_findings(self) -> tuple[Finding, ...]:
        """Of the first half of a proof."""
        parts = (self.smoke, self.imports)
        return tuple(finding for part in parts if part for finding in part.findings)

    def discard_logs(self) -> None:
        if self.smoke:
            self.smoke.discard_logs()
        for folder in filter(None, (self.report.logs, self.imports.logs if self.imports else None)):
            shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class Prover:
    db: Database
    prefix: Path
    host: Host
    options: BurninOptions
    environ: Mapping[str, str]
    progress: Progress
    not_on_gpus: str | None = None  # why the GPUs that the environment is for cannot be tried
    smoke: str | None = None  # the project's own proof
    mends_smoke: bool = False  # it is the line that fails, so it runs with the imports, and always
    failed_targets: set[str] = field(default_factory=set)  # in any proof of this command

    def prove(
        self,
        targets: ImportTargets | None,
        found: Sequence[Finding] = (),
        *,
        only_affected: bool = False,
        goes_on: Callable[[Faults], bool] = lambda faults: False,
    ) -> Proof:
        """Imports the targets, and burns in. `found` is what `check` says of the environment.

        If an import fails, only the burn-in's own `import` stage runs, to tell whether torch is at
        fault, unless `goes_on` says that the rest is worth its time. With `only_affected`, the
        stages and imports are left out whose last pass still holds.
        """
        so_far = self.try_imports(targets, found, only_affected=only_affected)
        has_failed = bool(so_far.failures or (so_far.imports and so_far.imports.has_failed))
        return self.burn_in(so_far, stops_early=has_failed and not goes_on(so_far.faults))

    def try_imports(
        self,
        targets: ImportTargets | None,
        found: Sequence[Finding] = (),
        *,
        only_affected: bool = False,
    ) -> Proof:
        """The first half of a proof."""
        passed = self._still_passed() if only_affected else PassedStages()
        imports = None
        if targets is not None:
            options = self._options(passed)
            targets = replace(targets, failed_before=frozenset(self.failed_targets))
            stage = RequirementsStage(
                self.db, self.host, self.prefix, targets, options, self.environ
            )
            imports = stage.run(self.progress)
            self.failed_targets.update(each.target for each in imports.failures.values())
        report = Report.without_stages("unknown", found)
        return self.with_own_failure(Proof(report=report, imports=imports, passed=passed))

    def with_own_failure(self, so_far: Proof) -> Proof:
        """Runs the line that is to be mended, if there is one."""
        if self.smoke and self.mends_smoke:
            environ = activation.activated(self.prefix, self.environ)
            with self.progress.step(f"Burn-in: {SMOKE}"):
                smoke = run_smoke(
                    self.db, self.smoke, self.options, environ, lacks_gpus=bool(self.not_on_gpus)
                )
            so_far = replace(so_far, smoke=smoke)
        return replace(so_far, faults=self._faults(so_far, so_far.report.findings))

    def burn_in(self, so_far: Proof, *, stops_early: bool = False) -> Proof:
        """The second half of a proof. `so_far` is from `try_imports`."""
        imports, options = so_far.imports, self._options(so_far.passed)
        if stops_early:
            options = replace(options, stages=())
        installed = self._installed()
        report = burn_in(self.db, self.host, self.prefix, options, self.environ, self.progress)
        stack_errors = tuple(errors_among(report.findings))
        if self.not_on_gpus:
            untried = Skipped(GPU_STAGES, f"not proven on GPUs: {self.not_on_gpus}")
            report = replace(report, skipped=(*report.skipped, untried))
        if (oldest := so_far.passed.oldest) is not None:
            proved_at = datetime.fromtimestamp(oldest, timezone.utc).isoformat()
            report = replace(report, rest_proved_at=proved_at)
        stages = report.modules_sought
        if imports:
            report, stages = imports.joined_to(report), stages | imports.passes
        if self.smoke and not so_far.smoke:
            report = with_smoke(
                report, self.smoke, self.prefix, options, self.environ, self.progress
            )
        found = so_far.report.findings
        of_imports = imports.findings if imports else ()
        others = [each for each in report.findings if each not in of_imports]
        faults = replace(
            self._faults(so_far, [*found, *stack_errors, *others]),
            torch_fails=("import", "fail") in [(each.name, each.status) for each in report.stages],
            stopped_early=stops_early,
        )
        if so_far.smoke:
            report = so_far.smoke.joined_to(report)
        if found:
            report = replace(report, findings=ranked([*report.findings, *found]))
        passed = PassedStages()
        # --smoke may run pip, and so may the user meanwhile.
        if so_far.passed.machine and not stack_errors and self._installed() == installed:
            warned = [stage.name for stage in report.stages if stage.status == "warn"]
            passed = so_far.passed.without(warned).with_passes(stages, int(time.time()))
            passed = passed.independent_of(self._conditions().outside_modules)
        return Proof(faults, report, imports, stack_errors, passed, so_far.smoke)

    def _options(self, passed: PassedStages) -> BurninOptions:
        gpus = 0 if self.not_on_gpus else self.options.gpus
        return replace(self.options, gpus=gpus, proven=frozenset(passed.stages))

    def _still_passed(self) -> PassedStages:
        passed, conditions = read_proof(self.prefix), self._conditions()
        if passed.machine != conditions.key or self.options.duration:
            return PassedStages(conditions.key)
        return passed.independent_of(conditions.outside_modules)

    def _conditions(self) -> Conditions:
        options = self._options(PassedStages())
        return conditions_of(self.prefix, self.host, options, self.environ, self.db.about.edition)

    def _installed(self) -> set[Path]:
        patterns = ("conda-meta/*.json", "lib/python*/site-packages/*-info")
        return {path for pattern in patterns for path in self.prefix.glob(pattern)}

    def _faults(self, so_far: Proof, findings: Iterable[Finding]) -> Faults:
        errors, imports = errors_among(findings), so_far.imports
        return Faults(
            imports={name: failure.complaint for name, failure in so_far.failures.items()},
            import_errors=frozenset(
                each.id for each in errors_among(imports.findings if imports else ())
            ),
            errors=frozenset(each.id for each in errors if not self.db.needs_root(each)),
            machine_errors=frozenset(each.id for each in errors if self.db.needs_root(each)),
        )


def why_not_on_gpus(
    db: Database, host: Host, machines: Sequence[Host], found: Sequence[Finding] = ()
) -> str | None:
    """For an environment that is for GPUs. `found` is what `check` says of it on `machines`."""
    if host not in machines:
        return "the target's GPUs are not here"
    if any(db.needs_root(each) and each.cause != "shm-exhausted" for each in errors_among(found)):
        return "they need an administrator first"
    if not host.gpus and not host.driver_broken:  # a broken driver is for the burn-in to report
        return "no GPU is visible here"
    return None
