"""Compares the nodes of a job: what they should share, what fails on all, and their one report."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from envfix.base.text import plural, redact
from envfix.burnin.cluster.model import ClusterTask, Part
from envfix.burnin.report import StageReport
from envfix.host import hostlist
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, errors_among
from envfix.knowledge.observations import observed
from envfix.packages.stack import Stack

Traits = Mapping[str, str]

_MUST_AGREE = ("torch", "nccl")
_SETTINGS = re.compile(r"(NCCL|GLOO|TORCH_NCCL)_(?!DEBUG|HOSTID|TOPO_DUMP)\w+")


def traits_of(db: Database, host: Host, stack: Stack, environ: Mapping[str, str]) -> dict[str, str]:
    traits = {f"package {package.name}": package.version for package in reversed(stack.packages)}
    for name in _MUST_AGREE:
        for package in db.packages_of(stack, name)[:1]:
            traits[name] = traits.pop(f"package {package.name}")
    traits |= {name: redact(value) for name, value in environ.items() if _SETTINGS.fullmatch(name)}
    return traits | {"driver": host.driver or "none"}


def differences(nodes: Mapping[str, Traits]) -> tuple[list[Finding], list[str]]:
    """Findings, and the nodes that cannot work with the rest. In a tie, the first is right."""
    serious: list[str] = []
    slight: list[str] = []
    odd_nodes: list[str] = []
    keys = {key for traits in nodes.values() for key in traits}
    for key in sorted(keys, key=lambda key: (key.startswith("package "), key)):
        values = {node: traits.get(key, "none") for node, traits in nodes.items()}
        (usual, count), *others = Counter(values.values()).most_common()
        for value, _ in others:
            odd = [node for node in values if values[node] == value]
            majority = f"{usual} on {plural(count, 'other')}"
            line = f"{hostlist.compress(odd)}: {key} is {value}, and {majority}"
            if key in _MUST_AGREE:
                serious.append(line)
                odd_nodes += odd
            else:
                slight.append(line)
    if serious:
        return [observed("nodes-differ-in-torch", serious[:8])], odd_nodes
    if slight:
        return [observed("nodes-differ", slight[:8])], []
    return [], []


# What every node says when one node or link is bad.
_OF_A_MISSING_PEER = ("hang", "p2p-hang", "collective-mismatch", "network", "rendezvous", "unknown")


def shared_cause(parts: Collection[Part], *, is_walled_in: bool) -> Finding | None:
    errors = [found[0] for part in parts if (found := errors_among(part.findings))]
    for error in errors:
        if is_walled_in and error.id == "slurm-gpus-per-task":
            return error  # only some tasks get it, and the others wait for those
    is_everywhere = len(errors) == len(parts) and len({error.id for error in errors}) == 1
    return errors[0] if is_everywhere and errors[0].cause not in _OF_A_MISSING_PEER else None


def walled_in(nodes: Iterable[Sequence[ClusterTask]]) -> list[Finding]:
    """Of nodes on which the tasks' cgroups hide each other's GPUs."""
    names = []
    for tasks in nodes:
        gpus = [gpu for task in tasks for gpu in task.gpus]
        are_apart = len(tasks) > 1 and len(gpus) == len(set(gpus))
        if are_apart and not any(task.sees_other_gpus for task in tasks):
            names.append(tasks[0].node)
    if not names:
        return []
    evidence = f"on {hostlist.compress(names)}, each task can open only its own GPUs"
    return [observed("tasks-walled-in", [evidence])]


_WORST_FIRST = ("fail", "warn", "pass", "not run")


def merge_findings(nodes: Mapping[str, Sequence[Finding]]) -> list[Finding]:
    """Each finding once, with the nodes that have it and the evidence of the first."""
    having: dict[tuple[str, str], dict[str, Finding]] = {}
    for node, findings in nodes.items():
        for finding in findings:
            having.setdefault((finding.id, finding.severity), {}).setdefault(node, finding)
    merged = []
    for found in having.values():
        node, finding = next(iter(found.items()))
        where = (
            f"on {hostlist.compress(found)}; as seen on {node}:"
            if len(found) > 1
            else f"on {node}:"
        )
        merged.append(replace(finding, evidence=(where, *finding.evidence)))
    return merged


def merge_stages(reports: Sequence[Sequence[StageReport]]) -> list[StageReport]:
    """Of each stage, the worst result, and of those the slowest."""
    named: dict[str, list[StageReport]] = {}
    for stage in (stage for stages in reports for stage in stages):
        named.setdefault(stage.name, []).append(stage)
    return [min(stages, key=_worst_and_slowest_first) for stages in named.values()]


def _worst_and_slowest_first(stage: StageReport) -> tuple[int, float]:
    return _WORST_FIRST.index(stage.status), -(stage.seconds or 0)
