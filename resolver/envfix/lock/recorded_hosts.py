"""Hosts as a lock's header holds them: only what a solve depends on."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from envfix.base import records
from envfix.base.errors import BadInput
from envfix.check.fit import driver_findings
from envfix.check.machines import described_gpu
from envfix.check.target import Target
from envfix.host.model import Gpu, Host
from envfix.knowledge.database import Database
from envfix.lock.model import Lock
from envfix.packages.versions import MOST_GPUS, OLDEST_GLIBC, is_version


def hosts_as_text(hosts: Iterable[Host]) -> str | None:
    """One line of JSON, which does not depend on the order of the hosts."""
    kinds = sorted({json.dumps(_as_record(host)) for host in hosts})
    return f"[{', '.join(kinds)}]" if kinds else None


def target_as_text(target: Target) -> str | None:
    return hosts_as_text(_with_count(host, target.gpus) for host in target.hosts)


def _with_count(host: Host, count: int) -> Host:
    """A target has one GPU of each model. Without --gpus, their number is read from the hosts."""
    return replace(host, gpus=host.gpus[:1] * (count - len(host.gpus)) + host.gpus)


def _as_record(host: Host) -> dict[str, object]:
    models = Counter((gpu.name, gpu.compute_capability) for gpu in host.gpus)
    record = {
        "platform": host.platform,
        "glibc": host.glibc,
        "driver": host.driver,
        "cuda": host.cuda,
        "gpus": [[name, capability, count] for (name, capability), count in models.items()],
    }
    return {key: value for key, value in record.items() if value}


def hosts_from_text(text: str) -> tuple[Host, ...]:
    """Raises ValueError for anything that `hosts_as_text` would not have written."""
    found = records.load(tuple[_HostRecord, ...], json.loads(text), ignore_unknown=True)
    if not found:
        raise ValueError("it lists no host")
    return tuple(record.host() for record in found)


@dataclass(frozen=True)
class _HostRecord:
    platform: str
    glibc: str | None = None
    driver: str | None = None
    cuda: str | None = None
    gpus: tuple[tuple[Any, ...], ...] = ()  # each a name, a compute capability and a count

    def host(self) -> Host:
        gpus: list[Gpu] = []
        for name, capability, count in self.gpus:
            if not isinstance(count, int) or not 0 < count <= MOST_GPUS - len(gpus):
                raise ValueError(f"{count!r} is not a number of GPUs")
            gpus += [records.load(Gpu, {"name": name, "compute_capability": capability})] * count
        return Host(
            self.platform, driver=self.driver, cuda=self.cuda, glibc=self.glibc, gpus=tuple(gpus)
        )


def with_capabilities(db: Database, lock: Lock, host: Host) -> Host:
    """Fills in what a header leaves open: by a GPU's name, or else as one that the lock serves."""
    known = {}
    for name in {gpu.name for gpu in host.gpus if gpu.name and not gpu.compute_capability}:
        try:
            known[name] = described_gpu(db, name).compute_capability
        except BadInput:
            known[name] = next(iter(_served(db, lock, host)), None)
    gpus = (
        replace(gpu, compute_capability=gpu.compute_capability or known.get(gpu.name or ""))
        for gpu in host.gpus
    )
    return replace(host, gpus=tuple(gpus))


def least_host(db: Database, lock: Lock) -> Host:
    """A machine that has just what the lock needs."""
    meta = lock.meta
    host = Host(lock.platform, glibc=meta.needs_glibc or OLDEST_GLIBC)
    if meta.needs_driver and is_version(meta.needs_driver):
        host = replace(host, driver=meta.needs_driver)
    return replace(host, gpus=tuple(Gpu(None, each) for each in _served(db, lock, host)))


def _served(db: Database, lock: Lock, host: Host) -> list[str]:
    """The compute capabilities that the lock has kernels for and that the host's driver knows."""
    return [
        capability
        for capability in lock.meta.needs_capabilities
        if not driver_findings(db, replace(host, gpus=(Gpu(None, capability),)))
    ]
