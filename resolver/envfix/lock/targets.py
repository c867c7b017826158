"""A project's targets, and which of them is for this machine."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from envfix.check.machines import capability_of, target_hosts
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock import formats, on_disk, recorded
from envfix.lock.meta import CpuReason
from envfix.lock.model import Lock
from envfix.lock.request import Request
from envfix.packages.versions import version
from envfix.project.settings import DEFAULT_TARGET, TargetSettings

_SCHEDULERS = ("sbatch", "qsub", "bsub")


@dataclass(frozen=True)
class ProjectTarget:
    name: str
    path: Path  # of its lock
    request: Request | None  # what the settings ask for; None where the lock alone tells

    @cached_property
    def text(self) -> str | None:
        return on_disk.text_at(self.path)

    @cached_property
    def sides(self) -> list[Lock]:
        """Of a merge conflict in the lock: ours, then theirs."""
        return list(filter(None, map(on_disk.lock_in, formats.sides_of_conflict(self.text or ""))))

    @cached_property
    def lock(self) -> Lock | None:
        return self.sides[0] if self.sides and self.request else on_disk.lock_in(self.text)


def lock_path(folder: Path, name: str) -> Path:
    return folder / ("env.lock" if name == DEFAULT_TARGET else f"env.{name}.lock")


def name_of_lock(path: Path) -> str | None:
    """The target that a file of this name would be the lock of."""
    found = re.fullmatch(r"env(?:\.([\w-]+))?\.lock", path.name)
    if not found or found[1] == DEFAULT_TARGET:
        return None
    return found[1] or DEFAULT_TARGET


def suiting(
    db: Database, targets: Sequence[ProjectTarget], here: Host, *, wants_gpus: bool | None
) -> ProjectTarget | None:
    """The target that suits this machine best. `wants_gpus` is None unless --gpus was typed."""
    fitting = [each for each in targets if platform_of(db, each, here) == here.platform]
    for_cpu = [each for each in fitting if is_for_cpu(each) and _has_its_glibc(each, here)]
    for_gpus = [each for each in fitting if not is_for_cpu(each)]
    if wants_gpus is False:
        return next(iter(for_cpu), None)
    if here.gpus:
        usable = [each for each in for_gpus if runs_on(db, each, here)]
        return max(usable, key=lambda each: _is_made_for(db, each, here), default=None)
    if wants_gpus:
        return next(iter(for_gpus), None)
    order = [*for_gpus, *for_cpu] if may_be_a_login_node(here) else [*for_cpu, *for_gpus]
    return next(iter(order), None)


def may_be_a_login_node(here: Host) -> bool:
    return here.driver_broken or any(map(shutil.which, _SCHEDULERS))


def is_for_cpu(target: ProjectTarget) -> bool:
    request = target.request
    if request and (request.gpus is not None or request.target.elsewhere):
        profiles = request.target.profiles
        have_no_gpus = profiles and not any(host.gpus for host in profiles)
        return request.gpus == 0 or bool(have_no_gpus and not request.gpus)
    return bool(target.lock and target.lock.meta.cpu_reason)


def wants_the_cpu(target: ProjectTarget) -> bool:
    """On purpose, and not because its machine had no GPU."""
    if target.request and target.request.gpus is not None:
        return target.request.gpus == 0
    return bool(target.lock and target.lock.meta.cpu_reason in (CpuReason.ASKED, CpuReason.PROJECT))


def runs_on(db: Database, target: ProjectTarget, here: Host) -> bool:
    """Whether its lock suits the GPUs here, or would once it is made."""
    if target.lock:
        misfit = recorded.gpus_misfit(db, target.lock, target.request, here)
        is_installable = target.lock.platform == here.platform and _has_its_glibc(target, here)
        return is_installable and not misfit
    hosts = _machines(db, target, here)
    drivers = [version(host.driver) for host in hosts if host.driver]
    is_new_enough = not drivers or not here.driver or min(drivers) <= version(here.driver)
    return is_new_enough and _is_made_for(db, target, here)


def for_this_machine(db: Database, here: Host) -> TargetSettings:
    """In full, so that any other machine can lock for it."""
    if not here.gpus:
        return TargetSettings(gpus=0, glibc=here.glibc, platform=here.platform)
    models = []
    for gpu in here.gpus:
        is_known = gpu.name and capability_of(db, gpu.name) == gpu.compute_capability
        models.append(gpu.name if is_known else gpu.compute_capability)
    return TargetSettings(
        gpus=len(here.gpus),
        gpu_model=tuple(dict.fromkeys(filter(None, models))),
        driver=here.driver,
        glibc=here.glibc,
        platform=here.platform,
    )


def new_name(db: Database, target: TargetSettings, folder: Path, taken: Collection[str]) -> str:
    """After its first GPU, as in a100."""
    models = [model for name in target.gpu_model[:1] for model in db.gpus.identify(name)]
    stem = "cpu" if target.gpus == 0 else next(iter(models), "gpu")
    name = stem = "-".join(re.findall("[a-z0-9]+", re.sub("^(tesla|geforce) ", "", stem.lower())))
    number = 1
    while name in taken or os.path.lexists(lock_path(folder, name)):
        number += 1
        name = f"{stem}-{number}"
    return name


def _machines(db: Database, target: ProjectTarget, here: Host) -> Sequence[Host]:
    request = target.request or Request()
    if target.lock and not request.target.elsewhere:
        return recorded.made_for(db, target.lock)
    return target_hosts(db, request.target, lambda: here, like=here)


def platform_of(db: Database, target: ProjectTarget, here: Host) -> str:
    if target.lock and not (target.request and target.request.target.platform):
        return target.lock.platform
    return _machines(db, target, here)[0].platform


def _has_its_glibc(target: ProjectTarget, here: Host) -> bool:
    needed = target.lock.meta.needs_glibc if target.lock else None
    return not needed or not here.glibc or version(needed) <= version(here.glibc)


def _is_made_for(db: Database, target: ProjectTarget, here: Host) -> bool:
    theirs = {gpu.compute_capability for host in _machines(db, target, here) for gpu in host.gpus}
    return {gpu.compute_capability for gpu in here.gpus} <= theirs
