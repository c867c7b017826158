"""The Host value. `None` is "not known", and `unknown` says why."""

import re
from dataclasses import dataclass, field
from typing import Literal

from envfix.packages.versions import is_version

DriverState = Literal["ok", "absent", "not-loaded", "mismatch", "denied", "unresponsive", "broken"]
GpuFault = Literal["lost", "unresponsive", "denied", "broken"]


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    memory_bytes: int | None = None


@dataclass(frozen=True)
class Gpu:
    name: str | None = None
    compute_capability: str | None = None
    memory_bytes: int | None = None
    index: int | None = None
    uuid: str | None = None
    pci_bus_id: str | None = None
    fault: GpuFault | None = None
    mig: bool | None = None
    mig_slices: tuple[str, ...] | None = None
    compute_mode: str | None = None
    ecc: bool | None = None
    ecc_uncorrected: int | None = None
    remapped_rows: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retirement_pending: bool | None = None
    throttling: tuple[str, ...] | None = None
    fabric: str | None = None
    processes: tuple[GpuProcess, ...] | None = None
    unknown: dict[str, str] = field(default_factory=dict)
    nvlinks: int | None = None  # its active links, wherever they lead
    pcie_width: int | None = None  # lanes just now; an idle link may narrow to save power
    pcie_max_width: int | None = None  # the most that this card can have in this slot
    nvswitch: bool | None = None  # whether any of its NVLinks leads to a switch

    def __post_init__(self) -> None:
        capability = self.compute_capability
        if capability is not None and not re.fullmatch(r"[0-9]{1,3}\.[0-9]", capability):
            raise ValueError(f"compute_capability {capability!r} is not of the form 8.6")

    @property
    def label(self) -> str:
        """How messages name this GPU."""
        if self.index is None:
            return self.name or f"compute capability {self.compute_capability}"
        if self.name:
            return f"GPU {self.index} ({self.name})"
        return f"GPU {self.index}"


@dataclass(frozen=True)
class Link:
    """The path between two GPUs, which are named by their NVML index."""

    first: int
    second: int
    peer_access: bool | None = None
    nvlinks: int | None = None
    path: str | None = None


@dataclass(frozen=True)
class InfinibandPort:
    """A port of an RDMA card. `errors` has those of its error counters that are not zero."""

    device: str
    port: int
    state: str | None = None  # active, down, init, armed or active_defer
    link_layer: str | None = None  # InfiniBand or Ethernet
    rate_gbps: float | None = None
    errors: dict[str, int] = field(default_factory=dict)
    board: str | None = None  # the maker's id for the model of card

    @property
    def label(self) -> str:
        """As NCCL_IB_HCA names it."""
        return f"{self.device}:{self.port}"


@dataclass(frozen=True)
class Limits:
    """What the job that looked was allowed. A lock never depends on these."""

    cpus: float | None = None
    memory_bytes: int | None = None
    memory_source: Literal["cgroup", "slurm", "physical"] | None = None
    shm_bytes: int | None = None
    shm_free_bytes: int | None = None
    open_files: int | None = None
    open_files_hard: int | None = None
    memlock_bytes: int | Literal["unlimited"] | None = None
    tmpdir: str | None = None
    tmpdir_free_bytes: int | None = None
    tmpdir_filesystem: str | None = None


@dataclass(frozen=True)
class Host:
    """One machine, detected or described. `gpus` are those that CUDA would show."""

    platform: str
    hostname: str | None = None
    driver: str | None = None
    cuda: str | None = None
    glibc: str | None = None
    kernel: str | None = None
    driver_state: DriverState = "ok"
    gpus: tuple[Gpu, ...] = ()
    hidden_gpus: int = 0
    cuda_visible_devices: str | None = None
    gpus_on_bus: int | None = None
    links: tuple[Link, ...] = ()
    limits: Limits = Limits()
    iommu: Literal["off", "passthrough", "on"] | None = None
    container: str | None = None
    virtual_machine: bool | None = None
    wsl: bool | None = None
    infiniband: bool | None = None
    unknown: dict[str, str] = field(default_factory=dict)
    infiniband_ports: tuple[InfinibandPort, ...] = ()
    peermem: bool | None = None
    denied_gpus: tuple[Gpu, ...] = ()  # counted by NVML, but neither shown nor hidden
    unused_mig_slices: int = 0  # left out of `gpus`, because this driver shows a process only one
    # The labels of all GPUs, if their models differ and CUDA may number them otherwise than NVML.
    unordered_gpus: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"linux-[a-z0-9]+", self.platform):
            raise ValueError(f"platform {self.platform!r} is not a Linux platform such as linux-64")
        for name in ("driver", "cuda", "glibc", "kernel"):
            if (value := getattr(self, name)) is not None and not is_version(value):
                raise ValueError(f"{name} {value!r} is not a version")

    @property
    def driver_broken(self) -> bool:
        return self.driver_state not in ("ok", "absent")

    @property
    def listed_gpus(self) -> int:
        """How many NVML counts, whether or not this job may use them."""
        shown = {gpu.index for gpu in self.gpus}  # MIG slices share their GPU's index
        return len(shown) + self.hidden_gpus + len(self.denied_gpus)

    @property
    def usable_gpus(self) -> tuple[Gpu, ...]:
        """Those on which a job could start."""
        return tuple(gpu for gpu in self.gpus if _is_usable(gpu))


@dataclass(frozen=True)
class ReportedHost(Host):
    """A machine that is known from a pasted text, with what only such a text can tell."""

    cuda_available: bool | None = None  # what the torch of that same text answered
    other_gpu: str | None = None  # the name of another maker's GPU


def _is_usable(gpu: Gpu) -> bool:
    mig_without_slices = gpu.mig and gpu.mig_slices == ()
    return gpu.fault is None and gpu.compute_mode != "prohibited" and not mig_without_slices
