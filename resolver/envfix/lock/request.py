"""What the user asked to have locked."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.check.machines import TargetOptions, describe
from envfix.network.sites import public_channel
from envfix.packages.demand import Demand
from envfix.packages.names import CONDA_MARK, PYPI_MARK
from envfix.project.digest import digest
from envfix.project.model import Local, Project
from envfix.project.root import folder_of_code

TODAY = "today"
_EARLIEST_DAY = date(2016, 9, 1)


@dataclass(frozen=True)
class Request:
    specs: tuple[str, ...] = ()  # PyPI's have their mark, and conda's have none
    python: str | None = None
    torch: str | None = None
    gpus: int | None = None
    channels: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    target: TargetOptions = field(default_factory=TargetOptions)
    project: Project | None = None
    torch_from: str | None = None  # "conda-forge" or "wheels"; None for the better
    relax: bool = False
    files: tuple[Path, ...] = ()  # those that `project` was read from
    extras: tuple[str, ...] = ()
    as_of: str | None = None  # a date or "today"; None to infer it from the project
    repairs: tuple[Demand, ...] = ()
    only_conda: tuple[str, ...] = ()  # the names that were typed as conda:NAME
    local: tuple[Local, ...] = ()  # folders and wheels that the settings name, beside the files'
    inferred: tuple[tuple[str, str], ...] = ()  # lines and their origins: see project/inferred.py
    source: Path | None = None  # the folder with the project's code, where `files` do not tell
    entry_points: tuple[str, ...] | None = None  # None for those that envfix finds

    def __post_init__(self) -> None:
        inferred = (text for entry in self.inferred for text in entry)
        for text in (*self.specs, *self.channels, self.python, self.torch, *inferred):
            if text is not None and not (text.strip() and text.isprintable()):
                raise BadInput(f"{text!r} is empty or holds a control character")
        if self.as_of not in (None, TODAY):
            _check_date(str(self.as_of))

    @property
    def code_folder(self) -> Path | None:
        return self.source or (folder_of_code(self.files[0]) if self.files else None)

    def match_specs(self) -> list[str]:
        """The specs, --python and --torch. A bare version there stands for all its patches."""
        pins = {"python": self.python, "pytorch": self.torch}
        specs = [
            re.sub(r"^\s*torch(?![\w.-])", "pytorch", spec, flags=re.IGNORECASE)
            for spec in self.specs
            if not spec.startswith(PYPI_MARK)
        ]
        for name, pin in pins.items():
            if pin is None:
                continue
            if not re.match(r"\s*[0-9<>=!~*]", pin):
                hint = "write 3.12, or a range such as '<3.13'"
                raise BadInput(f"{pin!r} is not a version of {name}", hint=hint)
            is_bare = re.fullmatch(r"[0-9.]*[0-9]", pin)
            specs.append(f"{name} {pin}.*" if is_bare else f"{name} {pin}")
        return specs

    def pypi_specs(self) -> list[str]:
        """The requirements that were written as pypi:NAME."""
        marked = (spec for spec in self.specs if spec.startswith(PYPI_MARK))
        return [spec.removeprefix(PYPI_MARK).strip() for spec in marked]

    def as_text(self) -> str:
        """One line, equal for equal requests."""
        target = self.target
        profiles = {
            f"{describe([host])}, glibc {host.glibc}, {host.platform}" for host in target.profiles
        }
        # `relax` is left out: it decides whether a lock is made, not what a made one is good for.
        parts = {
            "specs": sorted(self.specs),
            "only_conda": sorted(self.only_conda),
            "python": self.python,
            "torch": self.torch,
            "gpus": self.gpus,
            "channels": [public_channel(channel) for channel in self.channels],
            "allow": self.allow,
            "project": self.project and digest(self.project),
            "torch_from": self.torch_from,
            "as_of": self.as_of,
            "profiles": sorted(profiles),
            "gpu_models": target.gpu_models,
            "driver": target.driver,
            "glibc": target.glibc,
            "platform": target.platform,
        }
        return json.dumps({name: value for name, value in parts.items() if value or value == 0})


def _check_date(text: str) -> None:
    hint = "write a day such as 2023-06-01, or today"
    try:
        day = date.fromisoformat(text)
    except ValueError:
        day = None
    if day is None or day.isoformat() != text:
        raise BadInput(f"{text[:40]!r} is not a date", hint=hint)
    if day < _EARLIEST_DAY:
        raise BadInput(f"{text} is before the first release of PyTorch", hint=hint)
    if day > date.today() + timedelta(days=1):  # it is tomorrow somewhere
        raise BadInput(f"{text} is in the future", hint=hint)


def check_marks(typed: Iterable[str]) -> None:
    """conda would read pip:timm as its own timm. A lock's header may hold such a spec."""
    for spec in typed:
        mark = re.match(r"\s*(\w+):(?=[a-zA-Z])", spec)
        if mark and mark[0] not in (PYPI_MARK, CONDA_MARK):
            raise BadInput(f"{mark[1]}: is not a source", hint="write pypi:NAME or conda:NAME")
