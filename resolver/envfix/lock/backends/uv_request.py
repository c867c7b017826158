"""What uv is asked, and what it answers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date

from envfix.lock.backends.conda import Unsolvable
from envfix.network import uv
from envfix.packages.versions import major_minor
from envfix.project.model import NamedIndex


class PypiUnsolvable(Unsolvable):
    """The PyPI packages are what fails."""

    def __init__(
        self,
        reason: str,
        *,
        whatever_the_torch: bool = False,
        names: Iterable[str] = (),
        absent: Iterable[str] = (),
    ) -> None:
        super().__init__(reason, names=names)
        self.absent = frozenset(absent)  # the packages that no index has
        self.whatever_the_torch = whatever_the_torch

    @classmethod
    def of(cls, refusal: uv.UvError, reason: str | None = None) -> "PypiUnsolvable":
        return cls(
            reason or refusal.reason(),
            whatever_the_torch=not refusal.mentions_torch(),
            names=refusal.packages(),
            absent=filter(refusal.lacks_package, refusal.packages()),
        )


class NeedsTorch(Exception):
    """A package imports torch to build, so its requirements cannot be read without torch."""

    def __init__(self, name: str) -> None:
        self.name = name


@dataclass(frozen=True)
class UvRequest:
    python: str
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    provided: Mapping[str, str] = field(default_factory=dict)  # by conda, with all that they need
    preferred: Mapping[str, str] = field(default_factory=dict)  # versions to keep where possible
    wheels_only: frozenset[str] = frozenset()
    wheels_preferred: frozenset[str] = frozenset()  # built only if no wheel will do
    undated: frozenset[str] = frozenset()  # not held to the date
    later: Mapping[str, date] = field(default_factory=dict)  # held to later dates
    torch: str = ""  # the build that it is for; each has its own exceptions to the date
    torch_backend: str | None = None  # the part of PyTorch's index to use, such as cu118
    # Under a name and a marker: what is wanted from one index alone, whatever its date.
    bound: Mapping[tuple[str, str], NamedIndex] = field(default_factory=dict)

    @property
    def python_and_torch(self) -> tuple[tuple[int, int], str]:
        return major_minor(self.python), self.torch

    def constrained(self, constraint: str) -> "UvRequest":
        return replace(self, constraints=(*self.constraints, constraint))


@dataclass(frozen=True)
class Resolution:
    lines: Mapping[str, str]  # the requirement line of each package needed, under its name
    request: UvRequest  # as it had to be put to get them

    @property
    def versions(self) -> dict[str, str]:
        """Of the packages that come from an index, and not from an address."""
        pins = {name: line.split()[0] for name, line in self.lines.items()}
        return {name: pin.partition("==")[2] for name, pin in pins.items() if "==" in pin}

    def is_from_address(self, name: str) -> bool:
        return " @ " in self.lines.get(name, "")
