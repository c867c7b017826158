"""The Lock value, whatever its format, and what it is made from."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import unquote, urlsplit

from envfix.base.migrations import upgraded_header
from envfix.check.needs import Needs
from envfix.lock.meta import LockMeta
from envfix.packages.stack import PYPI, Package, Stack, channel_name, normalised

CONDA_FORGE = "conda-forge"

_FILE_NAME = re.compile(
    r"(?P<name>[\w.+-]+)-(?P<version>[\w.+!]+)-(?P<build>[\w.+]+)\.(?:conda|tar\.bz2)", re.ASCII
)
_SHA256 = re.compile("[0-9a-f]{64}")
_MD5 = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True)
class LockedPackage:
    """A conda package at its address."""

    url: str
    sha256: str | None
    md5: str | None
    depends: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        is_address = urlsplit(self.url).scheme in ("http", "https", "file")
        if not is_address or not _FILE_NAME.fullmatch(self.file_name):
            raise ValueError("not the address of a conda package")
        check_hashes(self.file_name, self.sha256, self.md5)

    @property
    def file_name(self) -> str:
        return unquote(urlsplit(self.url).path.rpartition("/")[2])

    @property
    def needs_python(self) -> bool:
        return any(re.match(r"python(?![\w-])", spec) for spec in self.depends)

    @property
    def subdir(self) -> str:
        return self.url.split("/")[-2]

    @property
    def digest(self) -> str:
        return self.sha256 or self.md5 or ""

    @cached_property
    def package(self) -> Package:
        return package_named(self.file_name, channel_name(self.url))


@dataclass(frozen=True)
class PypiPackage:
    """A wheel, a source archive, or a git repository at a commit."""

    name: str
    version: str
    url: str
    sha256: str | None
    size: int | None = field(default=None, compare=False)  # known when solving, not in a lock

    def __post_init__(self) -> None:
        if not re.fullmatch(
            r"[\w.-]+ (git\+\w+|https?|file)://\S+", f"{self.name} {self.url}", re.ASCII
        ):
            raise ValueError("not the name and address of a PyPI package")
        if self.is_git and not re.search("@[0-9a-f]{40}(#|$)", self.url):
            raise ValueError(f"{self.name} is not pinned to a commit")
        if not self.is_git and not _SHA256.fullmatch(self.sha256 or ""):
            raise ValueError(f"the hash of {self.name} is missing, damaged or cut short")
        if not self.is_git and not re.fullmatch(r"\w[\w.+!-]*", self.file_name):
            raise ValueError(f"the address of {self.name} names no file")

    @property
    def is_git(self) -> bool:
        return self.url.startswith("git+")

    @property
    def is_wheel(self) -> bool:
        return self.file_name.endswith(".whl")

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
    """The exact files of an environment."""

    platform: str
    packages: tuple[LockedPackage, ...]  # dependencies first
    header: dict[str, str] = field(default_factory=dict)  # as on disk; read it through `meta`
    channels: tuple[str, ...] = ()
    pypi: tuple[PypiPackage, ...] = ()
    # Of the conda packages. It is known when solving, and the file only has it rounded down.
    download_bytes: int | None = field(default=None, compare=False)

    @cached_property
    def meta(self) -> LockMeta:
        meta = LockMeta.from_header(upgraded_header(self.header, self.platform))
        if not meta.last_line:
            return meta
        return replace(
            meta,
            packages=len(self.packages) + len(self.pypi),
            download_bytes=self.download_bytes,
            pypi_download_bytes=sum(file.size or 0 for file in self.pypi) or None,
        )

    @property
    def local(self) -> list[str]:
        return list(self.meta.local)

    @property
    def stack(self) -> Stack:
        return _stack_of(self.packages, self.pypi)

    @property
    def digest(self) -> str:
        """Equal for locks that install the same files."""
        parts = [locked.digest for locked in self.packages]
        parts += [locked.digest for locked in self.pypi]
        return hashlib.sha256(" ".join(sorted(parts + self.local)).encode()).hexdigest()


@dataclass(frozen=True)
class Compiling:
    """What will be compiled against torch."""

    on_installing: tuple[str, ...] = ()  # names, and the addresses of local projects
    on_running: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()  # compute capabilities; none for the CPU
    lacks: tuple[str, ...] = ()  # what that needs and the solution does not have, in words


@dataclass(frozen=True)
class Solution:
    """The packages of a lock, before anything is said about them."""

    packages: tuple[LockedPackage, ...]
    download_bytes: int
    pypi: tuple[PypiPackage, ...] = ()
    # The oldest "glibc" and "kernel" that the conda packages accept.
    floors: dict[str, str] = field(default_factory=dict)
    compiling: Compiling = Compiling()

    @property
    def stack(self) -> Stack:
        return _stack_of(self.packages, self.pypi)


def _stack_of(conda: Sequence[LockedPackage], pypi: Sequence[PypiPackage]) -> Stack:
    return Stack((*(locked.package for locked in conda), *(locked.package for locked in pypi)))


def check_hashes(file_name: str, sha256: str | None, md5: str | None) -> None:
    if not sha256 and not md5:
        raise ValueError(f"{file_name} has no hash")
    if (sha256 and not _SHA256.fullmatch(sha256)) or (md5 and not _MD5.fullmatch(md5)):
        raise ValueError(f"the hash of {file_name} is damaged or cut short")


def package_named(file_name: str, channel: str | None) -> Package:
    """The package in a conda file of this name."""
    found = _FILE_NAME.fullmatch(file_name)
    if not found:
        raise ValueError("not the address of a conda package")
    return Package(found["name"], found["version"], found["build"], channel)


def needs_of(lock: Lock) -> Needs:
    return Needs(lock.platform, glibc=lock.meta.needs_glibc)
