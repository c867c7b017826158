"""Facts that come from comparing a machine's links: NVLink, PCIe and InfiniBand.

Each function gives the values of one fact, under the words that show them as evidence.
"""

import re
from collections.abc import Collection, Mapping

from envfix.base.text import plural
from envfix.host.model import Gpu, Host, InfinibandPort

RESETS = ("link_downed", "link_error_recovery")
# Without port_rcv_remote_physical_errors, which counts packets damaged on another link.
ERRORS = (
    "excessive_buffer_overrun_errors",
    "local_link_integrity_errors",
    "port_rcv_errors",
    "symbol_error",
)

# Desktop boards share lanes between slots, and a superchip reaches its CPU without PCIe.
_OFTEN_NARROW = re.compile(r"GeForce|RTX|TITAN|Quadro|\bG[HB][0-9]")


def nvlink_counts(host: Host) -> dict[str, str]:
    """Whether each GPU has `fewer` active NVLinks than another of its model, or is `equal`."""
    # MIG turns a GPU's links off.
    gpus = [gpu for gpu in host.gpus if gpu.name and gpu.nvlinks is not None and not gpu.mig]
    values = {}
    for gpu in gpus:
        model = [other for other in gpus if other.name == gpu.name]
        count, most = gpu.nvlinks or 0, max(other.nvlinks or 0 for other in model)
        evidence = f"{gpu.label}: {plural(count, 'active NVLink')}"
        if count == most:
            values[evidence] = "equal"
        elif not _may_have_fewer_links(host, gpu, model):
            values[f"{evidence}, and another has {most}"] = "fewer"
    return values


def _may_have_fewer_links(host: Host, gpu: Gpu, model: list[Gpu]) -> bool:
    if any(other.nvswitch for other in model):
        return False
    if "SXM2" in (gpu.name or ""):
        # Their mesh is uneven, and a virtual machine may be given only a part of it.
        return bool(host.virtual_machine)
    is_card_without_bridge = gpu.nvlinks == 0 and not re.search("SXM|HBM", gpu.name or "")
    return is_card_without_bridge


def pcie_links(host: Host, busy_widths: Mapping[int, int]) -> dict[str, str]:
    """`busy_widths` are the widest that were seen under load, by NVML index.

    A link is `full`; `degraded`; or only `narrow`, if the machine may have been built that way.
    """
    by_index = {gpu.index: gpu for gpu in host.gpus}
    measured = [(by_index[index], busy_widths[index]) for index in busy_widths if index in by_index]
    values = {}
    for gpu, width in measured:
        if gpu.pcie_max_width is None:
            continue
        evidence = f"{gpu.label}: PCIe x{width} under load, of x{gpu.pcie_max_width}"
        has_wider_twin = any(other.name == gpu.name and lanes > width for other, lanes in measured)
        slot_is_known = host.virtual_machine is False
        if width >= gpu.pcie_max_width:
            values[evidence] = "full"
        elif (slot_is_known or has_wider_twin) and not _OFTEN_NARROW.search(gpu.name or ""):
            values[evidence] = "degraded"
        else:
            values[evidence] = "narrow"
    return values


def infiniband_rates(host: Host) -> dict[str, str]:
    """Whether each active port is `slower` than another on the same model of card, or `equal`.

    Other cards often serve storage or manage NVSwitches, at rates of their own.
    """
    ports = [port for port in _active(host) if port.rate_gbps]
    values = {}
    for port in ports:
        best = max(other.rate_gbps or 0 for other in ports if other.board == port.board)
        evidence = f"{port.label}: {port.rate_gbps:g} Gb/s"
        if port.rate_gbps == best:
            values[evidence] = "equal"
        else:
            values[f"{evidence}, and another has {best:g}"] = "slower"
    return values


def infiniband_counts(host: Host, counters: Collection[str]) -> dict[str, str]:
    """For each active port, the sum of these counters."""
    values = {}
    for port in _active(host):
        counts = {name: count for name, count in port.errors.items() if name in counters}
        listed = ", ".join(f"{name} {count}" for name, count in counts.items())
        values[f"{port.label}: {listed or 'no errors'}"] = str(sum(counts.values()))
    return values


def _active(host: Host) -> list[InfinibandPort]:
    """Not the Ethernet ports, which on one card often belong to different networks."""
    return [
        port
        for port in host.infiniband_ports
        if port.state == "active" and port.link_layer == "InfiniBand"
    ]
