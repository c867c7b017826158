"""The facts about a machine that an advisory's conditions may name."""

import os

from envfix.host.model import Gpu, Host
from envfix.knowledge import interconnect

# A fact can have several values, one for each GPU. Each stands under the words that show it as
# evidence.
Facts = dict[str, dict[str, str]]

# Compared as numbers or versions, by a range.
NUMERIC = frozenset(
    {
        "compute_capability",
        "driver",
        "glibc",
        "gpus",
        "gpus_on_bus",
        "hidden_gpus",
        "infiniband_link_errors",
        "infiniband_link_resets",
        "kernel",
        "memlock_bytes",
        "open_files",
        "shm_bytes",
        "tmpdir_free_bytes",
        "tmpdir_length",
        "unused_mig_slices",
        "xid",
    }
)
# Compared as text, by shell-style patterns joined with `|`.
TEXTUAL = frozenset(
    {
        "compute_mode",
        "container",
        "driver_state",
        "fabric",
        "gpu_choice",
        "gpu_fault",
        "gpu_memory",
        "gpu_name",
        "infiniband",
        "infiniband_rate",
        "iommu",
        "mig",
        "nvlink",
        "nvlink_count",
        "pcie_link",
        "peer_access",
        "peermem",
        "platform",
        "throttling",
        "tmpdir_filesystem",
        "virtual_machine",
        "wsl",
    }
)


def facts_of(host: Host, gpus: int | None = None) -> Facts:
    """`gpus` is how many the job uses, where that is not all that the host shows."""
    limits = host.limits
    facts: Facts = {}
    for name in (
        "platform",
        "glibc",
        "kernel",
        "iommu",
        "container",
        "virtual_machine",
        "wsl",
        "infiniband",
    ):
        _add(facts, name, getattr(host, name))
    for name in (
        "shm_bytes",
        "open_files",
        "memlock_bytes",
        "tmpdir_free_bytes",
        "tmpdir_filesystem",
    ):
        _add(facts, name, getattr(limits, name))
    if limits.tmpdir:
        _add(facts, "tmpdir_length", len(os.fsencode(limits.tmpdir)))
    used = len(host.gpus) if gpus is None else gpus
    _add(facts, "gpus", used)
    if gpus == 0:
        return facts

    for name in ("driver", "gpus_on_bus", "hidden_gpus", "unused_mig_slices", "peermem"):
        _add(facts, name, getattr(host, name))
    evidence = host.unknown.get("driver", f"driver state {host.driver_state}")
    facts["driver_state"] = {evidence: host.driver_state}
    for gpu in (*host.gpus, *host.denied_gpus):
        _add_gpu(facts, gpu)
    # A job that takes all the GPUs gets the same ones in any order.
    if 0 < used < len(host.unordered_gpus):
        evidence = f"the job uses {used} of {', '.join(host.unordered_gpus)}"
        facts["gpu_choice"] = {evidence: "ambiguous"}
    facts["nvlink_count"] = interconnect.nvlink_counts(host)
    if host.gpus:  # a login node's network is not the job's
        facts["infiniband_rate"] = interconnect.infiniband_rates(host)
        facts["infiniband_link_errors"] = interconnect.infiniband_counts(host, interconnect.ERRORS)
        facts["infiniband_link_resets"] = interconnect.infiniband_counts(host, interconnect.RESETS)
    for link in host.links:
        subject = f"GPUs {link.first} and {link.second}: "
        _add(facts, "peer_access", link.peer_access, subject)
        if link.nvlinks is not None:
            _add(facts, "nvlink", link.nvlinks > 0, subject)
    return facts


def _add(facts: Facts, name: str, value: object, subject: str = "") -> None:
    if value is None:
        return
    if value is True:
        text = "yes"
    elif value is False:
        text = "no"
    else:
        text = str(value)
    evidence = f"{subject}{name.replace('_', ' ')} {text}"
    facts.setdefault(name, {})[evidence] = text


def _add_gpu(facts: Facts, gpu: Gpu) -> None:
    subject = f"{gpu.label}: "
    for name in ("compute_capability", "compute_mode", "mig", "fabric"):
        _add(facts, name, getattr(gpu, name), subject)
    if gpu.name:
        facts.setdefault("gpu_name", {})[gpu.label] = gpu.name
    if gpu.fault:
        evidence = subject + gpu.unknown.get("fault", gpu.fault)
        facts.setdefault("gpu_fault", {})[evidence] = gpu.fault
    for state in _memory_states(gpu):
        _add(facts, "gpu_memory", state, subject)
    for reason in gpu.throttling or ():
        _add(facts, "throttling", reason, subject)


def _memory_states(gpu: Gpu) -> list[str]:
    states = {
        "uncorrected-errors": gpu.ecc_uncorrected,
        "remap-pending": gpu.remap_pending or gpu.retirement_pending,
        "remap-failed": gpu.remap_failed,
    }
    return [state for state, present in states.items() if present]
