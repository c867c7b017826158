"""The Lock value, whatever its format, and what it is made from."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote, urlsplit

from envfix.stack.model import PYPI, Package, Stack, channel_name, normalised

FORMAT_VERSION = 1
CONDA_FORGE = "conda-forge"

_FILE_NAME = re.compile(r"([\w.+-]+)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2)", re.ASCII)
_HASHES = {"sha256": re.compile("[0-9a-f]{64}"), "md5": re.compile("[0-9a-f]{32}")}


@dataclass(frozen=True)
class LockedPackage:
    url: str
    sha256: str | None
    md5: str | None
    depends: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if urlsplit(self.url).scheme not in ("http", "https", "file") or not _FILE_NAME.fullmatch(self.file_name):
            raise ValueError("not the address of a conda package")
        if not self.sha256 and not self.md5:
            raise ValueError(f"{self.file_name} has no hash")
        for name, pattern in _HASHES.items():
            if (value := getattr(self, name)) and not pattern.fullmatch(value):
                raise ValueError(f"the hash of {self.file_name} is damaged or cut short")

    @property
    def file_name(self) -> str:
        return unquote(urlsplit(self.url).path.rpartition("/")[2])

    @property
    def subdir(self) -> str:
        return self.url.split("/")[-2]

    @property
    def digest(self) -> str:
        return self.sha256 or self.md5 or ""

    @cached_property
    def package(self) -> Package:
        name, version, build = self.file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
        return Package(name, version, build, channel_name(self.url))


@dataclass(frozen=True)
class PypiPackage:
    """A wheel, a source archive, or a git repository at a commit."""

    name: str
    version: str
    url: str
    sha256: str | None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]+ (git\+\w+|https?|file)://\S+", f"{self.name} {self.url}", re.ASCII):
            raise ValueError("not the name and address of a PyPI package")
        if self.is_git and not re.search("@[0-9a-f]{40}(#|$)", self.url):
            raise ValueError(f"{self.name} is not pinned to a commit")
        if not self.is_git and not _HASHES["sha256"].fullmatch(self.sha256 or ""):
            raise ValueError(f"the hash of {self.name} is missing, damaged or cut short")
        if not self.is_git and not re.fullmatch(r"\w[\w.+!-]*", self.file_name):
            raise ValueError(f"the address of {self.name} names no file")

    @property
    def is_git(self) -> bool:
        return self.url.startswith("git+")

    @property
    def file_name(self) -> str:
        return unquote(urlsplit(self.url).path.rpartition("/")[2])

    @property
    def digest(self) -> str:
        return self.sha256 or self.url.rpartition("@")[2]

    @property
    def package(self) -> Package:
        return Package(normalised(self.name), self.version, origin=PYPI)


@dataclass(frozen=True)
class Lock:
    platform: str
    packages: tuple[LockedPackage, ...]  # dependencies first
    header: dict[str, str] = field(default_factory=dict)  # docs/formats.md lists the keys; empty in others' locks
    channels: tuple[str, ...] = ()
    pypi: tuple[PypiPackage, ...] = ()

    @property
    def local(self) -> list[str]:
        """Local projects, relative to the lock's folder. They change, so they have no hash."""
        return [text for key, text in self.header.items() if key.startswith("local-")]

    @property
    def stack(self) -> Stack:
        return Stack((*(locked.package for locked in self.packages), *(locked.package for locked in self.pypi)))

    @property
    def digest(self) -> str:
        """Equal for locks that install the same files."""
        parts = [*(one.digest for one in self.packages), *(one.digest for one in self.pypi), *self.local]
        return hashlib.sha256(" ".join(sorted(parts)).encode()).hexdigest()

    def number(self, key: str) -> int | None:
        text = self.header.get(key, "")
        return int(text) if re.fullmatch("[0-9]{1,18}", text) else None


@dataclass(frozen=True)
class AvailableBuild:
    """A build that the index has."""

    package: Package
    tegra: bool = False


@dataclass(frozen=True)
class Solution:
    packages: tuple[LockedPackage, ...]
    download_bytes: int
    pypi: tuple[PypiPackage, ...] = ()
    floors: dict[str, str] = field(default_factory=dict)  # the oldest glibc and kernel that the conda packages accept

    @property
    def stack(self) -> Stack:
        return Lock("", self.packages, pypi=self.pypi).stack
