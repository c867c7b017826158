"""Reads a project that was written for other channels and another GPU, and records each change."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet

from envfix.advice.database import CONDA_TORCH, Database
from envfix.advice.translations import among
from envfix.errors import BadInput
from envfix.lock.backends.matchspec import allows, match_spec, spec_name
from envfix.lock.backends.uv_project import ProjectIndexes
from envfix.lock.model import CONDA_FORGE
from envfix.lock.request import Request
from envfix.lock.solve import hashes
from envfix.lock.solve.requirements import HashPin, Requirement, Requirements
from envfix.sites import Indexes
from envfix.stack.accelerator import CPU, UNKNOWN, Accelerator, Cuda, Unsupported, accelerator_in
from envfix.stack.model import normalised
from envfix.stack.project import markers
from envfix.stack.project.model import Local, NamedIndex, Pin, Project
from envfix.stack.project.requirement import pep508, split_hash
from envfix.text import join_names, plural, redact

_VARIANT = r"cu[0-9]+|cpu|rocm[0-9.]+|xpu"
_TORCH_INDEX = re.compile(
    rf"/whl(?:/(?:nightly|test|lts/[0-9.]+))?(?:/({_VARIANT}))?(?:/torch(?:_\w+\.html)?)?/?$"
)
# What `conda env export` writes: name=version=build.
_WITH_BUILD = re.compile(r"(?P<spec>[^<>=]+==?[^<>=]*[0-9a-z*])=(?P<build>[\w.*+]+)")
_TORCH_FILE = re.compile(rf"/whl/({_VARIANT})/[^/]*\.whl")
_ARCHIVES = (".whl", ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_PYTHON_PATCHES = 30

_COME_WITH_TORCH = "these come with the build of torch, and are left to it"
_SYSTEM_PACKAGES = "these exported system packages are left to the solver"
_BUILDS_DROPPED = "versions hold, but build strings are dropped for"


def translate(db: Database, request: Request, platform: str) -> Requirements:
    return _Translator(db, platform).translate(request)


class _Translator:
    def __init__(self, db: Database, platform: str) -> None:
        self._db, self._known, self._platform = db, db.translations, platform
        self._packages: list[Requirement] = []
        self._constraints: list[str] = []
        self._hash_pins: list[HashPin] = []
        self._bound: dict[tuple[str, str], NamedIndex] = {}
        self._index_addresses: dict[str, str] = {}
        self._torch_indexes: set[str] = set()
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
            self._packages.append(self._as_conda_has_it(_conda_requirement(Pin(spec), spec)))
        for pin in project.conda:
            self._add_conda(pin)
        for pin in [*map(_command_line_pin, request.pypi_specs()), *project.pypi]:
            self._add_pypi(pin)
        for pin in project.constraints:
            self._add_constraint(pin)
        for reason, names in self._dropped.items():
            self._changes.append(f"{reason}: {join_names(names, 8)}")
        indexes = self._project_indexes(project)
        local = self._locals(project)
        if request.relax and (count := sum(package.has_hashes for package in self._packages)):
            self._changes.append(f"--relax does not move the {plural(count, 'pin')} with hashes")
        return Requirements(
            packages=tuple(self._packages),
            pip_constraints=tuple(self._constraints),
            local=local,
            channels=tuple(self._channels),
            indexes=indexes,
            accelerator=self._accelerator,
            hashes=hashes.by_name(self._hash_pins),
            changes=tuple(dict.fromkeys(self._changes)),
            hash_pins=tuple(self._hash_pins),
            requires_hashes=project.requires_hashes,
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
            self._packages.append(self._as_conda_has_it(package))
            if build:
                self._drop(package.name, _BUILDS_DROPPED)
            if package.name == CONDA_TORCH and self._accelerator == UNKNOWN:
                self._accelerator = accelerator_in(build)

    def _as_conda_has_it(self, package: Requirement) -> Requirement:
        """torch or a companion, without a wheel's +cu118 or a build for another maker's GPUs."""
        if package.name not in self._db.torch_family:
            return package
        tagged = re.fullmatch(rf"(==[0-9.]+|[0-9.]+)\+({_VARIANT})(?:\.\*)?", package.versions)
        if tagged:
            versions, variant, build = tagged[1], tagged[2], package.build
        elif isinstance(accelerator_in(package.build), Unsupported):
            versions, variant, build = package.versions, package.build, ""
        else:
            return package
        self._choose(accelerator_in(variant), f"the {variant} of {package.text}")
        spec = f"{package.name} {versions or '*'} {build}".strip()
        return replace(package, text=spec, versions=versions, build=build)

    def _add_pypi(self, pin: Pin) -> None:
        try:
            parsed = Pep508(pin.text)
        except InvalidRequirement:
            self._add_bare_address(pin)
            return
        name = parsed.name = normalised(parsed.name)
        marker = str(parsed.marker or "")
        pythons = markers.pythons_for(marker, self._platform, pin.where)
        if not pythons:
            return
        is_pinned_triton = name == "triton" and "==" in str(parsed.specifier)
        comes_with_torch = is_pinned_triton or among(name, self._known.cuda_wheels)
        is_left_to_torch = comes_with_torch and not _has_private_source(pin, parsed)
        has_hashes = self._take_hashes(pin, parsed, is_constraint=is_left_to_torch)
        if is_left_to_torch:
            self._drop(name, _COME_WITH_TORCH)
            if has_hashes and not parsed.url:  # should torch bring it, the hashes are of this one
                self._constraints.append(f"{name}{parsed.specifier}; {marker}".removesuffix("; "))
            return
        text = str(parsed)
        if name in self._db.torch_family:
            text = self._of_torch_family(pin, parsed)
        elif pin.index:
            self._bind(pin, pin.index, parsed)
        versions = ""
        if pythons == markers.ALL_PYTHONS:
            versions = _in_conda_syntax(Pep508(text).specifier)
        self._packages.append(
            Requirement(
                name, text, conda=False, where=pin.where, versions=versions, has_hashes=has_hashes
            )
        )

    def _add_bare_address(self, pin: Pin) -> None:
        """uv finds its name."""
        address, _, marker = pin.text.partition(" ; ")
        if not markers.pythons_for(marker, self._platform, pin.where):
            return
        address, in_fragment = split_hash(address)
        for pinned in filter(None, (pin.hashes, in_fragment)):
            sha256 = hashes.sha256_among(pinned, pin.where)
            self._hash_pins.append(HashPin("", sha256, pin.where, address=address, marker=marker))
        text = f"{address} ; {marker}" if marker else address
        self._packages.append(Requirement(name="", text=text, conda=False, where=pin.where))

    def _add_constraint(self, pin: Pin) -> None:
        parsed = pep508(pin.text, pin.where)
        name = parsed.name = normalised(parsed.name)
        if not markers.pythons_for(str(parsed.marker or ""), self._platform, pin.where):
            return
        has_hashes = self._take_hashes(pin, parsed, is_constraint=True)
        if name in self._db.torch_family:
            self._constraints.append(self._of_torch_family(pin, parsed))
        elif has_hashes or not among(name, self._known.cuda_wheels):
            self._constraints.append(str(parsed))

    def _take_hashes(self, pin: Pin, parsed: Pep508, *, is_constraint: bool) -> bool:
        """An address loses its hash: uv would repeat that unchecked, and not look at the file."""
        in_fragment: tuple[str, ...] = ()
        if parsed.url:
            parsed.url, in_fragment = split_hash(parsed.url)
        pypi_names = {CONDA_TORCH: "torch", **self._db.names.pypi_names}
        for pinned in filter(None, (pin.hashes, in_fragment)):
            self._hash_pins.append(
                HashPin(
                    parsed.name,
                    hashes.sha256_among(pinned, pin.where),
                    pin.where,
                    marker=str(parsed.marker or ""),
                    conda_names=tuple(
                        normalised(name) for name in pypi_names if pypi_names[name] == parsed.name
                    ),
                    is_constraint=is_constraint,
                )
            )
        return bool(pin.hashes or in_fragment)

    def _of_torch_family(self, pin: Pin, parsed: Pep508) -> str:
        """The requirement, without what ties it to one build."""
        if parsed.url:
            if _has_private_source(pin, parsed):
                raise BadInput(
                    f"{pin.where}: the source of {parsed.name} cannot be followed:"
                    " envfix locks only released builds of torch and its companions",
                    hint="remove it from [tool.uv.sources], and pip install it afterwards",
                )
            parsed.specifier, parsed.url = _pin_of_wheel(parsed.url), None
            self._changes.append(f"{pin.where}: the address of {parsed.name} becomes {parsed}")
        text = self._without_variant(str(parsed))
        if pin.index and _has_private_source(pin, parsed):
            self._bind(pin, pin.index, parsed)
        elif pin.index:
            self._prefer_index(pin.index.url)
        return text

    def _bind(self, pin: Pin, index: NamedIndex, parsed: Pep508) -> None:
        key = (parsed.name, str(parsed.marker or ""))
        if self._bound.setdefault(key, index).url != index.url:
            raise BadInput(f"{pin.where}: another file gives {parsed.name} another index")
        if self._index_addresses.setdefault(index.name, index.url) != index.url:
            raise BadInput(f"{pin.where}: another file has another index named {index.name}")

    def _without_variant(self, text: str) -> str:
        """torch==2.1.0+cu118 becomes torch==2.1.0."""
        found = re.match(rf"(?P<pin>torch\w*==[0-9.]+)\+(?P<variant>{_VARIANT})(?P<rest>.*)", text)
        if not found:
            return text
        self._choose(accelerator_in(found["variant"]), f"the +{found['variant']} of {found['pin']}")
        return found["pin"] + found["rest"]

    def _prefer_index(self, place: str) -> bool:
        """Whether it is PyTorch's index, which then becomes a preference."""
        found = _TORCH_INDEX.search(place)
        if not found:
            return False
        if found[0] not in self._torch_indexes:
            self._torch_indexes.add(found[0])
            accelerator: Accelerator = UNKNOWN
            if self._accelerator == UNKNOWN:  # a pin says more of the project than an index does
                accelerator = accelerator_in(found[1] or "")
            self._choose(accelerator, f"PyTorch's index (...{found[0]})")
        return True

    def _project_indexes(self, project: Project) -> Indexes:
        """Without PyTorch's."""
        indexes = project.indexes
        default = indexes.default
        if default and self._prefer_index(default):
            default = None
        extra = tuple(place for place in indexes.extra if not self._prefer_index(place))
        links = tuple(place for place in indexes.find_links if not self._prefer_index(place))
        return ProjectIndexes(
            default=default,
            extra=extra,
            find_links=links,
            trusted_hosts=indexes.trusted_hosts,
            disabled=indexes.disabled,
            bound=self._bound,
            first_index_wins=project.first_index_wins and bool(extra),
            no_binary=frozenset(project.no_binary),
            only_binary=frozenset(project.only_binary),
        )

    def _locals(self, project: Project) -> tuple[Local, ...]:
        """Each once, with all of its extras."""
        found: dict[Path, Local] = {}
        for local in dict.fromkeys(project.local):
            if not self._is_wanted(local) or not self._is_installable(local):
                continue
            hashes.check_local(local, project.requires_hashes)
            if earlier := found.get(local.path):
                extras = sorted(set(re.findall(r"[\w.-]+", earlier.extras + local.extras)))
                local = replace(
                    earlier,
                    editable=earlier.editable or local.editable,
                    extras=f"[{','.join(extras)}]" if extras else "",
                )
            found[local.path] = local
        return tuple(found.values())

    def _is_wanted(self, local: Local) -> bool:
        """A lock lists local projects without markers, so the marker has to be decided here."""
        pythons = markers.pythons_for(local.marker, self._platform, local.where)
        if pythons in (markers.ALL_PYTHONS, frozenset()):
            return bool(pythons)
        pins = [package for package in self._packages if package.conda and package.name == "python"]
        possible = {minor for minor in markers.ALL_PYTHONS if _allow_python(pins, minor)}
        if possible & pythons and possible - pythons:
            raise BadInput(
                f"{local.where}: whether {local.path.name} is installed depends on the Python",
                hint="choose one with --python",
            )
        return bool(possible & pythons)

    def _is_installable(self, local: Local) -> bool:
        paths = (local.path, local.path / "pyproject.toml", local.path / "setup.py")
        if any(map(os.path.isfile, paths)):
            return True
        name = os.path.relpath(local.path)
        self._changes.append(f"{name} is left out: it has no pyproject.toml or setup.py")
        return False

    def _choose(self, accelerator: Accelerator, source: str) -> None:
        if accelerator == UNKNOWN:
            self._changes.append(f"{source} is left out: envfix chooses the build of torch")
        elif isinstance(accelerator, Unsupported):
            self._accelerator = accelerator
            self._changes.append(f"{source} is left out: envfix locks no {accelerator} build")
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
    build = str(match_spec(spec).build or "*")
    return Requirement(
        name,
        spec,
        conda=True,
        where=pin.where,
        versions="" if versions == "*" else versions,
        build="" if build == "*" else build,
    )


def _command_line_pin(spec: str) -> Pin:
    """uv reads its requirements as a file's lines, where options and paths would count too."""
    where = f"pypi:{redact(spec)[:80]}"
    hint = "write pypi:NAME or 'pypi:NAME>=1.2'; paths and options belong in a file given with -f"
    try:
        parsed = pep508(spec, where)
    except BadInput:
        raise BadInput(f"{where} is not a PyPI requirement", hint=hint) from None
    is_local = parsed.url and not re.match(r"(https?|git\+\w+)://", parsed.url)
    if is_local or parsed.name.lower().endswith(_ARCHIVES) or re.search(r"\s[-#]", spec):
        raise BadInput(f"{where} is not a PyPI requirement", hint=hint)
    return Pin(str(parsed))


def _has_private_source(pin: Pin, parsed: Pep508) -> bool:
    """Whether [tool.uv.sources] takes it from elsewhere than PyTorch's index."""
    if pin.index:
        found = _TORCH_INDEX.search(pin.index.url)
        return not (found and found[1])
    return pin.has_source and not _TORCH_FILE.search(parsed.url or "")


def _allow_python(pins: Sequence[Requirement], minor: int) -> bool:
    """Whether some patch release meets all the pins."""
    return any(
        all(allows(pin.versions or "*", f"3.{minor}.{patch}") for pin in pins)
        for patch in range(_PYTHON_PATCHES)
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
