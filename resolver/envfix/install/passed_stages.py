"""Which stages of the burn-in an environment has passed, and which of them a change leaves valid.

A stage stays valid only if every file that came or went is known not to matter to it.
"""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import asdict, dataclass, field
from pathlib import Path

from envfix.base import records
from envfix.base.errors import Unavailable
from envfix.base.files import write_atomically
from envfix.install.journal import STATE

PROOF = STATE / "proof.json"

_NEVER_LOADED = re.compile(
    r"(conda-meta|include|man|share/(man|doc|licenses)|etc/(?!conda/)[^/]+|bin/(?!python|torch)[^/]+)(/|$)"
    r"|CACHEDIR.TAG"
)
_IN_SITE_PACKAGES = re.compile(r"lib/python[^/]+/site-packages/(?:__pycache__/)?([^/.]+)(.*)")
_SHARED_LIBRARY = re.compile(r"/lib[^/]*\.so[.0-9]*$")
_HOLD_CODE = ("bin", "etc", "lib")
_START_UP_MODULES = ("sitecustomize", "usercustomize")


@dataclass(frozen=True)
class PassedStages:
    machine: str = ""  # the key of the conditions that it holds for
    # For each stage that passed, the modules that its ranks had looked for, found or not.
    stages: dict[str, tuple[str, ...]] = field(default_factory=dict)
    times: dict[str, int] = field(default_factory=dict)  # when each passed, in seconds since 1970

    @property
    def oldest(self) -> int | None:
        """The time of the earliest pass."""
        return min((self.times[name] for name in self.stages if name in self.times), default=None)

    def with_passes(self, stages: Mapping[str, tuple[str, ...]], now: int) -> "PassedStages":
        times = self.times | dict.fromkeys(stages, now)
        return PassedStages(self.machine, {**self.stages, **stages}, times)

    def without(self, names: Collection[str]) -> "PassedStages":
        stages = {name: sought for name, sought in self.stages.items() if name not in names}
        times = {name: time for name, time in self.times.items() if name in stages}
        return PassedStages(self.machine, stages, times)

    def independent_of(self, modules: Set[str]) -> "PassedStages":
        """The passes to which these modules cannot matter."""
        if not modules.isdisjoint(_START_UP_MODULES):
            return PassedStages(self.machine)
        return self.without(
            [name for name, sought in self.stages.items() if not modules.isdisjoint(sought)]
        )

    def after(self, prefix: Path, touched: Iterable[str]) -> "PassedStages":
        """What is left of it once these files have come or gone."""
        modules = set()
        for name in touched:
            if _NEVER_LOADED.match(name):
                continue
            found = _IN_SITE_PACKAGES.fullmatch(name)
            if not found or _loads_unasked(prefix, name):
                return PassedStages()
            modules.add(found[1])
        return self.independent_of(modules)

    def as_text(self) -> str:
        return json.dumps(asdict(self)) + "\n"


def _loads_unasked(prefix: Path, name: str) -> bool:
    """Whether the file can take effect without an `import` of its package."""
    if name.endswith("-info/entry_points.txt") and (prefix / name).is_file():
        return b"[torch" in (prefix / name).read_bytes()  # torch loads its plug-ins by itself
    return name.endswith(".pth") or _SHARED_LIBRARY.search(name) is not None


def read_proof(prefix: Path) -> PassedStages:
    """It is void if anything but envfix has changed the environment since it was written."""
    try:
        proof = records.load(PassedStages, json.loads((prefix / PROOF).read_bytes()))
        written = (prefix / PROOF).stat().st_ctime_ns
        folders = [str(prefix / name) for name in _HOLD_CODE if (prefix / name).exists()]
        is_void = not proof.stages or any(_has_changed(folder, written) for folder in folders)
    except (OSError, ValueError):
        return PassedStages()
    return PassedStages() if is_void else proof


def _has_changed(folder: str, since: int) -> bool:
    """The kernel sets this time at every edit, copy or rename, and no program can set it back."""
    if os.stat(folder).st_ctime_ns > since:
        return True
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if entry.stat(follow_symlinks=False).st_ctime_ns > since:
                    return True
            elif entry.name != "__pycache__" and _has_changed(entry.path, since):
                return True
    return False


def write_proof(prefix: Path, proof: PassedStages) -> None:
    with contextlib.suppress(Unavailable):  # the environment may be a colleague's
        write_atomically(prefix / PROOF, proof.as_text())
