"""The burn-in that ends `up` and the commands that change an environment."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.advice.database import Database
from envfix.advice.finding import Skipped, errors_among
from envfix.burnin.plan import Options
from envfix.burnin.report import Report
from envfix.burnin.session import burn_in
from envfix.host.model import Host
from envfix.install.proof import Proof, read_proof
from envfix.lock.model import Lock
from envfix.progress import Progress


@dataclass(frozen=True)
class Prover:
    db: Database
    prefix: Path
    host: Host
    machines: Sequence[Host]  # the target, which need not be `host`
    options: Options
    progress: Progress

    def prove(self, lock: Lock, *, only_affected: bool) -> tuple[Report, Proof]:
        """With `only_affected`, leaves out the stages whose last pass still holds."""
        is_for_gpus = lock.meta.cpu_reason is None
        on_gpus = is_for_gpus and self._has_the_targets_gpus()
        options = self.options if on_gpus else replace(self.options, gpus=0)
        machine, earlier = (
            self._machine(options),
            read_proof(self.prefix) if only_affected else Proof(),
        )
        holds = earlier.machine == machine and not options.duration
        stages = dict(earlier.stages) if holds else {}
        options = replace(options, proven=frozenset(stages))
        report = burn_in(self.db, self.host, self.prefix, options, os.environ, self.progress)
        if is_for_gpus and not on_gpus:
            untried = Skipped("GPU stages", "not proven on GPUs: the target's GPUs are not here")
            report = replace(report, skipped=(*report.skipped, untried))
        if errors_among(report.findings):
            return report, Proof()
        return report, Proof(machine, stages | report.modules_sought)

    def command_for_gpu_node(self) -> str:
        command = ["envfix", "burnin", "-p", str(self.prefix)]
        if self.options.gpus:
            command += ["--gpus", str(self.options.gpus)]
        return shlex.join(command)

    def _machine(self, options: Options) -> str:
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
