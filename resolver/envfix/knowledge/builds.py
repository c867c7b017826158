"""What is inside builds of torch and its libraries, as the tables of compat/ give it."""

import datetime
from dataclasses import dataclass, field

from envfix.knowledge.hardware import ArchList
from envfix.packages.accelerator import UNKNOWN, Accelerator, Cuda
from envfix.packages.stack import Package
from envfix.packages.versions import Range, version

ANY = Range.parse("*")


@dataclass(frozen=True)
class BuildRow:
    torch: Range
    cuda: Range
    archs: ArchList
    build_number: Range = ANY
    platform: str | None = None
    tegra: bool = False


@dataclass(frozen=True)
class Builds:
    sources: tuple[str, ...]
    builds: tuple[BuildRow, ...]

    def archs(
        self, torch: Package, cuda: str, platform: str, *, tegra: bool = False
    ) -> ArchList | None:
        number = str((torch.build_number or 0) % 100)
        for row in self.builds:
            same_kind = row.tegra == tegra and row.platform in (None, platform)
            if (
                same_kind
                and torch.version in row.torch
                and cuda in row.cuda
                and number in row.build_number
            ):
                return row.archs
        return None


@dataclass(frozen=True)
class TorchRelease:
    torch: Range
    oldest_python: str
    wheel_cudas: tuple[str, ...]
    pypi_cuda: str
    companions: dict[str, Range]
    released: str | None = None  # the day of its .0
    pypi_cuda_on_arm: str | None = None
    wheel_glibc: str | None = None

    def __post_init__(self) -> None:
        if self.released is not None:
            _check_day(self.released)

    def cuda_on_pypi(self, platform: str) -> str | None:
        """The CUDA of PyPI's wheel, where that is known to be a CUDA build."""
        return {"linux-64": self.pypi_cuda, "linux-aarch64": self.pypi_cuda_on_arm}.get(platform)

    @property
    def series(self) -> str:
        return self.torch.alternatives[0][0][1]


@dataclass(frozen=True)
class TorchReleases:
    sources: tuple[str, ...]
    releases: tuple[TorchRelease, ...]
    python_released: dict[str, str] = field(default_factory=dict)  # "3.8" gives "2019-10-14"
    first_cuda_on_pypi: dict[str, str] = field(default_factory=dict)  # of companions

    def __post_init__(self) -> None:
        for day in self.python_released.values():
            _check_day(day)

    def of(self, torch: str) -> TorchRelease | None:
        return next((release for release in self.releases if torch in release.torch), None)

    @property
    def newest(self) -> TorchRelease:
        return max(self.releases, key=lambda release: version(release.series))

    def companions(self) -> list[str]:
        return sorted({name for release in self.releases for name in release.companions})


def _check_day(text: str) -> None:
    """Days are compared as text, so only one spelling will do."""
    if datetime.date.fromisoformat(text).isoformat() != text:
        raise ValueError(f"{text!r} is not a date such as 2026-12-25")


@dataclass(frozen=True)
class LibraryBuild:
    versions: Range
    archs: ArchList
    cuda: Range = ANY
    unconfirmed: ArchList | None = None


@dataclass(frozen=True)
class Library:
    title: str
    advisory: str
    builds: tuple[LibraryBuild, ...]
    min_gpus: int = 1
    wheels: bool = True  # whether the rows also hold for the wheels on PyPI


@dataclass(frozen=True)
class Libraries:
    sources: tuple[str, ...]
    libraries: dict[str, Library]


@dataclass(frozen=True)
class TorchBuild:
    """A build of torch, as far as GPUs are concerned."""

    version: str
    accelerator: Accelerator = UNKNOWN
    archs: ArchList | None = None  # of a CUDA build
    verified: bool = True  # False where `archs` is assumed from the toolkit

    @property
    def toolkit(self) -> str | None:
        """The CUDA version of a CUDA build, and None for any other."""
        return self.accelerator.version if isinstance(self.accelerator, Cuda) else None

    def __str__(self) -> str:
        if self.accelerator == UNKNOWN:
            return f"torch {self.version}"
        return f"torch {self.version} ({self.accelerator})"
