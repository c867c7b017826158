"""Reduces the target's hosts to what a lock may depend on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from envfix.base.errors import BadInput, Unfit
from envfix.base.text import join_names, plural
from envfix.check.assess import Assessment, assess
from envfix.check.machines import describe
from envfix.check.needs import Needs
from envfix.host.model import Gpu, Host
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.database import Database
from envfix.knowledge.finding import errors_among
from envfix.packages.stack import Stack
from envfix.packages.versions import version

SO_FOR_THE_CPU = "so this is a CPU stack. For GPU nodes, add --gpus N."


@dataclass(frozen=True)
class NodeKind:
    """Nodes that are alike to a lock."""

    host: Host
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    """What a lock is made for."""

    kinds: tuple[NodeKind, ...]  # in an order that does not depend on the order of the profiles
    gpus: int  # per node
    notices: tuple[str, ...] = ()

    @property
    def hosts(self) -> tuple[Host, ...]:
        return tuple(kind.host for kind in self.kinds)

    @property
    def platform(self) -> str:
        return self.hosts[0].platform

    @property
    def capabilities(self) -> list[str]:
        found = {gpu.compute_capability or "" for host in self.hosts for gpu in host.gpus}
        return sorted(found, key=version)

    @property
    def gpus_unknown(self) -> bool:
        """GPUs are wanted, but the target shows none: a login node."""
        return self.gpus > 0 and not self.capabilities

    def oldest(self, part: str) -> str | None:
        """The oldest "glibc", "kernel" or "driver" of the hosts."""
        versions = (getattr(host, part) for host in self.hosts)
        return min(filter(None, versions), key=version, default=None)

    @property
    def name(self) -> str:
        if names := [name for kind in self.kinds for name in kind.names]:
            return f"{describe(self.hosts)} ({join_names(names, 3)})"
        return describe(self.hosts)

    def parts(self) -> list["Target"]:
        """A target for each GPU model of each host."""
        parts = []
        for kind in self.kinds:
            hosts = [replace(kind.host, gpus=(gpu,)) for gpu in kind.host.gpus] or [kind.host]
            parts += [Target((NodeKind(host, kind.names),), self.gpus) for host in hosts]
        return parts

    @classmethod
    def joined(cls, parts: Sequence["Target"]) -> "Target":
        return cls(tuple(kind for part in parts for kind in part.kinds), parts[0].gpus)

    def with_gpus(self, capabilities: Sequence[str]) -> "Target":
        gpus = tuple(Gpu(compute_capability=capability) for capability in capabilities)
        kinds = (replace(kind, host=replace(kind.host, gpus=gpus)) for kind in self.kinds)
        return replace(self, kinds=tuple(kinds))

    def assess(
        self, db: Database, stack: Stack, build: TorchBuild, needs: Needs | None = None
    ) -> Assessment:
        """A lock serves any job, so it is judged with no variable set."""
        return assess(db, stack, self.hosts, self.gpus, environ={}, needs=needs, build=build)


def reduce_target(db: Database, hosts: Sequence[Host], gpus: int | None) -> Target:
    """`gpus` is how many each node is to use; with None, as many as the largest has."""
    _refuse_mixed_platforms(hosts)
    count = max(len(host.gpus) for host in hosts) if gpus is None else gpus
    reduced = []
    for host in hosts:
        if gpus != 0:
            _refuse_broken(db, host)
        reduced.append(_lock_relevant(host, count))
    kinds: list[NodeKind] = []
    for kind in sorted(reduced, key=repr):
        if not kinds or kinds[-1].host != kind:
            alike = [host for host, other in zip(hosts, reduced, strict=True) if other == kind]
            kinds.append(NodeKind(kind, tuple(host.hostname for host in alike if host.hostname)))
    return Target(tuple(kinds), count, tuple(_notices(hosts, gpus)))


def _notices(hosts: Sequence[Host], gpus: int | None) -> list[str]:
    if gpus is None and not any(host.gpus for host in hosts):
        has_driver = any(host.driver for host in hosts)
        why = "no visible GPU" if has_driver else "no NVIDIA driver"
        return [f"The target has {why}, {SO_FOR_THE_CPU}"]
    # A described machine names its models, and does not count them.
    counted = [len(host.gpus) for host in hosts if host.gpus and host.gpus[0].index is not None]
    if gpus and counted and min(counted) < gpus:
        return [f"--gpus {gpus}, but a target shows only {plural(min(counted), 'GPU')}."]
    return []


def _lock_relevant(host: Host, gpus: int) -> Host:
    """The host without its name, health and limits, and with one GPU of each model."""
    if host.glibc is None:
        message = f"the glibc version of {host.hostname or 'the target'} is not known"
        raise BadInput(message, hint="give --glibc")
    system = Host(host.platform, glibc=host.glibc, kernel=host.kernel)
    is_login_node = host.hostname and not host.gpus  # its driver says nothing of the GPU nodes'
    if gpus == 0 or is_login_node:
        return system
    models = {
        (gpu.name or "", gpu.compute_capability) for gpu in host.gpus if gpu.compute_capability
    }
    distinct = tuple(Gpu(name or None, capability) for name, capability in sorted(models))
    return replace(system, driver=host.driver, cuda=host.cuda, gpus=distinct)


def _refuse_mixed_platforms(hosts: Sequence[Host]) -> None:
    examples = {host.platform: host for host in reversed(hosts)}
    if len(examples) > 1:
        details = [
            f"{examples[platform].hostname or 'the described machine'} is {platform}"
            for platform in sorted(examples)
        ]
        raise Unfit(
            "one lock serves one platform", details=details, hint="make a lock for each platform"
        )


def _refuse_broken(db: Database, host: Host) -> None:
    where = host.hostname or "the target"
    unread = [gpu.label for gpu in host.gpus if gpu.compute_capability is None]
    if host.driver_broken:
        problem = f"the NVIDIA driver of {where} does not work"
    elif unread:
        problem = f"the compute capability of {join_names(unread)} on {where} cannot be read"
    elif host.gpus and not host.driver:
        problem = f"the profile of {where} has GPUs but no driver version"
    else:
        return
    errors = errors_among(assess(db, Stack(), [host], gpus=None, environ=None).findings)
    details = []
    for finding in errors:
        details += [f"{finding.summary} ({finding.cause}) [{finding.id}]", *finding.evidence]
    if errors:
        details.append(errors[0].remedy)
    hint = (
        "describe the machine with --gpu-model and --driver, or ask for a CPU stack with --gpus 0"
    )
    raise Unfit(problem, details=details, hint=hint)
