"""Takes the ranks through the stages, and turns what happens into findings."""

import contextlib
import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

from envfix.base.errors import BadInput
from envfix.base.progress import Progress
from envfix.burnin import (
    capacity,
    causes,
    data_findings,
    leftovers,
    observations,
    processes,
    report,
    transports,
)
from envfix.burnin.plan import IMPORT, Setup, Step, stages_to_prove, steps_after_import
from envfix.burnin.ranks import Ranks, StepFailure, StepResult
from envfix.burnin.triage import TriageTrial, triage
from envfix.environment.package import with_build_facts
from envfix.host.model import Host
from envfix.knowledge.advisory import Stage, StartMethod
from envfix.knowledge.conditions import Situation
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped, errors_among
from envfix.packages.accelerator import Unsupported, accelerator_of
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import major_minor


class Supervisor:
    def __init__(
        self,
        db: Database,
        situation: Situation,
        host: Host,
        setup: Setup,
        folder: Path,
        progress: Progress,
    ) -> None:
        """`host` has only the GPUs that the ranks use."""
        self._db, self._host, self._setup = db, host, setup
        self._folder, self._progress = folder, progress
        self.situation = situation
        self._ranks: Ranks | None = None
        self._launches = itertools.count(1)
        self.stages: list[report.StageReport] = []
        self.findings: list[Finding] = []
        self.skipped: list[Skipped] = []
        self.passed: set[str] = set(setup.options.proven)
        self.devices: tuple[str, ...] = ()
        self._sought: dict[str, set[str]] = {}
        self._warned: set[str] = set()

    def run(self) -> None:
        proven = self._setup.options.proven
        if not stages_to_prove(self._setup):
            self.stages += (
                report.passed_before(each) for each in get_args(Stage) if each in proven
            )
            return
        with contextlib.closing(self):
            imported = self._step(IMPORT)
            default: StartMethod = (
                imported.figures[0]["default_start_method"] if imported.figures else "fork"
            )
            for stage in get_args(Stage):
                if stage == "dataloader" and self._setup.options.dataset and not self._has_failed():
                    self._take_on_the_users_loader(default)
                for step in steps_after_import(self._setup, default):
                    if step.stage == stage:
                        self._take(step)

    def _has_failed(self) -> bool:
        return any(stage.status == "fail" for stage in self.stages)

    def _take(self, step: Step) -> None:
        if self._has_failed():
            if step.name not in (stage.name for stage in self.stages):
                self.stages.append(report.not_run(step))
        elif step.stage in self._setup.options.proven:
            self.stages.append(report.passed_before(step.name))
        else:
            self._step(step)

    def _take_on_the_users_loader(self, default: StartMethod) -> None:
        options = self._setup.options
        step = Step("dataloader", options.start_method or default, task="describe")
        with self._progress.step(f"Burn-in: building {options.dataset}"):
            result = self._attempt(self._setup, step)
        if result.failure:
            self._failed(result, result.failure)
        else:
            self._setup = replace(self._setup, options=options.like_loader(result.figures[0]))
            assert self._ranks
            self._ranks.setup = self._setup

    def modules_sought(self) -> dict[str, tuple[str, ...]]:
        """For each stage that passed without a warning."""
        clean = self._sought.keys() - self._warned
        return {stage: tuple(sorted(self._sought[stage])) for stage in clean}

    def close(self) -> None:
        if self._ranks:
            ranks, self._ranks = self._ranks, None
            self.findings += leftovers.unkillable(ranks.close())

    def _step(self, step: Step) -> StepResult:
        held = self._shared_memory() if step.stage == "teardown" else set()
        with self._progress.step(f"Burn-in: {step.name}"):
            result = self._attempt(self._setup, step)
        if result.failure:
            self._failed(result, result.failure)
            return result
        if step.stage == "compile" and not result.figures[0]["compiled"]:
            self.skipped.append(Skipped("compile", "torch.compile came with torch 2.0"))
            self.stages.append(report.not_run(step))
            return result
        found = self._observe(result, held)
        self.findings += found
        self._sought.setdefault(step.stage, set()).update(result.sought)
        if found:
            self._warned.add(step.stage)
        stage = report.passed(result, warned=bool(found))
        self.stages.append(replace(stage, status="fail") if errors_among(found) else stage)
        if not step.optional:
            self.passed.add(step.stage)
        return result

    def _attempt(self, setup: Setup, step: Step) -> StepResult:
        """Fresh ranks first get to where a step finds them: torch loaded, threads started."""
        if self._ranks and self._ranks.count != step.processes(setup):
            self._ranks.dismiss()
            self.close()
        if self._ranks is None:
            folder = self._folder / f"launch{next(self._launches)}"
            is_fatal = partial(causes.is_fatal, self._db, self.situation)
            self._ranks = Ranks(setup, step.processes(setup), folder, is_fatal)
            before = [IMPORT, Step("compute", optional=True)]
            if step.stage == "teardown":
                before.append(Step("collectives"))
            for earlier in itertools.takewhile(lambda each: each.stage != step.stage, before):
                if (result := self._ranks.run(earlier)).failure:
                    return replace(result, step=step)
        return self._ranks.run(step)

    def _shared_memory(self) -> set[int]:
        members = processes.members(self._ranks.folder, self._ranks.pids) if self._ranks else []
        return {inode for process in members for inode in processes.shm_inodes(process)}

    def _observe(self, result: StepResult, held: set[int]) -> list[Finding]:
        db, step = self._db, result.step
        if step.stage == "import":
            if result.figures[0].get("too_old"):
                raise BadInput(
                    "the burn-in needs torch 1.6 or later,"
                    f" not {result.figures[0]['versions']['torch']}"
                )
            found = list(observations.import_findings(db, self.situation, self._setup, result))
            self.devices = tuple(figures["device"] for figures in result.figures)
            self._learn(result.figures[0]["versions"], Path(result.figures[0]["torch_path"]))
            return found
        if step.task == "scan":
            return list(data_findings.of_scan(db, result, self._folder))
        if step.stage == "dataloader" and not step.optional:
            found = list(capacity.capacity_findings(db, self._setup, self._host.limits, result))
            found += data_findings.of_epochs(db, result)
            return [*found, *observations.affinity_findings(db, self.situation, result)]
        if step.stage == "collectives":
            bandwidth = result.figures[0]["bus_gb_per_second"]
            ways = result.transports
            return list(transports.link_findings(self._host, self._setup, ways, bandwidth))
        if step.stage == "ddp":
            return list(observations.straggler_findings(result, self._setup))
        if step.stage == "teardown" and self._ranks:
            return leftovers.leftovers(self._ranks, held)
        return []

    def _learn(self, loaded: dict[str, str], torch_folder: Path) -> None:
        """What was imported counts, where it came from outside the environment."""
        stack = self.situation.stack
        for name, number in loaded.items():
            known = self._db.packages_of(stack, name)
            imported = Package(name, number, origin=PYPI)
            if name == "torch":
                imported = with_build_facts(imported, torch_folder)
            if not known or _is_another(imported, known[0]):
                others = (package for package in stack.packages if package not in known)
                stack = Stack((imported, *others))
        self.situation = replace(self.situation, stack=stack)

    def _failed(self, result: StepResult, failure: StepFailure) -> None:
        step, setup = result.step, self._setup
        self.close()
        self._warned.add(step.stage)
        diagnosis = causes.diagnose(self._db, self.situation, setup, step, failure)
        finding = diagnosis.finding
        # A wrong batch or a signal from outside has nothing to do with the start method.
        tolerable = (
            step.optional
            and finding.cause not in ("wrong-result", "killed", "host-oom")
            and not failure.stopped
        )
        trials: list[TriageTrial] = []
        if setup.options.triage and (not tolerable or failure.outcome == "stall"):
            self._progress.notice(
                f"The {step.name} stage failed ({finding.cause}): {failure.evidence[0]}"
            )
            finding, trials = triage(diagnosis, setup, step, self._rerun)
        if finding.cause == "shm-exhausted" and result.usage.batch_bytes:
            needed = capacity.shm_evidence(setup, self._host.limits, result.usage.batch_bytes)
            finding = replace(finding, evidence=(needed, *finding.evidence))
        if tolerable:
            note = f"this happens under {step.start_method}, which the job uses only if it asks to"
            cause = "start-method" if finding.cause in ("unknown", "user-code") else finding.cause
            finding = replace(
                finding, cause=cause, severity="warning", evidence=(*finding.evidence, note)
            )
        self.findings.insert(0, finding)
        stage = report.failed(result, finding)
        self.stages.append(
            replace(stage, status="warn" if tolerable else "fail", triage=tuple(trials))
        )

    def _rerun(self, title: str, setup: Setup, step: Step) -> bool:
        with self._progress.step(f"Triage: {step.name} {title}"), contextlib.closing(self):
            return self._attempt(setup, step).failure is None


def _is_another(imported: Package, installed: Package) -> bool:
    """Whether it is of another release, or for another maker's GPUs."""
    accelerator = accelerator_of(imported)
    if isinstance(accelerator, Unsupported) and accelerator != accelerator_of(installed):
        return True
    return major_minor(imported.version) != major_minor(installed.version)
