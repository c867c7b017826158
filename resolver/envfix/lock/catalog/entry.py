"""An entry of the catalog, and its file."""

import datetime
import json
import re
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from envfix.base import records
from envfix.base.text import join_names, plural
from envfix.host.model import Host
from envfix.knowledge.hardware import ArchList
from envfix.lock.model import CONDA_FORGE, LockedPackage, Solution, check_hashes, package_named
from envfix.packages.stack import Package, Stack
from envfix.packages.versions import version

FORMAT = 1

_PLAIN_PATH = re.compile(r"[\w-]+/[\w-]+/[\w.+!%-]+", re.ASCII)


@dataclass(frozen=True)
class Recipe:
    """The request that the entry was solved from, and that a rebuild solves again."""

    gpus: int
    hosts: tuple[Host, ...]
    specs: tuple[str, ...] = ()
    python: str | None = None
    torch: str | None = None

    def __post_init__(self) -> None:
        if not self.hosts:
            raise ValueError("hosts is empty")


@dataclass(frozen=True)
class Verification:
    """A burn-in that passed."""

    date: str
    glibc: str
    ranks: int
    gpus: tuple[str, ...] = ()  # none for a run on the CPU
    driver: str | None = None

    def __post_init__(self) -> None:
        datetime.date.fromisoformat(self.date)

    def __str__(self) -> str:
        if not self.gpus:
            return f"{self.date} on the CPU only ({plural(self.ranks, 'rank')}), not on a GPU"
        gpus = f"{plural(len(self.gpus), 'GPU')} ({join_names(self.gpus)})"
        return f"{self.date} on {gpus} with driver {self.driver}"


@dataclass(frozen=True)
class CatalogFile:
    """A package of conda-forge, named without its address."""

    subdir: str
    name: str
    sha256: str
    md5: str
    depends: tuple[str, ...] = ()
    channel: str = CONDA_FORGE

    def __post_init__(self) -> None:
        if not _PLAIN_PATH.fullmatch(f"{self.channel}/{self.subdir}/{self.name}"):
            raise ValueError("channel, subdir and name are plain names, not addresses")
        check_hashes(self.name, self.sha256, self.md5)

    def at(self, channel_url: str) -> LockedPackage:
        url = f"{channel_url}{self.subdir}/{self.name}"
        return LockedPackage(url, self.sha256, self.md5, self.depends)

    @property
    def package(self) -> Package:
        return package_named(unquote(self.name), self.channel)


@dataclass(frozen=True)
class Entry:
    """A stack that was installed and burnt in."""

    name: str
    platform: str
    recipe: Recipe
    proofs: tuple[Verification, ...]
    floors: dict[str, str]  # the oldest glibc and kernel that its packages accept
    download_bytes: int
    files: tuple[CatalogFile, ...]  # dependencies first
    archs: ArchList | None = None  # as read from the binary; None for a CPU build
    avoided: tuple[str, ...] = ()
    is_bundled: bool = False  # as against a site's own

    def __post_init__(self) -> None:
        if not self.proofs:
            raise ValueError("proofs is empty, so nothing says that it was tried")
        if any(len(self.stack.named(name)) != 1 for name in ("pytorch", "python")):
            raise ValueError("files must hold one pytorch and one python")
        for part, floor in self.floors.items():
            if part not in ("glibc", "kernel"):
                raise ValueError(f"floors.{part}: unknown key")
            version(floor)

    @cached_property
    def stack(self) -> Stack:
        return Stack(tuple(file.package for file in self.files))

    @property
    def torch(self) -> Package:
        return self.stack.named("pytorch")[0]

    def is_solved_by(self, solution: Solution) -> bool:
        """Whether the solver has come to these very files."""
        solved = {package.sha256 for package in solution.packages}
        return not solution.pypi and solved == {file.sha256 for file in self.files}

    @property
    def verified(self) -> str:
        """When and on what. A proof on GPUs says more than any on the CPU."""
        return "; ".join(map(str, [proof for proof in self.proofs if proof.gpus] or self.proofs))


def parse(text: str, name: str, *, is_bundled: bool = False) -> Entry:
    data = json.loads(text)
    if not isinstance(data, dict) or (stated := data.pop("format", None)) is None:
        raise ValueError("it is not a catalog entry")
    if stated != FORMAT:
        raise ValueError(f"format {stated} needs a newer envfix")
    return records.load(Entry, data | {"name": name, "is_bundled": is_bundled}, ignore_unknown=True)


def render(entry: Entry) -> str:
    """A line for each key and each file, so that a rebuild reads well as a diff."""
    data = {"format": FORMAT, **asdict(entry), "archs": entry.archs and str(entry.archs)}
    del data["name"], data["is_bundled"]
    data["recipe"]["hosts"] = [
        {"platform": host.platform, "glibc": host.glibc, "driver": host.driver, "cuda": host.cuda}
        | {
            "gpus": [
                {"name": gpu.name, "compute_capability": gpu.compute_capability}
                for gpu in host.gpus
            ]
        }
        for host in entry.recipe.hosts
    ]
    files: list[dict[str, Any]] = data.pop("files")
    lines = [f' "{key}": {json.dumps(value)}' for key, value in data.items()]
    listed = ",\n".join(f"  {json.dumps({'name': file['name']} | file)}" for file in files)
    return "{\n" + ",\n".join([*lines, f' "files": [\n{listed}\n ]']) + "\n}\n"
