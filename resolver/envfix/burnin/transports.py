"""Which way NCCL sent data between each pair of ranks, from its own log, and what that shows."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from envfix.base.text import join_names
from envfix.burnin.plan import Setup
from envfix.host.model import Host
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed

Transports = Mapping[tuple[int, int], str]  # P2P, SHM, or NET/ and the network's name

SOCKETS = "NET/Socket"

# As in "Channel 00/0 : 1[1] -> 2[2] [send] via NET/IB/0/GDRDMA", from NCCL 2.4 on.
_CONNECTION = re.compile(
    r"NCCL INFO (?:Channel|Ring) \S+ : ([0-9]+)(?:\[\w+\])? -> ([0-9]+)(?:\[\w+\])?"
    r"(?: \[\w+\])? via (P2P|SHM|direct shared memory|NET/[^/\n]+)"
)
_SLOWEST_IN_A_NODE = 1.0  # GB/s. Four lanes of PCIe 3 carry about three times that.
_SWITCHES = ("NCCL_IB_DISABLE", "NCCL_NET", "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL")
_PAIRS_SHOWN = 4


def logging_into(folder: Path, rank: int) -> dict[str, str]:
    """The variables that have NCCL say so. It gives % in a file's name a meaning."""
    name = str(log_of(folder, rank)).replace("%", "%%")
    return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,ENV", "NCCL_DEBUG_FILE": name}


def log_of(folder: Path, rank: int) -> Path:
    return folder / f"nccl{rank}.log"


def read(folder: Path) -> Transports:
    """A pair has several channels. One that is not direct sets the pace, and so counts."""
    found: dict[tuple[int, int], str] = {}
    for path in sorted(folder.glob("nccl*.log")):
        for sender, receiver, way in _CONNECTION.findall(path.read_text(errors="replace")):
            first, second = sorted((int(sender), int(receiver)))
            if found.get((first, second), "P2P") == "P2P":
                found[first, second] = way.replace("direct shared memory", "SHM")
    return found


def counted(transports: Transports) -> dict[str, int]:
    """How many pairs use each."""
    return dict(Counter(transports.values()))


def link_findings(
    host: Host, setup: Setup, transports: Transports, bandwidth: float | None
) -> Iterator[Finding]:
    """`host` has the GPUs of this node's ranks, in their order."""
    ranks = enumerate(host.gpus[: setup.gpus], setup.first_rank)
    index_of = {rank: gpu.index for rank, gpu in ranks}
    set_here = [name for name in _SWITCHES if name in setup.environ]
    settings = [f"{name}={setup.environ[name]} is set" for name in set_here]

    active = [
        port.device
        for port in host.infiniband_ports
        if (port.state, port.link_layer) == ("active", "InfiniBand")
    ]
    over_tcp = [
        f"ranks {first} and {second} talk through TCP sockets"
        for (first, second), way in transports.items()
        if way == SOCKETS and (first in index_of) != (second in index_of)
    ]
    if active and over_tcp:
        ports = f"InfiniBand is active on {join_names(active)}"
        yield observed("nccl-avoids-infiniband", [*over_tcp[:_PAIRS_SHOWN], ports, *settings])

    nvlinks = {frozenset((link.first, link.second)) for link in host.links if link.nvlinks}
    around = [
        f"GPUs {index_of[first]} and {index_of[second]} have NVLink, and NCCL uses {way}"
        for (first, second), way in transports.items()
        if way != "P2P" and {index_of.get(first), index_of.get(second)} in nvlinks
    ]
    if around:
        yield observed("nccl-avoids-nvlink", [*around[:_PAIRS_SHOWN], *settings])
    elif setup.gpus and setup.world is None and bandwidth and bandwidth < _SLOWEST_IN_A_NODE:
        measured = f"an all-reduce within the node reached {bandwidth:.2f} GB/s"
        yield observed("gpu-links-slow", [measured, *settings], "likely")
