"""Reduces the target's hosts to what a lock may depend on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envfix.advice.conditions import Match, Situation, matches, standing_findings
from envfix.advice.database import Database
from envfix.advice.facts import facts_of
from envfix.advice.machines import describe
from envfix.errors import BadInput, Unfit
from envfix.host.model import Gpu, Host
from envfix.stack.model import Stack
from envfix.text import join_names, plural
from envfix.versions import version


@dataclass(frozen=True)
class Target:
    hosts: tuple[Host, ...]  # distinct, and in an order of their own
    gpus: int
    names: dict[str, list[str]] = field(default_factory=dict)  # host names, under the repr of their reduced host
    notices: tuple[str, ...] = ()

    @property
    def platform(self) -> str:
        return self.hosts[0].platform

    @property
    def capabilities(self) -> list[str]:
        return sorted({gpu.compute_capability or "" for host in self.hosts for gpu in host.gpus}, key=version)

    @property
    def gpus_unknown(self) -> bool:
        """GPUs are wanted, but the target shows none: a login node."""
        return self.gpus > 0 and not self.capabilities

    def oldest(self, part: str) -> str | None:
        """Of glibc, kernel or driver."""
        return min((value for host in self.hosts if (value := getattr(host, part))), key=version, default=None)

    @property
    def name(self) -> str:
        names = [name for host in self.hosts for name in self.names.get(repr(host), ())]
        return f"{describe(self.hosts)} ({join_names(names, 3)})" if names else describe(self.hosts)

    def parts(self) -> list["Target"]:
        """A target for each GPU model of each host."""
        return [
            Target((part,), self.gpus, {repr(part): self.names.get(repr(host), [])})
            for host in self.hosts
            for part in [replace(host, gpus=(gpu,)) for gpu in host.gpus] or [host]
        ]

    @classmethod
    def joined(cls, parts: Sequence["Target"]) -> "Target":
        names = {key: value for part in parts for key, value in part.names.items()}
        return cls(tuple(host for part in parts for host in part.hosts), parts[0].gpus, names)

    def matches(self, db: Database, stack: Stack) -> tuple[Match, ...]:
        """The advisories that the stack meets on any of the hosts."""
        situations = (Situation(facts_of(host, self.gpus), stack, {}) for host in self.hosts)
        return tuple(match for situation in situations for match in matches(db, situation))

    def with_gpus(self, capabilities: Sequence[str]) -> "Target":
        gpus = tuple(Gpu(compute_capability=capability) for capability in capabilities)
        return replace(self, hosts=tuple(replace(host, gpus=gpus) for host in self.hosts))


def reduce_target(db: Database, hosts: Sequence[Host], gpus: int | None) -> Target:
    if len(platforms := {host.platform for host in hosts}) > 1:
        examples = (next(host for host in hosts if host.platform == platform) for platform in sorted(platforms))
        details = [f"{host.hostname or 'the described machine'} is {host.platform}" for host in examples]
        raise Unfit("one lock serves one platform", details=details, hint="make a lock for each platform")
    most = max(len(host.gpus) for host in hosts)
    count = most if gpus is None else gpus
    reduced: dict[str, Host] = {}
    names: dict[str, list[str]] = {}
    for host in hosts:
        if gpus != 0:
            _refuse_broken(db, host)
        essence = _essence(host, count)
        reduced[repr(essence)] = essence
        names.setdefault(repr(essence), []).extend([host.hostname] if host.hostname else [])
    notices = []
    if gpus is None and not most:
        why = "no NVIDIA driver" if all(host.driver is None for host in hosts) else "no visible GPU"
        notices.append(f"The target has {why}, so this is a CPU stack. For GPU nodes, add --gpus N.")
    if any(0 < len(host.gpus) < count and host.gpus[0].index is not None for host in hosts) and gpus:
        notices.append(f"--gpus {count}, but a target shows only {plural(min(len(h.gpus) for h in hosts), 'GPU')}.")
    return Target(tuple(reduced[key] for key in sorted(reduced)), count, names, tuple(notices))


def _essence(host: Host, gpus: int) -> Host:
    if host.glibc is None:
        raise BadInput(f"the glibc version of {host.hostname or 'the target'} is not known", hint="give --glibc")
    essence = Host(host.platform, glibc=host.glibc, kernel=host.kernel)
    if gpus == 0 or (host.hostname and not host.gpus):  # a login node's own driver says nothing of the GPU nodes'
        return essence
    models = sorted({(gpu.name or "", gpu.compute_capability) for gpu in host.gpus if gpu.compute_capability})
    distinct = tuple(Gpu(name or None, capability) for name, capability in models)
    return replace(essence, driver=host.driver, cuda=host.cuda, gpus=distinct)


def _refuse_broken(db: Database, host: Host) -> None:
    unread = [gpu for gpu in host.gpus if gpu.compute_capability is None]
    if not host.driver_broken and not unread and (host.driver or not host.gpus):
        return
    where = host.hostname or "the target"
    errors = [one for one in standing_findings(db, Situation(facts_of(host))) if one.severity == "error"]
    details = [line for finding in errors for line in (f"{finding.summary} [{finding.cause}]", *finding.evidence)]
    if host.driver_broken:
        problem = f"the NVIDIA driver of {where} does not work"
    elif unread:
        problem = f"the compute capability of {join_names(gpu.label for gpu in unread)} on {where} cannot be read"
    else:
        problem = f"the profile of {where} has GPUs but no driver version"
    hint = "describe the machine with --gpu-model and --driver, or ask for a CPU stack with --gpus 0"
    raise Unfit(problem, details=[*details, *(finding.remedy for finding in errors[:1])], hint=hint)
