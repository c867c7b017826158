"""Whether a failed job is worth running again, and without which nodes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from envfix.knowledge.finding import Cause, Finding

OF_THE_NODE: tuple[Cause, ...] = (
    "gpu-hardware",
    "driver-mismatch",
    "driver-unavailable",
    "fabric-manager",
    "p2p-hang",
    "wrong-result",
)
_OF_ITS_LINK = ("job-node-lost", "infiniband-transport-error", "infiniband-link-errors")
# The cause sounds like a node's, or like chance, but the job would meet it on every node.
_LASTING = (
    "barrier-guesses-gpu",
    "cuda-compat-misapplied",
    "download-failed",
    "geforce-p2p-misreported",
    "infiniband-memlock-limit",
    "nccl-roce-gid-index",
    "no-nvidia-driver",
    "nvidia-peermem-not-loaded",
)
_PASSING_CAUSES: tuple[Cause, ...] = ("network", "filesystem", "hang", "fork-deadlock", "nccl-bug")
_PASSING = (
    "gpu-busy-exclusive-mode",
    "job-killed",
    "rendezvous-port-in-use",
    "rendezvous-timeout",
    "slurm-preempted",
)
_REFUSED = re.compile("Permission|Read-only")


@dataclass(frozen=True)
class Recovery:
    """What a scheduler should do about a failed job."""

    action: Literal["retry-elsewhere", "retry", "stop"]
    reason: str
    exclude: tuple[str, ...] = ()  # the nodes to leave out, as far as they are known


def combined(recoveries: Sequence[Recovery]) -> Recovery:
    """One new run for several failures that are each worth one, without any of their bad nodes."""
    elsewhere = any(each.action == "retry-elsewhere" for each in recoveries)
    return Recovery(
        "retry-elsewhere" if elsewhere else "retry",
        "; ".join(dict.fromkeys(each.reason for each in recoveries)),
        tuple(dict.fromkeys(node for each in recoveries for node in each.exclude)),
    )


def is_of_a_node(cause: Finding) -> bool:
    return cause.id not in _LASTING and (cause.cause in OF_THE_NODE or cause.id in _OF_ITS_LINK)


def recovery_from(cause: Finding, nodes: Sequence[str] = ()) -> Recovery:
    """`nodes` are those on which the cause was found."""
    name = f"{cause.cause} [{cause.id}]"
    if is_of_a_node(cause):
        return Recovery("retry-elsewhere", f"{name} is a fault of a node or its link", tuple(nodes))
    is_refusal = cause.cause == "filesystem" and any(map(_REFUSED.search, cause.evidence))
    may_pass = cause.cause in _PASSING_CAUSES or cause.id in _PASSING
    may_pass |= cause.cause == "host-oom" and cause.confidence == "possible"  # a bare SIGKILL
    if may_pass and cause.id not in _LASTING and not is_refusal:
        return Recovery("retry", f"{name} may well not happen again")
    if cause.cause == "killed":
        return Recovery("stop", f"{name}: somebody meant to end the job")
    if cause.cause == "unknown":
        return Recovery("stop", "nothing shows that another run would end differently")
    return Recovery("stop", f"{name} would only happen again")
