"""The machine that a pasted text describes."""

from collections.abc import Callable
from dataclasses import replace

from envfix.check.machines import ARM, TargetOptions, capability_of, target_hosts
from envfix.host import system
from envfix.host.model import DriverState, Gpu, Host, ReportedHost
from envfix.knowledge.database import Database
from envfix.pasted.nvidia_smi import PastedHost


def hosts_for_text(
    db: Database, options: TargetOptions, pasted: PastedHost, this_machine: Callable[[], Host]
) -> tuple[Host, ...]:
    """As `target_hosts`, but what the options leave open is taken from a pasted text."""
    like = Host(pasted.platform or system.platform(), glibc=pasted.glibc)
    return target_hosts(
        db,
        options,
        lambda: pasted_host(db, pasted, this_machine),
        like=like,
    )


def pasted_host(db: Database, pasted: PastedHost, this_machine: Callable[[], Host]) -> Host:
    """The machine that the text describes. A mere list of packages gets the GPUs of this one."""
    if not pasted.describes_machine:
        return replace(this_machine(), glibc=pasted.glibc, kernel=None)
    state: DriverState = "ok"
    if pasted.driver_mismatch:
        state = "mismatch"
    elif pasted.driver_not_loaded:
        state = "not-loaded"
    gpus = _pasted_gpus(db, pasted)
    return ReportedHost(
        pasted.platform or (ARM if any(map(db.gpus.needs_arm, gpus)) else system.platform()),
        driver=pasted.driver,
        cuda=pasted.cuda,
        glibc=pasted.glibc,
        kernel=pasted.kernel,
        driver_state=state,
        gpus=gpus,
        cuda_available=pasted.cuda_available,
        other_gpu=pasted.other_gpu,
    )


def _pasted_gpus(db: Database, pasted: PastedHost) -> tuple[Gpu, ...]:
    """A tool's numbered list is trusted. What was typed stands in where that falls short."""
    numbered = []
    typed: dict[str | None, list[Gpu]] = {}  # by capability, as a text may name a GPU many times
    for each in pasted.gpus:
        gpu = Gpu(each.name, each.capability or capability_of(db, each.name), index=each.index)
        if each.index is not None:
            numbered.append(gpu)
        elif each.count > len(typed.get(gpu.compute_capability, [])):
            typed[gpu.compute_capability] = [gpu] * each.count
    unnumbered = [gpu for gpus in typed.values() for gpu in gpus]
    if not numbered:
        return tuple(unnumbered)
    # nvidia-smi's `NVIDIA GeForce ...` still tells how many there are.
    if len(typed) == 1 and None not in typed and all(map(_is_cut_too_short, numbered)):
        return tuple(replace(unnumbered[0], index=gpu.index) for gpu in numbered)
    return tuple(numbered)


def _is_cut_too_short(gpu: Gpu) -> bool:
    return gpu.compute_capability is None and (gpu.name or "").endswith("...")
