"""A whole burn-in: decides where it runs, supervises it, and adds what is known without running."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envfix.base.progress import Progress
from envfix.base.text import plural
from envfix.burnin.keeper import keeper
from envfix.burnin.plan import BurninOptions, OutOfTime, Setup, stages_to_prove
from envfix.burnin.report import GPU_STAGES, Report
from envfix.burnin.supervisor import Supervisor
from envfix.check import commands
from envfix.check.assess import Assessment, assess, not_nvidia
from envfix.check.damage import with_damage
from envfix.check.events import event_findings
from envfix.check.examination import Examination
from envfix.check.fit import build_in
from envfix.environment import activation
from envfix.environment.prefix import python_of
from envfix.environment.survey import survey
from envfix.host.limits import read_limits
from envfix.host.model import Host
from envfix.host.watch import GpuWatch
from envfix.knowledge.conditions import Situation
from envfix.knowledge.database import Database
from envfix.knowledge.facts import facts_of
from envfix.knowledge.finding import Finding, Skipped, errors_among, ranked
from envfix.packages.accelerator import Unsupported
from envfix.packages.stack import Stack


def burn_in(
    db: Database,
    host: Host,
    prefix: Path,
    options: BurninOptions,
    environ: Mapping[str, str],
    progress: Progress,
) -> Report:
    with BurninSession(db, host, prefix, options, environ, progress) as session:
        return session.run()


class BurninSession(contextlib.ExitStack):
    """While it is open, its folder exists and a keeper guards whatever is started there."""

    def __init__(
        self,
        db: Database,
        host: Host,
        prefix: Path,
        options: BurninOptions,
        environ: Mapping[str, str],
        progress: Progress,
    ) -> None:
        super().__init__()
        prefix = prefix.resolve()
        python_of(prefix)
        environ = activation.activated(prefix, environ, options.within_deadline(activation.TIMEOUT))
        self._survey = survey(prefix, environ)
        stack = self._survey.stack
        self.db, self.progress = db, progress
        self._host = replace(host, limits=read_limits(environ)[0])
        gpus = len(host.usable_gpus) if options.gpus is None else options.gpus
        # Ranks take the first GPUs that CUDA shows. A fault in a later one is not this job's.
        self.used = replace(self._host, gpus=host.gpus[: options.gpus])
        # Where nobody asked for the CPU, a driver that shows no GPU is to be judged too.
        self._gpus_to_judge = gpus or options.gpus
        self.situation = Situation(facts_of(self.used, self._gpus_to_judge), stack, environ)
        taken = self.used.gpus[:gpus]
        setup = Setup(
            python_of(prefix),
            environ,
            gpus,
            options,
            shared_gpus=tuple(rank for rank, gpu in enumerate(taken) if gpu.processes),
            has_exclusive_gpus=any(gpu.compute_mode != "default" for gpu in taken),
        )
        self._changed = _launcher_variables(setup) | _same_gpus_as_nvml(host, gpus)
        variables = {
            name: value for name, value in (environ | self._changed).items() if value is not None
        }
        self.setup = replace(setup, environ=variables)
        self._is_deaf = False  # to Xid events
        self.keep_logs = options.log_dir is not None
        if options.log_dir:
            options.log_dir.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="envfix-burnin-", dir=options.log_dir)).resolve()
        self.callback(self._discard_logs)
        self.enter_context(keeper(self.folder, keep_logs=self.keep_logs))

    def _discard_logs(self) -> None:
        if not self.keep_logs:
            shutil.rmtree(self.folder, ignore_errors=True)

    def run(self) -> Report:
        db, setup = self.db, self.setup
        if obstacles := self._obstacles():
            return Report.without_stages("nccl", self._shown(obstacles))
        supervisor = Supervisor(db, self.situation, self.used, setup, self.folder, self.progress)
        try:
            with self.watched() as happened:
                supervisor.run()
        except OutOfTime as late:
            late.findings = (*happened, *supervisor.findings)
            raise
        if self._is_deaf and "ddp" in supervisor.passed:
            self.progress.notice("NVML does not report Xid events here, so none could be seen.")
        standing = [
            finding
            for finding in self._assess(supervisor.situation.stack).findings
            if _still_stands(db, finding, supervisor)
        ]
        if any(stage.status in ("fail", "warn") for stage in supervisor.stages):
            self.keep_logs = True
        return Report(
            backend=setup.backend,
            devices=supervisor.devices,
            stages=tuple(supervisor.stages),
            findings=self._shown([*happened, *supervisor.findings, *standing]),
            skipped=(*self._skipped(supervisor.situation.stack), *supervisor.skipped),
            changed_variables=self._changed if stages_to_prove(setup) else {},
            modules_sought=supervisor.modules_sought(),
            logs=str(self.folder) if self.keep_logs else None,
        )

    def _shown(self, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        """Reinstalling does not help where the package at fault is not the environment's."""
        outside: list[Finding] = []
        if errors_among(findings) and self._survey.intruders:
            gpus, environ = self._gpus_to_judge, self.situation.environ
            examination = Examination(self.db, self._survey, [self.used], gpus, environ)
            outside = errors_among(examination.from_outside)
        findings = with_damage(self.db, self._survey.environment, findings)
        return tuple(
            commands.for_prefix(self.db, ranked([*outside, *findings]), self._survey.prefix, ())
        )

    def _assess(self, stack: Stack) -> Assessment:
        return assess(self.db, stack, [self.used], self._gpus_to_judge, self.situation.environ)

    def _obstacles(self) -> list[Finding]:
        """Why the GPUs asked for cannot be tried at all. The CPU is never used in their place."""
        host, asked = self._host, self.setup.options.gpus
        if asked == 0:
            return []
        known = self._assess(self.situation.stack).findings
        wanted = len(host.gpus) if asked is None else asked
        usable = host.usable_gpus
        if len(usable) < wanted or any(gpu not in usable for gpu in host.gpus[:wanted]):
            evidence = [f"{plural(wanted, 'GPU')} wanted, and {len(usable)} usable"]
            if host.driver_state == "absent":
                evidence.append("there is no NVIDIA driver")
            if host.hidden_gpus:
                evidence.append(f"CUDA_VISIBLE_DEVICES hides {host.hidden_gpus}")
            too_few = self.db.advisories["too-few-gpus"].finding(evidence)
            # What is wrong with a GPU explains the shortage. What is wrong with torch comes after.
            of_torch = [finding for finding in known if finding.cause == "cpu-only-build"]
            of_host = [
                finding for finding in known if finding not in of_torch and finding.id != too_few.id
            ]
            return [*of_host, too_few, *of_torch]
        is_cpu_only = any(finding.cause == "cpu-only-build" for finding in known)
        return list(known) if host.driver_broken or is_cpu_only else []

    @contextlib.contextmanager
    def watched(self) -> Iterator[list[Finding]]:
        """However the block ends, the list then holds what NVML saw happen to the GPUs in it."""
        happened: list[Finding] = []
        indices = [gpu.index for gpu in self.used.gpus if gpu.index is not None]
        if not indices:
            yield happened
            return
        watch = GpuWatch(indices)
        try:
            yield happened
        finally:
            watch.close()
            self._is_deaf = not watch.events.hears_xids
            happened += event_findings(self.db, self._host, self.used.gpus, watch.events)

    def _skipped(self, stack: Stack) -> Iterator[Skipped]:
        options = self.setup.options
        build = build_in(self.db, stack, self._host.platform)
        if build and isinstance(build.accelerator, Unsupported):
            yield not_nvidia(build)
        elif build and build.toolkit and options.gpus is None and not self.setup.gpus:
            reason = f"not proven on GPUs: {build} is installed, but no GPU is visible here"
            yield Skipped(GPU_STAGES, reason)
        if "gpu-to-gpu" in (options.stages or ()) and self.setup.gpus < 2:
            yield Skipped("gpu-to-gpu", "the stage was asked for, and needs two GPUs")


def _launcher_variables(setup: Setup) -> dict[str, str | None]:
    """The ranks are started as torchrun would start them, also where envfix runs under it."""
    changed: dict[str, str | None] = {}
    if setup.ranks > 1 and "OMP_NUM_THREADS" not in setup.environ:
        changed["OMP_NUM_THREADS"] = "1"
    if "TORCHELASTIC_USE_AGENT_STORE" in setup.environ:
        changed["TORCHELASTIC_USE_AGENT_STORE"] = None
    return changed


def _same_gpus_as_nvml(host: Host, count: int) -> dict[str, str]:
    """Among mixed models CUDA puts the fastest first, and NVML would watch other GPUs."""
    uuids = [gpu.uuid for gpu in host.gpus if gpu.uuid and not gpu.mig]
    is_mixed = len({gpu.name for gpu in host.gpus}) > 1
    if count and is_mixed and len(uuids) == len(host.gpus):
        return {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}
    return {}


def _still_stands(db: Database, finding: Finding, supervisor: Supervisor) -> bool:
    """False for a warning that this run has put to the test, with either result."""
    if finding.severity == "error":
        return True
    stages = {stage for symptom in db.advisories[finding.id].symptoms for stage in symptom.stages}
    is_disproved = bool(stages) and stages <= supervisor.passed
    is_proved = any(found.cause == finding.cause for found in supervisor.findings)
    return not (is_disproved or is_proved)
