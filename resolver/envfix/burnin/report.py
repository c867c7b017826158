"""The result of a burn-in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from envfix.base.records import NOT_IN_JSON
from envfix.base.text import plural, size
from envfix.burnin import transports
from envfix.burnin.plan import Step
from envfix.burnin.ranks import StepResult
from envfix.burnin.triage import TriageTrial
from envfix.knowledge.finding import Finding, Skipped

Status = Literal["pass", "warn", "fail", "not run"]
GPU_STAGES = "GPU stages"  # as `skipped` names them


@dataclass(frozen=True)
class StageReport:
    name: str
    status: Status
    seconds: float | None = None
    summary: str = ""
    figures: dict[str, Any] = field(default_factory=dict)
    triage: tuple[TriageTrial, ...] = ()


@dataclass(frozen=True)
class Report:
    backend: str
    devices: tuple[str, ...]
    stages: tuple[StageReport, ...]
    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...] = ()
    changed_variables: dict[str, str | None] = field(
        default_factory=dict
    )  # what envfix set, or unset, for the ranks
    logs: str | None = None
    nodes: tuple[str, ...] = ()  # only under a launcher
    exclude: str | None = None  # the nodes at fault, as Slurm writes them
    # When the earliest of the stages and imports passed that were not run again, as in ISO 8601.
    rest_proved_at: str | None = None
    # For each stage that passed without a warning, the modules looked for up to its end.
    modules_sought: dict[str, tuple[str, ...]] = field(
        default_factory=dict, repr=False, metadata=NOT_IN_JSON
    )

    @property
    def gpus_untried(self) -> bool:
        return any(item.what == GPU_STAGES for item in self.skipped)

    @staticmethod
    def without_stages(backend: str, findings: Sequence[Finding]) -> "Report":
        """Of a burn-in that did not start."""
        return Report(backend, devices=(), stages=(), findings=tuple(findings))


def not_run(step: Step) -> StageReport:
    return StageReport(step.name, "not run")


def passed_before(stage: str) -> StageReport:
    return StageReport(stage, "not run", summary="passed before; nothing that it loads has changed")


def passed(result: StepResult, *, warned: bool) -> StageReport:
    summary, figures = _figures(result)
    return StageReport(
        result.step.name, "warn" if warned else "pass", round(result.seconds, 2), summary, figures
    )


def failed(result: StepResult, finding: Finding) -> StageReport:
    return StageReport(result.step.name, "fail", round(result.seconds, 2), summary=finding.cause)


Figures = tuple[str, dict[str, Any]]  # in words, and for JSON


def _figures(result: StepResult) -> Figures:
    first = result.figures[0]
    match result.step.stage:
        case "import":
            libraries = {
                "CUDA": first["cuda"],
                "cuDNN": first.get("cudnn"),
                "NCCL": first.get("nccl"),
            }
            versions = first["versions"] | libraries
            return ", ".join(f"{name} {value}" for name, value in versions.items() if value), first
        case "compute":
            return _of_compute(result.figures)
        case "dataloader":
            return _of_scan(result.figures) if result.step.task else _of_loader(result)
        case "gpu-to-gpu":
            slowest = first["slowest_gb_per_second"]
            return f"{first['pairs']} copies intact, slowest {slowest:.1f} GB/s", first
        case "collectives":
            return _of_collectives(result)
        case "ddp":
            start, end = first["loss"]
            return f"{plural(first['steps'], 'step')}, loss {start:.2f} to {end:.2f}", first
        case "compile" | "teardown":
            return "", {}


def _of_compute(ranks: Sequence[dict[str, Any]]) -> Figures:
    errors = {
        name: max(rank["errors"].get(name, 0) for rank in ranks) for name in ranks[0]["errors"]
    }
    under_load = [round(max(rank["load_gflops"].values()), 1) for rank in ranks]
    memory = min(rank["memory_checked_bytes"] for rank in ranks)
    figures = {
        "errors": errors,
        "gflops": [round(rank["gflops"], 1) for rank in ranks],
        "load_gflops": under_load,
        "memory_checked_bytes": memory,
    }
    return f"{' '.join(errors)}; {min(under_load):,.0f} GFLOP/s; {size(memory)} checked", figures


def _of_loader(result: StepResult) -> Figures:
    ranks, usage = result.figures, result.usage
    speed = sum(rank["samples_per_second"] for rank in ranks)
    used = {"shm": usage.shm_bytes, "memory": usage.memory_bytes}
    words = [f"{speed:,.0f} samples/s"]
    words += [f"{name} {size(value)}" for name, value in used.items() if value]
    figures = {"samples_per_second": round(speed), "epochs": ranks[0]["epochs"], **vars(usage)}
    if "read" in ranks[0]:
        read, length = len({each for rank in ranks for each in rank["read"]}), ranks[0]["length"]
        figures |= {"samples_read": read, "dataset_length": length}
        whole = "a stream's" if length is None else f"{length:,}"
        words.insert(0, f"read {read:,} of {whole} samples")
    return ", ".join(words), figures


def _of_scan(ranks: Sequence[dict[str, Any]]) -> Figures:
    read, bad = (sum(rank[name] for rank in ranks) for name in ("read", "bad_count"))
    return f"read {read:,} samples, {bad:,} bad", {"samples_read": read, "bad_samples": bad}


def _of_collectives(result: StepResult) -> Figures:
    first, ways = result.figures[0], transports.counted(result.transports)
    bus = first["bus_gb_per_second"]
    words = [f"exact up to {size(first['largest_message_bytes'])}"]
    words.append(f"bus bandwidth {bus:.2f} GB/s" if bus else "one rank only")
    if ways:
        words.append(f"via {', '.join(ways)}")
    return "; ".join(words), first | {"transports": ways}
