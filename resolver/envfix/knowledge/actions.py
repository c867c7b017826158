"""Remedies as data. commands.py decides what a finding shows of them."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class PipInstall:
    """`pip install` of these requirements, in the environment that was judged."""

    specs: tuple[str, ...]
    reinstall: bool = False
    with_dependencies: bool = True
    torch_backend: str | None = None  # a part of PyTorch's own index, such as cu118

    def arguments(self) -> list[str]:
        if self.torch_backend:  # uv knows that index by name, and pip does not
            index = ["--torch-backend", self.torch_backend]
            return ["uv", "pip", "install", "--reinstall", *index, *self.specs]
        flags = []
        if self.reinstall:
            flags.append("--force-reinstall")
        if not self.with_dependencies:
            flags.append("--no-deps")
        return ["pip", "install", *flags, *self.specs]


@dataclass(frozen=True)
class PipUninstall:
    """`pip uninstall` of these packages."""

    specs: tuple[str, ...]

    def arguments(self) -> list[str]:
        return ["pip", "uninstall", "-y", *self.specs]


@dataclass(frozen=True)
class CondaInstall:
    """`conda install` of these specs."""

    specs: tuple[str, ...]
    reinstall: bool = False
    channel: str | None = None

    def arguments(self) -> list[str]:
        flags = []
        if self.reinstall:
            flags.append("--force-reinstall")
        if self.channel:
            flags += ["-c", self.channel]
        return ["conda", "install", *flags, *self.specs]


@dataclass(frozen=True)
class Relock:
    """Make a new environment for the machines that the old one does not fit."""

    specs: tuple[str, ...]
    gpus: int
    capabilities: tuple[str, ...] = ()  # of GPUs that are elsewhere
    driver: str | None = None
    glibc: str | None = None
    host_files: tuple[str, ...] = ()  # profiles of further machines
    platform: str | None = None  # where it is not that of this machine

    def arguments(self) -> list[str]:
        if self.platform:  # it cannot be installed here
            return ["envfix", "lock", *self.specs, *self.target(), "-o", f"{self.platform}.lock"]
        return ["envfix", "up", *self.specs, *self.target()]

    def target(self) -> list[str]:
        target = ["--gpus", str(self.gpus)]
        target += [f"--host={path}" for path in self.host_files]
        if self.driver:
            target += [f"--gpu-model={capability}" for capability in self.capabilities]
            target.append(f"--driver={self.driver}")
        if self.glibc:
            target.append(f"--glibc={self.glibc}")
        if self.platform:
            target.append(f"--platform={self.platform}")
        return target


@dataclass(frozen=True)
class Kill:
    """End these processes."""

    pids: tuple[int, ...]

    def arguments(self) -> list[str]:
        return ["kill", "-9", *map(str, self.pids)]


Action = PipInstall | PipUninstall | CondaInstall | Relock | Kill


def as_command(actions: Iterable[Action]) -> str:
    return " && ".join(shlex.join(action.arguments()) for action in actions)


def combined(actions: Iterable[Action]) -> tuple[Action, ...]:
    """Actions that differ only in their packages become one, which is then solved as a whole."""
    groups: dict[Action, list[str]] = {}
    for action in actions:
        if isinstance(action, Kill):
            groups[action] = []
        else:
            groups.setdefault(replace(action, specs=()), []).extend(action.specs)
    return tuple(
        action if isinstance(action, Kill) else replace(action, specs=tuple(dict.fromkeys(specs)))
        for action, specs in groups.items()
    )
