"""The burn-in that ends `up` and the commands that change an environment."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.base.progress import Progress
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import GPU_STAGES, Report
from envfix.burnin.requirements.outcome import ImportResults, ImportTargets
from envfix.burnin.requirements.stage import RequirementsStage
from envfix.burnin.session import burn_in
from envfix.burnin.smoke import with_smoke
from envfix.host.model import Host
from envfix.install.proof import PassedStages, read_proof
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped, errors_among
from envfix.lock.model import Lock


@dataclass(frozen=True)
class Proved:
    report: Report
    proof: PassedStages
    tried: ImportResults | None  # None where nothing was asked for
    stack_errors: tuple[Finding, ...]  # those of the ranks' own stages

    @property
    def failing(self) -> frozenset[str]:
        """The requirements that cannot be imported."""
        return frozenset(self.tried.failures if self.tried else ())

    @property
    def has_failed(self) -> bool:
        return bool(errors_among(self.report.findings))

    @property
    def torch_fails(self) -> bool:
        return any((each.name, each.status) == ("import", "fail") for each in self.report.stages)


@dataclass(frozen=True)
class Prover:
    db: Database
    prefix: Path
    host: Host
    machines: Sequence[Host]  # the target, which need not be `host`
    options: BurninOptions
    progress: Progress
    smoke: str | None = None  # the project's own proof

    def prove(self, lock: Lock, wanted: ImportTargets, *, only_affected: bool) -> Proved:
        """With `only_affected`, leaves out the stages and imports whose last pass still holds."""
        is_for_gpus = lock.meta.cpu_reason is None
        on_gpus = is_for_gpus and self._has_the_targets_gpus()
        options = self.options if on_gpus else replace(self.options, gpus=0)
        machine = self._machine(options)
        earlier = read_proof(self.prefix) if only_affected else PassedStages()
        holds = earlier.machine == machine and not options.duration
        stages = dict(earlier.stages) if holds else {}
        options = replace(options, proven=frozenset(stages))

        tried = self.try_requirements(wanted, options) if wanted else None
        if tried and tried.has_failed:
            # Only `import` is worth its time now: it tells whether torch itself is at fault.
            options = replace(options, stages=())
        report = burn_in(self.db, self.host, self.prefix, options, os.environ, self.progress)
        stack_errors = errors_among(report.findings)
        if is_for_gpus and not on_gpus:
            untried = Skipped(GPU_STAGES, "not proven on GPUs: the target's GPUs are not here")
            report = replace(report, skipped=(*report.skipped, untried))
        if tried:
            report = tried.joined_to(report)
            stages |= tried.passes
        if self.smoke:
            report = with_smoke(report, self.smoke, self.prefix, options, os.environ, self.progress)
        proof = (
            PassedStages()
            if stack_errors
            else PassedStages(machine, stages | report.modules_sought)
        )
        return Proved(report, proof, tried, tuple(stack_errors))

    def try_requirements(self, wanted: ImportTargets, options: BurninOptions) -> ImportResults:
        stage = RequirementsStage(self.db, self.host, self.prefix, wanted, options, os.environ)
        return stage.run(self.progress)

    def command_for_gpu_node(self) -> str:
        command = ["envfix", "burnin", "-p", str(self.prefix)]
        if self.options.gpus:
            command += ["--gpus", str(self.options.gpus)]
        return shlex.join(command)

    def _machine(self, options: BurninOptions) -> str:
        """A pass on one machine says nothing of another's limits."""
        host = self.host
        gpus = [gpu.label for gpu in host.usable_gpus]
        return repr(
            [host.hostname, host.driver, gpus, options.gpus, options.ranks, str(self.prefix)]
        )

    def _has_the_targets_gpus(self) -> bool:
        """True also behind a broken driver, which the burn-in is to report."""
        if self.host in self.machines:
            return bool(self.host.gpus) or self.host.driver_broken
        wanted = {gpu.compute_capability for machine in self.machines for gpu in machine.gpus}
        here = {gpu.compute_capability for gpu in self.host.gpus}
        return bool(here) and (here <= wanted or not wanted)
