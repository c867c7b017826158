"""The Finding value, and the verdict that a set of them gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from envfix.base.records import NOT_IN_JSON
from envfix.knowledge.actions import Action, Kill, as_command, combined

Cause = Literal[
    "host-oom",
    "shm-exhausted",
    "fd-limit",
    "tmpdir",
    "disk-full",
    "filesystem",
    "memlock",
    "process-limit",
    "cuda-fork",
    "fork-deadlock",
    "start-method",
    "python-bug",
    "torch-bug",
    "nccl-bug",
    "security",
    "p2p-hang",
    "collective-mismatch",
    "rendezvous",
    "network",
    "driver-too-old",
    "driver-mismatch",
    "driver-unavailable",
    "arch-unsupported",
    "library-mismatch",
    "missing-package",
    "toolchain",
    "cpu-only-build",
    "gpu-assignment",
    "gpu-hardware",
    "fabric-manager",
    "gpu-oom",
    "cpu-affinity",
    "wrong-result",
    "numerics",
    "straggler",
    "leak",
    "drift",
    "killed",
    "hang",
    "user-code",
    "unknown",
]
Severity = Literal["error", "warning", "info"]
Confidence = Literal["certain", "likely", "possible"]
Retry = Literal["elsewhere", "anywhere", "never"]
Verdict = Literal["pass", "warn", "fail"]


@dataclass(frozen=True)
class Finding:
    """One problem. `envfix db show` explains its `id`."""

    id: str
    cause: Cause
    severity: Severity
    confidence: Confidence
    summary: str
    evidence: tuple[str, ...]
    remedy: str  # in words
    sources: tuple[str, ...] = ()
    folklore: tuple[str, ...] = ()  # what will not help
    workaround: str | None = None  # ready to paste; set only when triage proved it
    command: str | None = None  # safe to paste
    actions: tuple[Action, ...] = field(default=(), metadata=NOT_IN_JSON)

    def mended_by(self, *actions: Action) -> "Finding":
        """With the smallest change that escapes the problem, or with none."""
        # A command for the others has to name an environment, which commands.py sees to.
        kills = [action for action in actions if isinstance(action, Kill)]
        return replace(self, actions=actions, command=as_command(kills) or None)

    def about(self, who: str) -> "Finding":
        """For a summary that leaves open whom it is about."""
        summary = self.summary.replace("{who}", who)
        return replace(self, summary=summary[:1].upper() + summary[1:])

    def at_most_warning(self) -> "Finding":
        return replace(self, severity="warning") if self.severity == "error" else self


@dataclass(frozen=True)
class Skipped:
    """Something that the verdict needed but could not have."""

    what: str
    reason: str


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Worst first, and otherwise in the order given. Findings of one id become one."""
    by_id: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)):
        by_id.setdefault(finding.id, []).append(finding)
    return tuple(_merged(group) for group in by_id.values())


def _merged(group: Sequence[Finding]) -> Finding:
    """The first, with the evidence and the remedies of all."""
    if len(group) == 1:
        return group[0]
    evidence = dict.fromkeys(line for finding in group for line in finding.evidence)
    merged = replace(group[0], evidence=tuple(evidence))
    actions = combined(action for finding in group for action in finding.actions)
    if not actions:
        return merged
    merged = merged.mended_by(*actions)
    return replace(merged, command=merged.command or group[0].command)


def errors_among(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def verdict(findings: Iterable[Finding], skipped: Iterable[Skipped] = ()) -> Verdict:
    severities = {finding.severity for finding in findings}
    if "error" in severities:
        return "fail"
    if "warning" in severities or list(skipped):
        return "warn"
    return "pass"
