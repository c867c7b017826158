"""A request and its project files, translated out of the old world: what is to be solved for, and what was changed."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from envfix.advice.builds import CPU, variant_of
from envfix.advice.database import Database
from envfix.advice.translations import among
from envfix.errors import BadInput
from envfix.lock.backends.matchspec import match_spec, spec_name
from envfix.lock.model import CONDA_FORGE
from envfix.lock.request import Request
from envfix.sites import Indexes
from envfix.stack.model import Package, normalised
from envfix.stack.project.model import Local, Pin, Project
from envfix.text import join_names

TORCH = "pytorch"

_TORCH_INDEX = re.compile(r"/whl(?:/(?:nightly|test|lts/[0-9.]+))?(?:/(cu[0-9]+|cpu))?(?:/torch(?:_\w+\.html)?)?/?$")


@dataclass(frozen=True)
class Wish:
    name: str  # conda's or PyPI's, by `conda`
    text: str
    conda: bool
    where: str
    versions: str = ""  # in conda's syntax; empty for any version, and where the pin depends on Python

    def loosened(self) -> "Wish":
        if self.conda:
            return replace(self, text=self.name, versions="")
        requirement = Requirement(self.text)
        requirement.specifier = SpecifierSet()
        return replace(self, text=str(requirement), versions="")

    @property
    def is_pinned(self) -> bool:
        return bool(self.versions) or (
            not self.conda and " @ " not in self.text and bool(re.search("^[^;]*[<>=]=?[0-9]", self.text))
        )

    @property
    def conda_name(self) -> str:
        return TORCH if self.name == "torch" else self.name


@dataclass
class Wishes:
    wishes: list[Wish] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    local: list[Local] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    indexes: Indexes = field(default_factory=Indexes)
    cuda: str | None = None  # a toolkit version, or CPU
    changes: list[str] = field(default_factory=list)


def translate(db: Database, request: Request, platform: str) -> Wishes:
    project = request.project or Project()
    result = Wishes(channels=list(request.channels), changes=list(project.notices))
    for channel in project.channels:
        if among(channel.lower().rstrip("/"), db.translations.retired_channels):
            result.changes.append(f"the channel {channel} becomes conda-forge")
        elif channel.lower() != "nodefaults":
            result.channels.append(CONDA_FORGE if channel.lower() == CONDA_FORGE else channel)
    dropped: dict[str, list[str]] = {}
    for text in request.match_specs():  # what is typed on the command line is meant as it stands
        result.wishes.append(_conda_wish(Pin(text), text))
    for pin in project.conda:
        _translate_conda(db, pin, result, dropped)
    for pin in project.pypi:
        _translate_pypi(db, pin, platform, result, dropped)
    for pin in project.constraints:
        if not among(normalised(Requirement(pin.text).name), db.translations.cuda_wheels):
            result.constraints.append(_without_variant(pin.text, result))
    result.changes += [f"{reason}: {join_names(names, 8)}" for reason, names in dropped.items()]
    result.indexes = _without_torch_index(project.indexes, result)
    for local in project.local:
        if local.path.is_file() or any((local.path / name).exists() for name in ("pyproject.toml", "setup.py")):
            result.local.append(local)
        else:
            result.changes.append(f"{os.path.relpath(local.path)} is left out: it has no pyproject.toml or setup.py")
    return result


def _conda_wish(pin: Pin, text: str) -> Wish:
    try:
        versions = match_spec(text).version
        return Wish(spec_name(text), text, True, pin.where, "" if versions in (None, "*") else str(versions))
    except BadInput as error:
        raise BadInput(f"{pin.where}: {error.message}", hint=error.hint) from None


def _translate_conda(db: Database, pin: Pin, result: Wishes, dropped: dict[str, list[str]]) -> None:
    known = db.translations
    channel, _, text = pin.text.rpartition("::")
    if channel and not among(channel.lower(), known.retired_channels):
        result.channels.append(channel)
    text = re.sub(r"^torch(?![\w.-])", TORCH, text.lower())
    text, build = (
        re.split(r"(?<=[0-9a-z*])=(?=[\w.*+]+$)|$", text, maxsplit=1)
        if text.count("=") > 1 and "<" not in text and ">" not in text
        else (text, "")
    )
    wish = _conda_wish(pin, text) if re.search("=.", text) or not build else _conda_wish(pin, f"{text}={build}")
    number = re.search(r"([0-9]{1,2}\.[0-9])", wish.versions) or re.fullmatch(r"cuda([0-9]{1,2})([0-9])", wish.name)
    if among(wish.name, (*known.cuda_choices, *known.cuda_compilers, *known.cpu_choices)):
        result.cuda = (
            CPU if among(wish.name, known.cpu_choices) else ".".join(number.groups()) if number else result.cuda
        )
        result.changes.append(f"{pin.text} becomes the choice of build")
        result.wishes += [wish.loosened()] if among(wish.name, known.cuda_compilers) else []
    elif among(wish.name, known.torch_libraries):
        dropped.setdefault("these come with the build of torch, and are left to it", []).append(wish.name)
    elif build and among(wish.name, known.system_packages):
        dropped.setdefault("these exported system packages are left to the solver", []).append(wish.name)
    else:
        if build:
            dropped.setdefault("versions hold, but build strings are dropped for", []).append(wish.name)
            result.cuda = result.cuda or (variant_of(Package(TORCH, "0", build)) if wish.name == TORCH else None)
        result.wishes.append(wish)


def _translate_pypi(db: Database, pin: Pin, platform: str, result: Wishes, dropped: dict[str, list[str]]) -> None:
    try:
        requirement = Requirement(pin.text)
    except InvalidRequirement:  # a bare address; uv finds its name
        result.wishes.append(Wish("", pin.text, False, pin.where))
        return
    name = requirement.name = normalised(requirement.name)
    machine = "x86_64" if platform == "linux-64" else platform.removeprefix("linux-")
    pythons = (
        {"platform_machine": machine, "python_version": f"3.{minor}", "python_full_version": f"3.{minor}.9"}
        for minor in range(6, 20)
    )
    applies = {requirement.marker is None or requirement.marker.evaluate(python) for python in pythons}
    if True not in applies:
        return
    in_family = name in ("torch", *db.releases.companions())
    if in_family and requirement.url:
        wheel = re.search(r"-([0-9.]+(?:(?:\+|%2B)\w+)?)-cp", requirement.url)
        requirement.url, requirement.specifier = (
            None,
            SpecifierSet(f"=={wheel[1].replace('%2B', '+')}" if wheel else ""),
        )
        result.changes.append(f"{pin.where}: the address of {name} becomes {requirement}")
    if among(name, db.translations.cuda_wheels) or (name == "triton" and "==" in str(requirement.specifier)):
        dropped.setdefault("these come with the build of torch, and are left to it", []).append(name)
        return
    text = _without_variant(str(requirement), result) if in_family else str(requirement)
    versions = ",".join(
        sorted(re.sub(r"^===?(.*\.\*)$", r"\1", str(one)).replace("===", "==") for one in Requirement(text).specifier)
    )
    result.wishes.append(Wish(name, text, False, pin.where, versions if applies == {True} else ""))


def _without_variant(text: str, result: Wishes) -> str:
    found = re.match(r"(torch\w*==[0-9.]+)(\+(?:cu[0-9]+|cpu))(.*)", text)
    if not found:
        return text
    result.cuda = variant_of(Package("torch", f"0{found[2]}"))
    result.changes.append(f"the {found[2]} of {found[1]} becomes the choice of build")
    return found[1] + found[3]


def _without_torch_index(indexes: Indexes, result: Wishes) -> Indexes:
    def kept(*places: str | None) -> tuple[str, ...]:
        for found in filter(None, (_TORCH_INDEX.search(place or "") for place in places)):
            result.cuda = result.cuda or variant_of(Package("torch", f"0+{found[1]}"))
            result.changes.append(f"PyTorch's index (...{found[0]}) becomes the choice of build")
        return tuple(place for place in places if place and not _TORCH_INDEX.search(place))

    default = next(iter(kept(indexes.default)), None)
    return replace(indexes, default=default, extra=kept(*indexes.extra), find_links=kept(*indexes.find_links))


def local_text(local: Local, base: Path) -> str:
    """As a lock's header holds it: relative to the lock's folder, so that the project can move."""
    path = os.path.relpath(local.path, base)
    return f"{'-e ' * local.editable}{path if path.startswith('.') else f'./{path}'}{local.extras}"
