"""Translates a project's conda channels and packages to those of conda-forge."""

import re
from collections.abc import Sequence
from dataclasses import replace

from envfix.base.errors import BadInput
from envfix.knowledge.database import Database
from envfix.knowledge.translations import among
from envfix.lock.backends.matchspec import match_spec, spec_name
from envfix.lock.model import CONDA_FORGE
from envfix.lock.solve.requirements import Requirement
from envfix.lock.solve.translation.changes import COME_WITH_TORCH, VARIANT, TranslationNotes
from envfix.packages.accelerator import CPU, UNKNOWN, Accelerator, Cuda, Unsupported, accelerator_in
from envfix.packages.names import CONDA_TORCH
from envfix.project.model import Pin

# What `conda env export` writes: name=version=build.
_WITH_BUILD = re.compile(r"(?P<spec>[^<>=]+==?[^<>=]*[0-9a-z*])=(?P<build>[\w.*+]+)")
# What it writes with or without --no-builds.
_WITH_VERSION = re.compile(r"(?P<name>[\w.-]+)==?[0-9][\w.!+]*(?:=[\w.+]+)?")
_SIGNS_OF_AN_EXPORT = 4  # somebody may well pin two or three of them by hand

_SYSTEM_PACKAGES = "these exported system packages are left to the solver"
_BUILDS_DROPPED = "versions hold, but build strings are dropped for"
_DISTRIBUTION = "conda-forge lacks this bundle, so name the packages of it that the project imports"
_BACKPORTS = "later Pythons have these built in, so their pins are dropped"


class CondaSpecs:
    def __init__(self, db: Database, changes: TranslationNotes, channels: Sequence[str]) -> None:
        self._db, self._known, self._changes = db, db.translations, changes
        self.channels = list(channels)
        self.packages: list[Requirement] = []

    def add_channel(self, channel: str) -> None:
        name = channel.lower()
        if among(name.rstrip("/"), self._known.retired_channels):
            self._changes.tell(f"the channel {channel} becomes conda-forge")
        elif name == CONDA_FORGE:
            self.channels.append(CONDA_FORGE)
        elif name != "nodefaults":
            self.channels.append(channel)

    def add_typed(self, spec: str) -> None:
        """What is typed on the command line is meant as it is."""
        self.packages.append(self._as_conda_has_it(_conda_requirement(Pin(spec), spec)))

    def add_all(self, pins: Sequence[Pin]) -> None:
        is_export = self._is_export(pins)
        for pin in pins:
            self._add(pin, in_export=is_export)

    def _is_export(self, pins: Sequence[Pin]) -> bool:
        """Whether the pins are of all that was installed, rather than of what somebody chose."""
        found = (_WITH_VERSION.fullmatch(pin.text.rpartition("::")[2].lower()) for pin in pins)
        names = {pinned["name"] for pinned in found if pinned}
        signs = [name for name in names if among(name, self._known.signs_of_an_export)]
        return len(signs) >= _SIGNS_OF_AN_EXPORT

    def _add(self, pin: Pin, *, in_export: bool) -> None:
        known, changes = self._known, self._changes
        channel, _, spec = pin.text.rpartition("::")
        is_from_conda_forge = not channel or channel.lower() == CONDA_FORGE
        if channel and among(channel.lower(), known.retired_channels):
            is_from_conda_forge = True
        elif channel:
            self.channels.append(channel)
        spec = re.sub(r"^torch(?![\w.-])", CONDA_TORCH, spec.lower())
        is_exported = in_export and _WITH_VERSION.fullmatch(spec) is not None
        build = ""
        if exported := _WITH_BUILD.fullmatch(spec):
            spec, build, is_exported = exported["spec"], exported["build"], True
        package = _conda_requirement(pin, spec)
        if is_from_conda_forge:
            package = self._renamed(pin, package)

        if among(package.name, known.cpu_choices):
            changes.choose(CPU, pin.text)
        elif among(package.name, known.cuda_choices):
            changes.choose(_cuda_named_by(package), pin.text)
        elif among(package.name, known.cuda_compilers):
            changes.choose(_cuda_named_by(package), pin.text)
            self.packages.append(package.loosened())
        elif among(package.name, known.torch_libraries):
            changes.tell_among(package.name, COME_WITH_TORCH)
        elif is_exported and known.is_system_package(package.name):
            changes.tell_among(package.name, _SYSTEM_PACKAGES)
        elif is_from_conda_forge and package.name == "anaconda":
            changes.leave_out(package.name, _DISTRIBUTION)
        elif is_from_conda_forge and (why := known.why_unwanted(package.name, conda=True)):
            changes.tell_among(package.name, why)
        elif package.name in known.backports and package.is_pinned:
            # For those Pythons, conda-forge has an empty build of the last version only.
            changes.tell_among(package.name, _BACKPORTS)
            self.packages.append(package.loosened())
        else:
            self.packages.append(self._as_conda_has_it(package))
            if build:
                changes.tell_among(package.name, _BUILDS_DROPPED)
            if package.name == CONDA_TORCH and changes.accelerator == UNKNOWN:
                changes.accelerator = accelerator_in(build)

    def _renamed(self, pin: Pin, package: Requirement) -> Requirement:
        name = self._known.on_conda_forge.get(package.name)
        if name is None:
            return package
        spec = name + package.text.strip().removeprefix(package.name)
        spec = re.sub(r"\.post[0-9]+", "", spec)  # pillow-simd 9.0.0.post1 is of Pillow 9.0.0
        self._changes.tell(f"{package.name} becomes conda-forge's {name}")
        return _conda_requirement(pin, spec)

    def _as_conda_has_it(self, package: Requirement) -> Requirement:
        """torch or a companion, without a wheel's +cu118 or a build for another maker's GPUs."""
        if package.name not in self._db.torch_family:
            return package
        tagged = re.fullmatch(rf"(==[0-9.]+|[0-9.]+)\+({VARIANT})(?:\.\*)?", package.versions)
        if tagged:
            versions, variant, build = tagged[1], tagged[2], package.build
        elif isinstance(accelerator_in(package.build), Unsupported):
            versions, variant, build = package.versions, package.build, ""
        else:
            return package
        self._changes.choose(accelerator_in(variant), f"the {variant} of {package.text}")
        spec = f"{package.name} {versions or '*'} {build}".strip()
        return replace(package, text=spec, versions=versions, build=build)


def _conda_requirement(pin: Pin, spec: str) -> Requirement:
    try:
        name, versions = spec_name(spec), str(match_spec(spec).version or "*")
    except BadInput as error:
        raise BadInput(f"{pin.where}: {error.message}", hint=error.hint) from None
    build = str(match_spec(spec).build or "*")
    return Requirement(
        name,
        spec,
        conda=True,
        where=pin.where,
        versions="" if versions == "*" else versions,
        build="" if build == "*" else build,
    )


def _cuda_named_by(package: Requirement) -> Accelerator:
    """cudatoolkit=11.8 names it in its version, and cuda118 in its name."""
    if number := re.search(r"[0-9]{1,2}\.[0-9]", package.versions):
        return Cuda(number[0])
    return accelerator_in(package.name)
