"""What the requirements stage is asked, and what it finds."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from envfix.burnin.report import Report, StageReport
from envfix.burnin.requirements.importing import ImportFailure
from envfix.environment.reader import Environment
from envfix.knowledge.finding import Finding, Skipped, ranked
from envfix.packages.names import TORCH_NAMES


@dataclass(frozen=True)
class ImportTargets:
    """What the user asked for, as a lock tells it."""

    names: tuple[str, ...] = ()
    local: dict[Path, tuple[str, ...]] = field(default_factory=dict)  # projects, with their extras
    left_out: dict[str, str] = field(default_factory=dict)  # with the reasons
    source: Path | None = None  # the project's folder, whose entry points must start
    entry_points: tuple[str, ...] | None = None  # None for those that envfix finds
    code: Path | None = None  # a folder whose source shows which features of a library matter
    is_for_gpus: bool = False
    compiled: tuple[str, ...] = ()  # against torch, as the lock's header names them
    capabilities: tuple[str, ...] = ()  # of the GPUs that the lock was made for
    further: dict[str, tuple[str, ...]] = field(default_factory=dict)  # more to import, by name
    reads_functions: bool = False  # of the libraries, for those that must fail when called
    # What has shown a clash is not mended by failing in a doubtful way, or by being gone.
    failed_before: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        """False for torch alone, which the import stage proves."""
        others = set(self.names) - set(TORCH_NAMES)
        return bool(others or self.local or self.left_out or self.source)


@dataclass(frozen=True)
class ImportRow:
    """One requirement in the stage's figures."""

    name: str
    version: str | None
    result: Literal["pass", "warn", "fail", "skipped"]
    modules: tuple[str, ...] = ()
    detail: str | None = None
    seconds: float | None = None  # None if no process was needed
    is_used: bool = False  # its exercise has worked; otherwise it was only imported


@dataclass(frozen=True)
class ImportResults:
    stage: StageReport
    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...]
    failures: dict[str, ImportFailure]  # by requirement
    passes: dict[str, tuple[str, ...]]  # for the next proof: the modules that each looked for
    environment: Environment
    logs: str | None

    @property
    def has_failed(self) -> bool:
        return self.stage.status == "fail"

    def joined_to(self, report: Report) -> Report:
        """After `import` and its findings: a torch that is broken explains much that follows."""
        stages = (*report.stages[:1], self.stage, *report.stages[1:])
        return replace(
            report,
            stages=stages,
            findings=ranked([*report.findings, *self.findings]),
            skipped=(*report.skipped, *self.skipped),
            logs=report.logs or self.logs,
        )
