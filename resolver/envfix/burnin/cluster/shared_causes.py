"""Failures of all nodes together that are no node's fault, and no link's."""

from collections.abc import Collection, Iterable, Sequence

from envfix.burnin.cluster.model import ClusterTask, Part
from envfix.host import hostlist
from envfix.knowledge.finding import Finding, errors_among
from envfix.knowledge.observations import observed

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
