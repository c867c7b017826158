"""Reads this machine into a Host."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from envfix.host import infiniband, nvml, procfs, system, visibility
from envfix.host.limits import read_limits
from envfix.host.model import Gpu, Host


def detect(
    environ: Mapping[str, str] = os.environ,
    root: Path = procfs.ROOT,
    deadline: float | None = None,
) -> Host:
    """Raises Unavailable if NVML cannot be judged, or not by `deadline` on the monotonic clock."""
    return assemble(nvml.survey(deadline=deadline), environ, root)


def assemble(
    survey: nvml.GpuInventory, environ: Mapping[str, str], root: Path = procfs.ROOT
) -> Host:
    """Joins what NVML said with what the kernel and the variables say."""
    on_bus = system.gpus_on_bus(root)
    setting = environ.get("CUDA_VISIBLE_DEVICES")
    given = visibility.visible([_in_its_slot(gpu, on_bus) for gpu in survey.gpus], setting)
    gpus = visibility.within_mig_limit(given, survey.driver)
    denied = tuple(gpu for gpu in survey.gpus if gpu.fault == "denied")
    shown = {gpu.index for gpu in gpus}
    limits, unknown = read_limits(environ, root)
    uname = os.uname()
    glibc = system.glibc()
    if glibc is None:
        unknown["glibc"] = "the C library is not glibc"
    driver_state = survey.state
    if driver_state == "not-loaded" and not on_bus:
        # Login nodes often share the GPU nodes' image: they have the library, and nothing for a
        # driver to drive.
        driver_state = "absent"
    return Host(
        platform=system.platform(),
        hostname=uname.nodename,
        driver=survey.driver,
        cuda=survey.cuda,
        glibc=glibc,
        kernel=uname.release,
        driver_state=driver_state,
        gpus=gpus,
        hidden_gpus=len(survey.gpus) - len(shown) - len(denied),
        cuda_visible_devices=setting,
        gpus_on_bus=len(on_bus),
        links=tuple(link for link in survey.links if {link.first, link.second} <= shown),
        limits=limits,
        iommu=system.iommu(root, on_bus),
        container=system.container(root, environ),
        virtual_machine=system.virtual_machine(root),
        wsl=system.wsl(root, uname.release),
        infiniband=system.infiniband(root),
        infiniband_ports=infiniband.ports(root),
        peermem=infiniband.peermem(root),
        unknown=survey.unknown | unknown,
        denied_gpus=denied,
        unused_mig_slices=len(given) - len(gpus),
        unordered_gpus=visibility.unordered(survey.gpus, environ),
    )


def _in_its_slot(gpu: Gpu, on_bus: list[Path]) -> Gpu:
    """A link is no wider than its narrower end."""
    slot = system.slot_width(on_bus, gpu.pci_bus_id)
    # A virtual machine's port is made up, and may claim fewer lanes than are in use.
    if slot is None or gpu.pcie_max_width is None or slot < (gpu.pcie_width or 0):
        return gpu
    return replace(gpu, pcie_max_width=min(slot, gpu.pcie_max_width))
