"""What a build of torch computes on."""

import re
from dataclasses import dataclass

from envfix.packages.stack import Package

_CPU_TAG = "cpu"
_OTHER_MAKERS = {"rocm": "ROCm", "xpu": "XPU"}


@dataclass(frozen=True)
class Cpu:
    def __str__(self) -> str:
        return "CPU"


@dataclass(frozen=True)
class Cuda:
    version: str  # of the toolkit

    def __str__(self) -> str:
        return f"CUDA {self.version}"

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])


@dataclass(frozen=True)
class Unsupported:
    """Another maker's GPUs, of which envfix knows nothing."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Unknown:
    def __str__(self) -> str:
        return "unknown"


Accelerator = Cpu | Cuda | Unsupported | Unknown

CPU = Cpu()
UNKNOWN = Unknown()
ROCM = Unsupported("ROCm")
XPU = Unsupported("XPU")


def accelerator_of(package: Package) -> Accelerator:
    """What a member of the torch family states of itself."""
    if package.other_gpus:
        return Unsupported(package.other_gpus)
    tagged = accelerator_in(f"{package.version.partition('+')[2]} {package.build or ''}")
    # Other makers' builds say, truly, that they have no CUDA. That does not make them CPU builds.
    if package.cuda and not isinstance(tagged, Unsupported):
        return from_text(package.cuda)
    return tagged


def accelerator_in(tag: str) -> Accelerator:
    """Reads a build string, a local version or the name of an index: cuda11.8, cu118, rocm6.2."""
    for word, name in _OTHER_MAKERS.items():
        if word in tag:
            return Unsupported(name)
    if dotted := re.search(r"cu(?:da)?([0-9]+\.[0-9]+)", tag):
        return Cuda(dotted[1])
    if joined := re.search(r"cu(?:da)?_?([0-9]{1,2})([0-9])(?![0-9])", tag):
        return Cuda(f"{joined[1]}.{joined[2]}")
    return CPU if _CPU_TAG in tag else UNKNOWN


def wheel_tag(accelerator: Cpu | Cuda) -> str:
    """As PyTorch's index and uv name it: cpu, cu118."""
    if isinstance(accelerator, Cuda):
        return "cu" + accelerator.version.replace(".", "")
    return _CPU_TAG


def from_text(cuda: str | None) -> Accelerator:
    """Reads the form of `Package.cuda`: a toolkit's version, "cpu", or None if it is not known."""
    if cuda is None:
        return UNKNOWN
    return CPU if cuda == _CPU_TAG else Cuda(cuda)


def as_text(accelerator: Accelerator) -> str | None:
    """The reverse of `from_text`."""
    if isinstance(accelerator, Cuda):
        return accelerator.version
    return _CPU_TAG if accelerator == CPU else None
