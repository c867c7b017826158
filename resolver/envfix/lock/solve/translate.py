"""Reads a project that was written for other channels and another GPU, and records each change."""

import os
import re
from dataclasses import replace

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet

from envfix.advice.database import CONDA_TORCH, Database
from envfix.advice.translations import among
from envfix.errors import BadInput
from envfix.lock.backends.matchspec import match_spec, spec_name
from envfix.lock.model import CONDA_FORGE
from envfix.lock.request import Request
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.sites import Indexes
from envfix.stack.accelerator import CPU, UNKNOWN, Accelerator, Cuda, accelerator_in
from envfix.stack.model import normalised
from envfix.stack.project.model import Local, Pin, Project
from envfix.text import join_names

_VARIANT = r"cu[0-9]+|cpu|rocm[0-9.]+|xpu"
_TORCH_INDEX = re.compile(
    rf"/whl(?:/(?:nightly|test|lts/[0-9.]+))?(?:/({_VARIANT}))?(?:/torch(?:_\w+\.html)?)?/?$"
)
# What `conda env export` writes: name=version=build.
_WITH_BUILD = re.compile(r"(?P<spec>[^<>=]+==?[^<>=]*[0-9a-z*])=(?P<build>[\w.*+]+)")
_PYTHON_MINORS = range(6, 20)

_COME_WITH_TORCH = "these come with the build of torch, and are left to it"
_SYSTEM_PACKAGES = "these exported system packages are left to the solver"
_BUILDS_DROPPED = "versions hold, but build strings are dropped for"


def translate(db: Database, request: Request, platform: str) -> Requirements:
    return _Translator(db, platform).translate(request)


class _Translator:
    def __init__(self, db: Database, platform: str) -> None:
        self._db, self._known, self._platform = db, db.translations, platform
        self._packages: list[Requirement] = []
        self._channels: list[str] = []
        self._accelerator: Accelerator = UNKNOWN
        self._changes: list[str] = []
        self._dropped: dict[str, list[str]] = {}  # names, under the reason

    def translate(self, request: Request) -> Requirements:
        project = request.project or Project()
        self._changes += project.notices
        self._channels += request.channels
        for channel in project.channels:
            self._add_channel(channel)
        for spec in request.match_specs():  # what is typed on the command line is meant as it is
            self._packages.append(_conda_requirement(Pin(spec), spec))
        for pin in project.conda:
            self._add_conda(pin)
        for pin in project.pypi:
            self._add_pypi(pin)
        constraints = [
            self._without_variant(pin.text)
            for pin in project.constraints
            if not among(normalised(Pep508(pin.text).name), self._known.cuda_wheels)
        ]
        for reason, names in self._dropped.items():
            self._changes.append(f"{reason}: {join_names(names, 8)}")
        indexes = self._without_torch_index(project.indexes)
        local = tuple(filter(self._is_installable, project.local))
        return Requirements(
            packages=tuple(self._packages),
            pip_constraints=tuple(constraints),
            local=local,
            channels=tuple(self._channels),
            indexes=indexes,
            accelerator=self._accelerator,
            changes=tuple(dict.fromkeys(self._changes)),
        )

    def _add_channel(self, channel: str) -> None:
        name = channel.lower()
        if among(name.rstrip("/"), self._known.retired_channels):
            self._changes.append(f"the channel {channel} becomes conda-forge")
        elif name == CONDA_FORGE:
            self._channels.append(CONDA_FORGE)
        elif name != "nodefaults":
            self._channels.append(channel)

    def _add_conda(self, pin: Pin) -> None:
        known = self._known
        channel, _, spec = pin.text.rpartition("::")
        if channel and not among(channel.lower(), known.retired_channels):
            self._channels.append(channel)
        spec = re.sub(r"^torch(?![\w.-])", CONDA_TORCH, spec.lower())
        build = ""
        if exported := _WITH_BUILD.fullmatch(spec):
            spec, build = exported["spec"], exported["build"]
        package = _conda_requirement(pin, spec)

        if among(package.name, known.cpu_choices):
            self._choose(CPU, pin.text)
        elif among(package.name, known.cuda_choices):
            self._choose(_cuda_named_by(package), pin.text)
        elif among(package.name, known.cuda_compilers):
            self._choose(_cuda_named_by(package), pin.text)
            self._packages.append(package.loosened())
        elif among(package.name, known.torch_libraries):
            self._drop(package.name, _COME_WITH_TORCH)
        elif build and among(package.name, known.system_packages):
            self._drop(package.name, _SYSTEM_PACKAGES)
        else:
            self._packages.append(package)
            if build:
                self._drop(package.name, _BUILDS_DROPPED)
            if package.name == CONDA_TORCH and self._accelerator == UNKNOWN:
                self._accelerator = accelerator_in(build)

    def _add_pypi(self, pin: Pin) -> None:
        try:
            parsed = Pep508(pin.text)
        except InvalidRequirement:  # a bare address; uv finds its name
            self._packages.append(Requirement(name="", text=pin.text, conda=False, where=pin.where))
            return
        name = parsed.name = normalised(parsed.name)
        applies = [self._applies(parsed, minor) for minor in _PYTHON_MINORS]
        if not any(applies):
            return
        is_pinned_triton = name == "triton" and "==" in str(parsed.specifier)
        if is_pinned_triton or among(name, self._known.cuda_wheels):
            self._drop(name, _COME_WITH_TORCH)
            return
        text = str(parsed)
        if name in self._db.torch_family:
            if parsed.url:
                parsed.specifier, parsed.url = _pin_of_wheel(parsed.url), None
                self._changes.append(f"{pin.where}: the address of {name} becomes {parsed}")
            text = self._without_variant(str(parsed))
        versions = _in_conda_syntax(Pep508(text).specifier) if all(applies) else ""
        self._packages.append(
            Requirement(name, text, conda=False, where=pin.where, versions=versions)
        )

    def _applies(self, requirement: Pep508, python_minor: int) -> bool:
        machine = (
            "x86_64" if self._platform == "linux-64" else self._platform.removeprefix("linux-")
        )
        values = {
            "platform_machine": machine,
            "python_version": f"3.{python_minor}",
            "python_full_version": f"3.{python_minor}.9",
        }
        return requirement.marker is None or requirement.marker.evaluate(values)

    def _without_variant(self, text: str) -> str:
        """torch==2.1.0+cu118 becomes torch==2.1.0."""
        found = re.match(rf"(?P<pin>torch\w*==[0-9.]+)\+(?P<variant>{_VARIANT})(?P<rest>.*)", text)
        if not found:
            return text
        self._choose(accelerator_in(found["variant"]), f"the +{found['variant']} of {found['pin']}")
        return found["pin"] + found["rest"]

    def _without_torch_index(self, indexes: Indexes) -> Indexes:
        for place in (indexes.default or "", *indexes.extra, *indexes.find_links):
            if found := _TORCH_INDEX.search(place):
                # A pin says more of the project than an index does.
                accelerator = (
                    accelerator_in(found[1] or "") if self._accelerator == UNKNOWN else UNKNOWN
                )
                self._choose(accelerator, f"PyTorch's index (...{found[0]})")
        return replace(
            indexes,
            default=None if _TORCH_INDEX.search(indexes.default or "") else indexes.default,
            extra=tuple(place for place in indexes.extra if not _TORCH_INDEX.search(place)),
            find_links=tuple(
                place for place in indexes.find_links if not _TORCH_INDEX.search(place)
            ),
        )

    def _is_installable(self, local: Local) -> bool:
        paths = (local.path, local.path / "pyproject.toml", local.path / "setup.py")
        if any(path.is_file() for path in paths):
            return True
        name = os.path.relpath(local.path)
        self._changes.append(f"{name} is left out: it has no pyproject.toml or setup.py")
        return False

    def _choose(self, accelerator: Accelerator, source: str) -> None:
        if accelerator == UNKNOWN:
            self._changes.append(f"{source} is left out: envfix chooses the build of torch")
        else:
            self._accelerator = accelerator
            self._changes.append(
                f"{source} becomes a preference for a {accelerator} build of torch"
            )

    def _drop(self, name: str, reason: str) -> None:
        self._dropped.setdefault(reason, []).append(name)


def _conda_requirement(pin: Pin, spec: str) -> Requirement:
    try:
        name, versions = spec_name(spec), str(match_spec(spec).version or "*")
    except BadInput as error:
        raise BadInput(f"{pin.where}: {error.message}", hint=error.hint) from None
    return Requirement(
        name, spec, conda=True, where=pin.where, versions="" if versions == "*" else versions
    )


def _cuda_named_by(package: Requirement) -> Accelerator:
    """cudatoolkit=11.8 names it in its version, and cuda118 in its name."""
    if number := re.search(r"[0-9]{1,2}\.[0-9]", package.versions):
        return Cuda(number[0])
    return accelerator_in(package.name)


def _pin_of_wheel(url: str) -> SpecifierSet:
    found = re.search(r"-([0-9.]+(?:\+[\w.]+)?)-cp", url.replace("%2B", "+"))
    return SpecifierSet(f"=={found[1]}" if found else "")


def _in_conda_syntax(specifiers: SpecifierSet) -> str:
    """conda has no `===`, and writes `==1.2.*` as `1.2.*`."""
    terms = (str(specifier).replace("===", "==") for specifier in specifiers)
    return ",".join(
        sorted(term.removeprefix("==") if term.endswith(".*") else term for term in terms)
    )
