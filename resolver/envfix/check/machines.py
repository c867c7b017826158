"""The machines that a stack is meant for: this one, saved profiles, or a description."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.text import join_names
from envfix.host import system
from envfix.host.model import Gpu, Host, ReportedHost
from envfix.knowledge.database import Database

ARM = "linux-aarch64"
PLATFORMS = ("linux-64", ARM)


@dataclass(frozen=True)
class TargetOptions:
    profiles: tuple[Host, ...] = ()
    gpu_models: tuple[str, ...] = ()
    driver: str | None = None
    glibc: str | None = None
    platform: str | None = None
    profile_files: tuple[Path, ...] = field(default=(), compare=False)  # if all came from files

    def __post_init__(self) -> None:
        for option, value, example in (
            ("--driver", self.driver, "535.104.05"),
            ("--glibc", self.glibc, "2.28"),
        ):
            if value is not None and not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){0,3}", value):
                raise BadInput(f"{option} {value!r} is not a version such as {example}")
        if self.platform not in (None, *PLATFORMS):
            raise BadInput(f"--platform is {' or '.join(PLATFORMS)}, not {self.platform!r}")
        if self.driver and int(self.driver.partition(".")[0]) < 100:
            raise BadInput(
                f"--driver {self.driver} looks like a CUDA version",
                hint="drivers are like 535.104.05",
            )
        if self.gpu_models and not self.driver:
            raise BadInput(
                "--gpu-model needs --driver",
                hint="nvidia-smi on the GPU node shows the driver's version",
            )
        if self.profiles and not self.gpu_models and (self.driver or self.glibc):
            raise BadInput(
                "--driver and --glibc describe a --gpu-model; a --host profile brings its own"
            )

    @property
    def elsewhere(self) -> bool:
        """Whether the target's GPUs are named, not detected."""
        return bool(self.profiles or self.gpu_models)


def named_platform(db: Database, options: TargetOptions) -> str | None:
    """The platform that the options state or imply. Raises if --platform contradicts the rest."""
    implied = {
        f"the profile of {host.hostname or describe([host])}": host.platform
        for host in options.profiles
    }
    arm_models = [name for name in options.gpu_models if db.gpus.needs_arm(described_gpu(db, name))]
    implied = {f"--gpu-model {name}": ARM for name in arm_models} | implied
    for source, platform in implied.items():
        if options.platform not in (None, platform):
            raise BadInput(
                f"--platform {options.platform} contradicts {source}, which means {platform}",
                hint="leave out --platform",
            )
    return options.platform or next(iter(implied.values()), None)


def target_hosts(
    db: Database,
    options: TargetOptions,
    this_machine: Callable[[], Host],
    like: Host | None = None,
) -> tuple[Host, ...]:
    """`this_machine` is called only if it is the target, so a hung driver blocks no other work.

    Where the options leave them open, a described machine has the platform and glibc of `like`,
    or else those of this machine.
    """
    platform = named_platform(db, options)
    if not options.elsewhere:
        return (amended(this_machine(), options),)
    if not options.gpu_models:
        return options.profiles
    like = like or Host(system.platform(), glibc=system.glibc())
    described = Host(
        platform or like.platform,
        driver=options.driver,
        glibc=options.glibc or like.glibc,
        gpus=tuple(described_gpu(db, name) for name in options.gpu_models),
    )
    return (*options.profiles, described)


def amended(host: Host, options: TargetOptions) -> Host:
    """The host, with the --driver, --glibc and --platform that were given."""
    if options.driver:
        host = replace(host, hostname=None, driver=options.driver, cuda=None, driver_state="ok")
        if isinstance(host, ReportedHost):  # its torch answered for another driver
            host = replace(host, cuda_available=None)
    platform = options.platform or host.platform
    return replace(host, platform=platform, glibc=options.glibc or host.glibc)


def capability_of(db: Database, name: str) -> str | None:
    capabilities = {db.gpus.models()[model] for model in db.gpus.identify(name)}
    return capabilities.pop() if len(capabilities) == 1 else None


def described_gpu(db: Database, name: str) -> Gpu:
    """From a model's name, or from a compute capability written as 8.6 or sm_86."""
    if number := re.fullmatch(r"(?:sm_?([0-9]{1,2})|([0-9]{1,2})\.)([0-9])", name.strip().lower()):
        return Gpu(compute_capability=f"{int(number[1] or number[2])}.{number[3]}")
    if capability := capability_of(db, name):
        return Gpu(" ".join(name.split()), capability)
    if models := db.gpus.identify(name):
        raise BadInput(
            f"the GPU model {name!r} could be {join_names(models)}", hint="give its full name"
        )
    hint = (
        "give its compute capability, as in --gpu-model 8.6,"
        " or a profile from its machine with --host"
    )
    raise BadInput(f"the GPU model {name!r} is not in the database", hint=hint)


def describe(hosts: Sequence[Host]) -> str:
    """The hosts' GPUs and drivers in a few words."""
    return "; ".join(dict.fromkeys(_describe(host) for host in hosts))


def _describe(host: Host) -> str:
    if isinstance(host, ReportedHost) and not host.gpus and not host.driver:
        return host.other_gpu or "no GPU that the text names"
    if not host.gpus:
        return f"any GPU with driver {host.driver}" if host.driver else "no GPU"
    names = join_names(replace(gpu, index=None).label for gpu in host.gpus)
    return f"{names} with driver {host.driver}" if host.driver else names
