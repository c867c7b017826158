"""What drivers and GPUs can run: compat/drivers.toml and compat/gpus.toml."""

import re
from dataclasses import dataclass
from typing import Literal

from envfix.host.model import Gpu, Host
from envfix.packages.versions import Version, major_minor, version

Coverage = Literal["kernels", "ptx", "none"]

_BRAND_WORDS = {"nvidia", "geforce", "tesla", "generation", "grid", "jetson", "agx"}
# These tell models apart, but not their architectures.
_VARIANT_WORDS = {"ti", "super", "laptop", "mobile", "gpu"}
# From this toolkit on, a Jetson runs the kernels of a lower minor version as other GPUs do.
_JETSON_LIKE_OTHERS = version("13.2")


@dataclass(frozen=True)
class Drivers:
    """Driver versions: `floors` under CUDA's major versions, `paired` under its toolkits."""

    sources: tuple[str, ...]
    floors: dict[str, str]
    paired: dict[str, str]

    def __post_init__(self) -> None:
        for table in (self.floors, self.paired):
            for text in (*table, *table.values()):
                version(text)

    def floor(self, cuda: str) -> str | None:
        """The oldest driver that runs kernels compiled with this toolkit."""
        known = [self.floors.get(str(major_minor(cuda)[0])), self.paired.get(cuda)]
        return min((driver for driver in known if driver), key=version, default=None)

    def native_cuda(self, host: Host) -> str | None:
        """The newest toolkit that the host's driver knows in full."""
        if host.cuda or not host.driver:
            return host.cuda
        branch = version(host.driver)[0]
        known = [cuda for cuda, driver in self.paired.items() if version(driver)[0] <= branch]
        return max(known, key=version, default=None)

    def runs(self, host: Host, cuda: str) -> bool | None:
        """Whether the host's driver runs this toolkit's kernels; None if that is not known."""
        # The driver's own word, forward compatibility included.
        if host.cuda and version(host.cuda) >= version(cuda):
            return True
        if host.driver and (floor := self.floor(cuda)):
            return _release(host.driver) >= version(floor)
        native = self.native_cuda(host)
        if native is None:
            return None
        return version(native)[0] >= version(cuda)[0]

    def compiles_ptx(self, host: Host, cuda: str) -> bool:
        """Whether the driver can compile this toolkit's PTX, for which it must be as new."""
        native = self.native_cuda(host)
        return native is not None and version(native) >= version(cuda)


def _release(driver: str) -> Version:
    """A bare branch such as 535, or a Jetson's 580.00, stands for its latest release."""
    branch, *release = version(driver)
    return (branch, *release) if release else (branch, 10**6)


@dataclass(frozen=True)
class Architecture:
    compute_capability: str
    name: str
    first_toolkit: str
    last_toolkit: str | None = None
    last_driver: str | None = None
    current: bool = False
    embedded: bool = False
    models: tuple[str, ...] = ()
    arm_only: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for text in (
            self.compute_capability,
            self.first_toolkit,
            self.last_toolkit,
            self.last_driver,
        ):
            version(text or "0")
        if unknown := set(self.arm_only) - set(self.models):
            raise ValueError(f"arm_only names {min(unknown)}, which is not among the models")

    def in_toolkit(self, cuda: str) -> bool:
        """Whether this toolkit can compile for the architecture."""
        return version(self.first_toolkit) <= version(cuda) <= version(self.last_toolkit or cuda)


@dataclass(frozen=True)
class ArchList:
    """What a binary was compiled for, written as in TORCH_CUDA_ARCH_LIST: `8.0 8.6 9.0+PTX`."""

    kernels: tuple[str, ...]
    ptx: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "ArchList":
        entries = text.split()
        if not entries or not all(
            re.fullmatch(r"[0-9]+\.[0-9](\+PTX)?", entry) for entry in entries
        ):
            raise ValueError(f"{text!r} is not a list such as '8.0 9.0+PTX'")
        kernels = tuple(entry.removesuffix("+PTX") for entry in entries)
        ptx = tuple(entry.removesuffix("+PTX") for entry in entries if entry.endswith("+PTX"))
        return cls(kernels, ptx)

    def __str__(self) -> str:
        entries = []
        for arch in self.kernels:
            if arch in self.ptx:
                entries.append(f"{arch}+PTX")
            else:
                entries.append(arch)
        return " ".join(entries)


@dataclass(frozen=True)
class Gpus:
    sources: tuple[str, ...]
    architectures: tuple[Architecture, ...]

    def architecture(self, capability: str) -> Architecture | None:
        for architecture in self.architectures:
            if architecture.compute_capability == capability:
                return architecture
        return None

    def coverage(self, archs: ArchList, capability: str, cuda: str | None = None) -> Coverage:
        """How a binary, made with the toolkit `cuda`, serves a GPU.

        A kernel runs on its own major version, from its minor version up. PTX compiles for anything
        newer.
        """
        major, minor = major_minor(capability)
        architecture = self.architecture(capability)
        lowest = 0
        if architecture and architecture.embedded and version(cuda or "0") < _JETSON_LIKE_OTHERS:
            lowest = minor
        if any((major, lowest) <= major_minor(arch) <= (major, minor) for arch in archs.kernels):
            return "kernels"
        if any(major_minor(arch) <= (major, minor) for arch in archs.ptx):
            return "ptx"
        return "none"

    def of_toolkit(self, cuda: str) -> ArchList:
        """Every architecture that this toolkit can compile for."""
        return ArchList(
            tuple(arch.compute_capability for arch in self.architectures if arch.in_toolkit(cuda))
        )

    def models(self) -> dict[str, str]:
        """The compute capability of each known model."""
        return {
            model: arch.compute_capability for arch in self.architectures for model in arch.models
        }

    def needs_arm(self, gpu: Gpu) -> bool:
        """Whether it comes only with an Arm processor. With no name, all of its kind must."""
        architecture = self.architecture(gpu.compute_capability or "")
        if architecture is None:
            return False
        models = self.identify(gpu.name or "") or architecture.models
        return bool(models) and set(models) <= set(architecture.arm_only)

    def identify(self, name: str) -> list[str]:
        """The known models that `name` may mean.

        That is the longest that it spells out, or else all that it abbreviates.
        """
        words = _words(name)
        known = {model: _words(model) for model in self.models()}
        # nvidia-smi ends a long name with dots, often in the middle of a word.
        whole = words[:-1] if re.search(r"\w\.\.\.$", name) else words
        if spelled := [model for model, parts in known.items() if whole[: len(parts)] == parts]:
            return [max(spelled, key=lambda model: len(known[model]))]
        if not any(word.isdigit() for word in words):
            return []
        if name.endswith("..."):
            is_geforce = "geforce" in name.lower()
            return [
                model
                for model, parts in known.items()
                if " ".join(parts).startswith(" ".join(words))
                and model.startswith("GeForce") == is_geforce
            ]
        words = [word for word in words if word not in _VARIANT_WORDS]
        return [model for model, parts in known.items() if _within(words, parts)]


def _words(name: str) -> list[str]:
    """`GeForce RTX3090Ti` gives rtx, 3090, ti."""
    return [word for word in re.findall(r"[a-z]+|[0-9]+", name.lower()) if word not in _BRAND_WORDS]


def _within(words: list[str], parts: list[str]) -> bool:
    return any(parts[start : start + len(words)] == words for start in range(len(parts)))
