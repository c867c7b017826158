"""The Stack value."""

import re
from dataclasses import dataclass, field, replace

PYPI = "pypi"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    build: str | None = None
    origin: str | None = None  # a conda channel's name, or PYPI
    # What torch states outside its build string. `accelerator_of` makes sense of these two.
    cuda: str | None = None  # a toolkit's version, or "cpu"
    other_gpus: str | None = None  # such as "ROCm"

    @property
    def build_number(self) -> int | None:
        number = (self.build or "").rpartition("_")[2]
        return int(number) if number.isdecimal() else None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Stack:
    packages: tuple[Package, ...] = ()

    def named(self, *names: str) -> list[Package]:
        """In the order of `names`, but pip's first: on top of conda's, it is what is imported."""
        found = [package for package in self.packages if package.name in names]
        return sorted(
            found, key=lambda package: (package.origin != PYPI, names.index(package.name))
        )

    def as_installed_in(self, installed: "Stack") -> "Stack":
        """A lock's packages, in the versions that its wheels state of themselves once installed.

        A lock has the version in a file's name. flash-attn's makers, and others, add the torch to
        that name after the build: flash_attn-2.8.3+cu12torch2.8...whl installs as 2.8.3.
        """
        packages = []
        for package in self.packages:
            number, _, build = package.version.partition("+")
            if "torch" in build:
                spellings = (number, package.version.lower())
                found = (each.version for each in installed.named(package.name))
                stated = next((each for each in found if each.lower() in spellings), None)
                package = replace(package, version=stated or package.version)
            packages.append(package)
        return Stack(tuple(packages))


@dataclass(frozen=True)
class Listing(Stack):
    """A stack that was read from text."""

    architectures: str | None = None  # of its torch, where the text states them
    doubts: dict[str, str] = field(default_factory=dict)  # what cannot be judged, and why


def normalised(name: str) -> str:
    """A PyPI package's name in its one canonical spelling."""
    return re.sub(r"[-_.]+", "-", name).lower()


def channel_name(url: str) -> str | None:
    """The channel in a package's address, `.../CHANNEL/SUBDIR/FILE`."""
    parts = url.split("/")[:-2]
    if parts[-2:-1] == ["label"]:
        parts = parts[:-2]
    if parts[-2:] == ["pkgs", "main"]:
        return "defaults"
    if parts and "conda-forge" in parts[-1]:  # mirrors add words such as "-remote"
        return "conda-forge"
    return parts[-1] if parts else None
