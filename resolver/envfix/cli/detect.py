"""envfix detect"""

import os
from collections.abc import Iterator
from typing import Any

from envfix import api
from envfix.base.text import join_names, plural, size
from envfix.cli import options
from envfix.cli.report import exit_with, show_verdict
from envfix.cli.terminal import show, show_json
from envfix.host.launcher import launch_of, output_goes_through_srun
from envfix.host.model import Gpu, Host, InfinibandPort, Link

UNKNOWN = "unknown"


def detect(json: options.Json = False, strict: options.Strict = False) -> None:
    """Show this machine's driver, GPUs and limits.

    Example: envfix detect --json > node.json
    """
    result = api.detect()
    if json:
        _show_profile(result.to_json())
    else:
        for label, text in _rows(result):
            show(text, label=f"{label:<12}", style="bold")
        show_verdict(result)
    exit_with(result, strict=strict)


def _show_profile(profile: dict[str, Any]) -> None:
    """srun would mix the long lines of several tasks, so there one task prints them all."""
    profiles = [profile]
    if output_goes_through_srun() and (launch := launch_of(os.environ)):
        from envfix.host.peers.gather import gather

        profiles = gather(launch, profile, _warn)
    for document in profiles:
        show_json(document)


def _warn(text: str) -> None:
    show(text, label="warning: ", style="warning", err=True)


def _rows(host: Host) -> Iterator[tuple[str, str]]:
    limits = host.limits
    kinds = [host.hostname or UNKNOWN, host.platform]
    if host.container != "none":
        kinds.append(f"{host.container} container")
    if host.wsl:
        kinds.append("WSL")
    if host.virtual_machine:
        kinds.append("virtual")
    yield "host", ", ".join(kinds)
    yield (
        "system",
        f"glibc {host.glibc or UNKNOWN}, kernel {host.kernel}, IOMMU {host.iommu or UNKNOWN}",
    )
    if host.driver_state == "ok":
        yield "driver", f"{host.driver}, CUDA {host.cuda or UNKNOWN}"
    elif host.driver_broken:
        yield "driver", f"not working: {host.unknown['driver']}"
    else:
        yield "driver", "no NVIDIA driver"
    if host.driver_state == "ok" and not host.gpus:
        yield "GPUs", "none visible"
    for gpu in host.gpus:
        first, *rest = _gpu_lines(gpu)
        yield f"GPU {gpu.index}", first
        yield from (("", line) for line in rest)
    if host.hidden_gpus and host.cuda_visible_devices is None:
        yield "hidden", f"{host.hidden_gpus} more, by MIG"
    elif host.hidden_gpus:
        yield (
            "hidden",
            f"{host.hidden_gpus} more, by CUDA_VISIBLE_DEVICES={host.cuda_visible_devices}",
        )
    if host.denied_gpus:
        yield "denied", join_names(gpu.label for gpu in host.denied_gpus)
    yield from _matrix(host)
    yield from _rdma_rows(host)
    yield "CPUs", f"{limits.cpus:g} usable"
    yield "memory", f"{_size(limits.memory_bytes)} ({limits.memory_source or UNKNOWN})"
    yield "/dev/shm", f"{_size(limits.shm_bytes)}, {_size(limits.shm_free_bytes)} free"
    yield "open files", f"{limits.open_files} (hard limit {limits.open_files_hard})"
    yield "memlock", _size(limits.memlock_bytes)
    yield (
        "TMPDIR",
        f"{limits.tmpdir} ({limits.tmpdir_filesystem or UNKNOWN},"
        f" {_size(limits.tmpdir_free_bytes)} free)",
    )


def _gpu_lines(gpu: Gpu) -> Iterator[str]:
    capability = gpu.compute_capability or UNKNOWN
    yield f"{gpu.name or UNKNOWN}, compute capability {capability}, {_size(gpu.memory_bytes)}"
    if gpu.uuid:
        yield gpu.uuid
    if gpu.fault:
        yield f"{gpu.fault}: {gpu.unknown['fault']}"
        return
    switch = {True: "on", False: "off", None: UNKNOWN}
    errors = "" if gpu.ecc_uncorrected is None else f" ({gpu.ecc_uncorrected} uncorrected)"
    slices = "" if gpu.mig_slices is None else f" ({len(gpu.mig_slices)} slices)"
    mig, ecc = switch[gpu.mig] + slices, switch[gpu.ecc] + errors
    yield f"compute mode {gpu.compute_mode or UNKNOWN}, MIG {mig}, ECC {ecc}"
    remaps = UNKNOWN if gpu.remapped_rows is None else gpu.remapped_rows
    throttling = UNKNOWN if gpu.throttling is None else join_names(gpu.throttling) or "none"
    others = join_names(
        f"{process.pid} ({_size(process.memory_bytes)})" for process in gpu.processes or ()
    )
    processes = UNKNOWN if gpu.processes is None else others or "none"
    yield f"remapped rows {remaps}, throttling {throttling}, processes {processes}"
    connections = []
    if gpu.pcie_width and gpu.pcie_max_width:
        connections.append(f"PCIe x{gpu.pcie_width} of x{gpu.pcie_max_width}")
    if gpu.nvlinks:
        connections.append(plural(gpu.nvlinks, "NVLink"))
    if connections:
        yield ", ".join(connections)


def _rdma_rows(host: Host) -> Iterator[tuple[str, str]]:
    """Ports that are alike share a row."""
    alike: dict[str, list[str]] = {}
    for port in host.infiniband_ports:
        alike.setdefault(_port_state(port), []).append(port.label)
    label = "RDMA"
    for state, ports in alike.items():
        yield label, f"{join_names(ports, 8)}: {state}"
        label = ""
    if alike and host.peermem is not None:
        yield "", "nvidia-peermem loaded" if host.peermem else "nvidia-peermem not loaded"


def _port_state(port: InfinibandPort) -> str:
    if port.state != "active":
        return port.state or UNKNOWN
    parts = ["active", port.link_layer or UNKNOWN]
    if port.rate_gbps:
        parts.append(f"{port.rate_gbps:g} Gb/s")
    parts += [f"{name} {count}" for name, count in port.errors.items()]
    return ", ".join(parts)


def _matrix(host: Host) -> Iterator[tuple[str, str]]:
    if not host.links:
        return
    cells: dict[frozenset[int | None], str] = {
        frozenset((link.first, link.second)): _cell(link) for link in host.links
    }
    indices = [gpu.index for gpu in host.gpus]
    yield "links", "".join(f"{index:<6}" for index in indices).rstrip()
    for row in indices:
        yield (
            f"  GPU {row}",
            "".join(
                f"{cells.get(frozenset((row, column)), '.'):<6}" for column in indices
            ).rstrip(),
        )
    yield "", "NVn: n NVLinks, P2P: peer access over PCIe, no: none, ?: unknown"


def _cell(link: Link) -> str:
    return (
        f"NV{link.nvlinks}"
        if link.nvlinks
        else {True: "P2P", False: "no", None: "?"}[link.peer_access]
    )


def _size(value: int | str | None) -> str:
    return size(value) if isinstance(value, int) else value or UNKNOWN
