"""What the user asked to have locked."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any

from envfix.advice.machines import TargetOptions, describe
from envfix.errors import BadInput
from envfix.stack.model import normalised
from envfix.stack.project.model import Project
from envfix.text import redact


@dataclass(frozen=True)
class Request:
    specs: tuple[str, ...] = ()
    python: str | None = None
    torch: str | None = None
    gpus: int | None = None
    channels: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    target: TargetOptions = field(default_factory=TargetOptions)
    project: Project | None = None
    torch_from: str | None = None  # "conda-forge" or "wheels"; None for the first, and then the second
    relax: bool = False

    def __post_init__(self) -> None:
        for text in (*self.specs, *self.channels, self.python, self.torch):
            if text is not None and not (text.strip() and text.isprintable()):
                raise BadInput(f"{text!r} is empty or holds a control character")

    def match_specs(self) -> list[str]:
        """The specs with --python and --torch among them. A bare version there stands for all its patch releases."""
        pins = {"python": self.python, "pytorch": self.torch}
        specs = [re.sub(r"^\s*torch(?![\w.-])", "pytorch", spec, flags=re.IGNORECASE) for spec in self.specs]
        for name, pin in pins.items():
            if pin is not None:
                if not re.match(r"\s*[0-9<>=!~*]", pin):
                    raise BadInput(f"{pin!r} is not a version of {name}", hint="write 3.12, or a range such as '<3.13'")
                specs.append(f"{name} {pin}.*" if re.fullmatch(r"[0-9.]*[0-9]", pin) else f"{name} {pin}")
        return specs

    def as_text(self) -> str:
        """One line, equal for equal requests."""
        parts: dict[str, Any] = vars(self) | {
            "specs": sorted(self.specs),
            "channels": [redact(one) for one in self.channels],
            "project": self.project and _digest(self.project),
            "relax": None,  # it decides whether a lock is made, not what a made one is good for
        }
        profiles = sorted({f"{describe([host])}, glibc {host.glibc}, {host.platform}" for host in self.target.profiles})
        target = vars(parts.pop("target")) | {"profiles": profiles}
        return json.dumps({name: value for name, value in (parts | target).items() if value or value == 0})


def _digest(project: Project) -> str:
    """Equal for files that differ only in spelling, order and comments."""
    groups = ([pin.text for pin in pins] for pins in (project.conda, project.pypi, project.constraints))
    parts = [sorted({re.sub(r"\s", "", normalised(redact(text))) for text in group}) for group in groups]
    local = [(one.path.name, one.editable, one.extras) for one in project.local]
    return hashlib.sha256(redact(repr([parts, local, project.channels, project.indexes])).lower().encode()).hexdigest()[
        :16
    ]
