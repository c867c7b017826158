"""What a burn-in is asked to do."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final, Literal, get_args

from envfix.knowledge.advisory import Stage, StartMethod
from envfix.knowledge.finding import Finding

REQUIREMENTS: Final = "requirements"
AnyStage = Literal[Stage, "requirements"]  # those of the ranks, and the one that has none

_MOST_PEERS = 8  # that CUDA gives a GPU without NVSwitch


@dataclass(frozen=True)
class BurninOptions:
    gpus: int | None = None
    ranks: int = 2
    duration: float = 0
    stall_timeout: float = 60
    import_timeout: float = 600
    join_timeout: float | None = None  # None for the stall timeout
    workers: int = 2
    batch_size: int = 32
    sample_shape: tuple[int, ...] = (3, 224, 224)
    dataset: str | None = None
    start_method: StartMethod | None = None
    sharing_strategy: str | None = None
    triage: bool = True
    log_dir: Path | None = None
    stages: tuple[AnyStage, ...] | None = None  # None for all; `import` always runs
    proven: frozenset[str] = frozenset()  # stages whose earlier pass still holds
    deadline: float | None = None  # on the monotonic clock; past it, the run raises OutOfTime
    prefetch: int = 2  # batches for each worker
    given: frozenset[str] = frozenset()  # the options that go before those of the user's loader
    scan: bool = False
    compile: bool = False
    brief: bool = False  # as a health check must be

    def like_loader(self, settings: Mapping[str, Any]) -> "BurninOptions":
        """With the settings of the user's DataLoader, which have these options' names."""
        known = {name: value for name, value in settings.items() if value is not None}
        return replace(self, **{name: known[name] for name in known.keys() - self.given})

    def asks_for(self, stage: AnyStage) -> bool:
        if stage == "compile":
            return self.compile or stage in (self.stages or ())
        return self.stages is None or stage in self.stages

    def within_deadline(self, seconds: float) -> float:
        """`seconds`, or the time that is left if that is less."""
        if self.deadline is None:
            return seconds
        return max(0, min(seconds, self.deadline - time.monotonic()))


class OutOfTime(Exception):
    findings: tuple[Finding, ...] = ()  # what had been found until then


@dataclass(frozen=True)
class Setup:
    """All that decides how the ranks are started. Triage changes one part of it at a time."""

    python: Path
    environ: dict[str, str]
    gpus: int
    options: BurninOptions
    open_files: int | None = None
    first_rank: int = 0
    world: int | None = None  # None where these ranks are all there are
    shared_gpus: tuple[int, ...] = ()  # the local ranks whose GPU somebody else uses too
    has_exclusive_gpus: bool = False

    @property
    def ranks(self) -> int:
        return self.gpus or self.options.ranks

    @property
    def backend(self) -> str:
        return "nccl" if self.gpus else "gloo"


@dataclass(frozen=True)
class Step:
    stage: Stage
    start_method: StartMethod | None = None
    optional: bool = False  # a start method that the job does not use, or a mere warm-up
    task: Literal["describe", "scan"] | None = None  # of the user's dataset

    @property
    def name(self) -> str:
        if self.stage != "dataloader":
            return self.stage
        return f"{self.stage} ({'scan' if self.task == 'scan' else self.start_method})"

    def processes(self, setup: Setup) -> int:
        """The copies need a process of their own where they could get in the ranks' way."""
        needs_room = setup.has_exclusive_gpus or setup.gpus > _MOST_PEERS
        return 1 if self.stage == "gpu-to-gpu" and needs_room else setup.ranks


IMPORT = Step("import")


def stages_to_prove(setup: Setup) -> set[str]:
    stages: set[str] = {IMPORT.stage, *(step.stage for step in steps_after_import(setup, "fork"))}
    return stages - setup.options.proven


def steps_after_import(setup: Setup, default: StartMethod) -> list[Step]:
    chosen = setup.options.start_method or default
    steps = [Step("compute")]
    if setup.options.scan:
        steps.append(Step("dataloader", chosen, task="scan"))
    steps.append(Step("dataloader", chosen))
    if setup.options.workers:
        others = [method for method in get_args(StartMethod) if method != chosen]
        steps += [Step("dataloader", method, optional=True) for method in others]
    if setup.gpus > 1:
        steps.append(Step("gpu-to-gpu"))
    steps += [Step("collectives"), Step("ddp", chosen), Step("compile"), Step("teardown")]
    return [step for step in steps if setup.options.asks_for(step.stage)]
