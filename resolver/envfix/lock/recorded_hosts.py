"""Hosts as a lock's header holds them: only what a solve depends on."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from envfix.base.errors import BadInput
from envfix.check.fit import driver_findings
from envfix.check.machines import described_gpu
from envfix.host.model import Gpu, Host
from envfix.knowledge.database import Database
from envfix.lock.model import Lock
from envfix.lock.target import Target
from envfix.packages.versions import is_version

_MOST_GPUS = 1024
_OLDEST_GLIBC = "2.17"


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
    records = json.loads(text)
    if not isinstance(records, list) or not records:
        raise ValueError("it is not a list of hosts")
    return tuple(map(_from_record, records))


def _from_record(record: Any) -> Host:
    if not isinstance(record, dict) or not isinstance(record.get("gpus", []), list):
        raise ValueError("it is not a list of hosts")
    gpus: list[Gpu] = []
    for model in record.get("gpus", []):
        if not isinstance(model, list) or len(model) != 3:
            raise ValueError("a GPU is not a name, a compute capability and a count")
        name, capability, count = model
        if not isinstance(count, int) or not 0 < count <= _MOST_GPUS - len(gpus):
            raise ValueError(f"{count!r} is not a number of GPUs")
        gpus += [Gpu(_text(name), _text(capability))] * count
    return Host(
        _text(record.get("platform")) or "",
        driver=_text(record.get("driver")),
        cuda=_text(record.get("cuda")),
        glibc=_text(record.get("glibc")),
        gpus=tuple(gpus),
    )


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise ValueError(f"{value!r} is not text")


# The rest reads locks without the keys `made-for` and `profiles`. They have the hosts in words.


def profile_from_words(db: Database, lock: Lock, words: str) -> Host:
    """From an item of the request's "profiles", as in "A100 with driver 535, glibc 2.28, ..."."""
    found = re.fullmatch(r"(.+), glibc (\S+), (\S+)", words)
    if not found:
        raise ValueError(f"{words!r} does not describe a host")
    glibc = None if found[2] == "None" else found[2]
    return _with_devices(db, lock, Host(found[3], glibc=glibc), found[1])


def hosts_from_words(db: Database, lock: Lock) -> tuple[Host, ...]:
    """From the key `target`, and where that does not say enough, from what the lock needs."""
    meta = lock.meta
    stated = re.search(r"; glibc ([0-9]+\.[0-9]+)", meta.target)
    system = Host(lock.platform, glibc=stated[1] if stated else meta.needs_glibc or _OLDEST_GLIBC)
    if meta.needs_driver is None or re.match("[0-9]+ GPUs;", meta.target):
        return (system,)  # for the CPU, or for --gpus N with no GPU in sight
    if found := re.match("([0-9]{1,4}) per node of (.+); glibc ", meta.target):
        hosts = (_with_devices(db, lock, system, words) for words in found[2].split("; "))
        return tuple(_with_count(host, int(found[1])) for host in hosts)
    driver = meta.needs_driver if is_version(meta.needs_driver) else None
    host = replace(system, driver=driver)
    return (replace(host, gpus=_served_gpus(db, lock, host, name=None)),)


def _with_devices(db: Database, lock: Lock, system: Host, words: str) -> Host:
    """The reverse of `describe`."""
    names, _, driver = words.partition(" with driver ")
    host = replace(system, driver=driver or None)
    if names in ("no GPU", "any GPU"):
        return host
    gpus: list[Gpu] = []
    for name in names.split(", "):
        try:
            gpu = described_gpu(db, name.removeprefix("compute capability "))
            gpus.append(replace(gpu, name=name) if gpu.name else gpu)
        except BadInput:
            gpus += _served_gpus(db, lock, host, name)[:1] or [Gpu(name)]
    return replace(host, gpus=tuple(gpus))


def _served_gpus(db: Database, lock: Lock, host: Host, name: str | None) -> tuple[Gpu, ...]:
    """One of each kind that the lock has kernels for and that the host's driver knows."""
    gpus = (Gpu(name, capability) for capability in lock.meta.needs_capabilities)
    return tuple(gpu for gpu in gpus if not driver_findings(db, replace(host, gpus=(gpu,))))
