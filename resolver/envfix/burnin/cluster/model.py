"""What the tasks tell task 0."""

from dataclasses import dataclass

from envfix.burnin.report import StageReport
from envfix.knowledge.finding import Finding


@dataclass(frozen=True)
class ClusterTask:
    node: str
    node_index: int
    address: str
    gpus: tuple[str, ...]  # UUIDs
    gpu_names: tuple[str, ...]
    traits: dict[str, str]
    problem: str | None = None
    sees_other_gpus: bool = False  # NVML does, where only CUDA_VISIBLE_DEVICES hides them
    is_proven: bool = True  # task 0 fills this in, and the address

    def __post_init__(self) -> None:
        if len(self.gpus) != len(self.gpu_names):
            raise ValueError("each GPU needs a name")


@dataclass(frozen=True)
class Part:
    """A node's result in a group."""

    stages: tuple[StageReport, ...] = ()
    findings: tuple[Finding, ...] = ()
    own_fault: bool = False  # as against failing because a peer did
    logs: str | None = None
