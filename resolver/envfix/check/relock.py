"""The `envfix up` that makes a new environment for the machines that were judged."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from envfix.check.fit import driver_findings
from envfix.check.machines import PLATFORMS
from envfix.host import system
from envfix.host.model import Gpu, Host
from envfix.knowledge.actions import Relock
from envfix.knowledge.database import Database
from envfix.packages.stack import Stack
from envfix.packages.versions import version


@dataclass(frozen=True)
class HostFiles:
    """Files of profiles that a command can name again, and the hosts that they hold."""

    paths: tuple[str, ...]
    hosts: tuple[Host, ...]


def relock(
    db: Database, stack: Stack, hosts: Sequence[Host], gpus: int | None, files: HostFiles | None
) -> Relock | None:
    """None where no options can stand for the hosts."""
    platform = hosts[0].platform
    is_foreign = platform != system.platform()
    if any(host.platform != platform for host in hosts) or (
        is_foreign and platform not in PLATFORMS
    ):
        return None
    action = Relock(
        specs=tuple(name for name in db.releases.companions() if stack.named(name)),
        gpus=gpus or max(len(host.gpus) for host in hosts) or 1,
        platform=platform if is_foreign else None,
    )
    if files:
        action = replace(action, host_files=files.paths)
        hosts = [host for host in hosts if host not in files.hosts]
    elif len(hosts) == 1 and _is_this_machine(hosts[0]):
        return action  # `up` detects it
    if not hosts:
        return action

    # The options describe one machine, which has to be as demanding as all the hosts together.
    capabilities = dict.fromkeys(
        gpu.compute_capability for host in hosts for gpu in host.gpus if gpu.compute_capability
    )
    described = Host(
        platform,
        driver=_oldest(host.driver for host in hosts),
        glibc=_oldest(host.glibc for host in hosts),
        gpus=tuple(Gpu(compute_capability=capability) for capability in capabilities),
    )
    if driver_findings(db, described):
        return None
    return replace(
        action, capabilities=tuple(capabilities), driver=described.driver, glibc=described.glibc
    )


def _is_this_machine(host: Host) -> bool:
    return (host.hostname, host.glibc) == (os.uname().nodename, system.glibc())


def _oldest(versions: Iterable[str | None]) -> str | None:
    return min(filter(None, versions), key=version, default=None)
