"""Resolves PyPI packages with uv, for the target's Python, platform and glibc."""

import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envfix import toml, uv
from envfix.errors import Unavailable
from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.sizes import Sizes
from envfix.lock.backends.uv_project import ProjectIndexes, binding_project
from envfix.lock.model import PypiPackage
from envfix.sites import Indexes
from envfix.stack.model import normalised
from envfix.stack.project import markers
from envfix.stack.project.local_digest import file_hash
from envfix.versions import major_minor

_MANYLINUX = (17, 28, *range(31, 41))  # the minor versions of glibc that uv can aim at
_MOST_RETRIES = 10


class PypiUnsolvable(Unsolvable):
    """The PyPI packages are what fails."""

    def __init__(self, reason: str, *, whatever_the_torch: bool = False) -> None:
        super().__init__(reason)
        self.whatever_the_torch = whatever_the_torch

    @classmethod
    def of(cls, refusal: uv.Refusal) -> "PypiUnsolvable":
        return cls(refusal.reason(), whatever_the_torch=not refusal.mentions_torch())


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
    torch_backend: str | None = None  # the part of PyTorch's index to use, such as cu118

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


class Pypi:
    """The indexes of one request, for one target. It remembers what it has learnt of them."""

    def __init__(
        self,
        platform: str,
        glibc: str,
        indexes: Indexes,
        *,
        offline: bool,
        hashes: Mapping[str, frozenset[str]],
    ) -> None:
        self._hashes = hashes
        self._platform, self._glibc, self._offline = platform, glibc, offline
        if not isinstance(indexes, ProjectIndexes):
            indexes = ProjectIndexes(**vars(indexes))
        self._indexes = indexes
        self._sizes = Sizes(indexes.addresses(), indexes.trusted_hosts, offline=offline)
        self._without_wheels: dict[tuple[str, ...], set[str]] = {}
        self.torch_index_failure: Unavailable | None = None

    def resolve(self, request: UvRequest) -> Resolution:
        self._refuse_replacing(request.provided, request.python)
        for _ in range(_MOST_RETRIES):
            try:
                output = self._compile(request)
            except uv.Refusal as refusal:
                request = _put_differently(request, refusal)
                continue
            lines = re.finditer(r"^([\w.-]+)(==| @ ).*", output, re.MULTILINE)
            return Resolution({normalised(line[1]): line[0] for line in lines}, request)
        raise PypiUnsolvable("too many of its PyPI packages fail to build", whatever_the_torch=True)

    def files(self, resolution: Resolution, without: Iterable[str]) -> list[PypiPackage]:
        """The file to install for each package but those `without`, and but local projects."""
        left_out = set(without)
        self._refuse_replacing(left_out & resolution.lines.keys(), resolution.request.python)
        wanted = {
            name
            for name, line in resolution.lines.items()
            if name not in left_out and " @ file:" not in line
        }
        if not wanted:
            return []
        # The whole request is put again, and not only its result: a local project or a repository
        # may tie a package to an index, and by name and version alone it would come from another.
        request = resolution.request
        versions = map("==".join, resolution.versions.items())
        exact = replace(request, constraints=(*request.constraints, *versions), preferred={})
        unwanted = [
            f"--no-emit-package={name}" for name in sorted(resolution.lines.keys() - wanted)
        ]
        try:
            entries = self._entries(exact, "--generate-hashes", *unwanted)
        except uv.Refusal as refusal:
            raise PypiUnsolvable.of(refusal) from None
        packages = [
            _package(entry, self._hashes.get(entry["name"], ()))
            for entry in entries
            if entry["name"] in wanted
        ]
        return self._sizes.filled(packages)

    def without_wheels(self, python: str, pins: Mapping[str, str]) -> set[str]:
        """Those of these requirements, by name, that have no wheel for this Python."""
        key = (python, *pins.values())
        if key not in self._without_wheels:
            self._without_wheels[key] = self._find_without_wheels(python, pins)
        return self._without_wheels[key]

    def _find_without_wheels(self, python: str, pins: Mapping[str, str]) -> set[str]:
        lacking: set[str] = set()
        # uv stops at the first package that has none, so each try finds one more.
        while rest := {name: text for name, text in pins.items() if name not in lacking}:
            try:
                entries = self._entries(
                    UvRequest(python, tuple(rest.values())), "--no-deps", "--no-build"
                )
            except uv.Refusal as refusal:
                lacking |= set(filter(refusal.names_requirement, rest)) or set(rest)
            else:
                for entry in entries:
                    pinned = self._hashes.get(entry["name"])
                    if pinned and "wheels" in entry and not _among(entry["wheels"], pinned):
                        lacking.add(entry["name"])
                break
        return lacking

    def _refuse_replacing(self, of_conda: Collection[str], python: str) -> None:
        for (name, marker), index in self._indexes.bound.items():
            if name in of_conda and markers.holds(marker, python, self._platform):
                raise PypiUnsolvable(
                    f"{name} would come from conda, but its source is the index {index.name}"
                )

    def _entries(self, request: UvRequest, *options: str) -> list[dict[str, Any]]:
        """The packages of the pylock.toml that uv writes."""
        text = self._compile(request, *options, output_name="pylock.toml")
        return list(toml.loads(text).get("packages", ()))

    def _format_options(self, request: UvRequest) -> list[str]:
        """The project's --no-binary and its hashes outrank our own liking for wheels."""
        no_binary = self._indexes.no_binary
        wheels_only = set(request.wheels_only - no_binary - self._hashes.keys())
        if ":all:" in no_binary:
            exempt = {*self._indexes.only_binary, *request.provided}
            wheels_only = (exempt | (wheels_only & {"torch"})) - no_binary
        return [
            *(f"--no-binary={name}" for name in sorted(no_binary - request.provided.keys())),
            *(f"--only-binary={name}" for name in sorted(wheels_only)),
        ]

    def _compile(self, request: UvRequest, *options: str, output_name: str = "resolved.txt") -> str:
        """What `uv pip compile` writes. The output's name decides its format."""
        arguments = ["compile", "-", "--no-header", "--no-annotate", *options]
        arguments += ["--python", sys.executable, "--python-version", request.python]
        arguments += ["--python-platform", self._python_platform()]
        if "--no-build" not in options:
            arguments += self._format_options(request)
        if self._indexes.first_index_wins:
            arguments += ["--index-strategy", os.environ.get("UV_INDEX_STRATEGY", "first-index")]
        indexes: Indexes = self._indexes
        mirror = os.environ.get("ENVFIX_TORCH_INDEX")
        if request.torch_backend and mirror:
            indexes = indexes.then(
                Indexes(extra=(f"{mirror.rstrip('/')}/{request.torch_backend}",))
            )
        elif request.torch_backend:
            arguments += ["--torch-backend", request.torch_backend]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            constraints, output = folder / "constraints.txt", folder / output_name
            stand_ins = [_stand_in(folder, *item) for item in request.provided.items()]
            constraints.write_text("\n".join([*request.constraints, *stand_ins]))
            if request.preferred:  # uv keeps to the versions that it finds in its output file
                output.write_text("\n".join(map("==".join, request.preferred.items())))
            arguments += ["--constraints", str(constraints), "--output-file", str(output)]
            if self._indexes.bound:
                project = folder / "pyproject.toml"
                names = {re.split(r"[^\w.-]", line)[0] for line in request.requirements}
                project.write_text(binding_project(self._indexes.bound, names), encoding="utf-8")
                arguments.append(str(project))
            try:
                uv.run(
                    arguments, indexes, offline=self._offline, stdin="\n".join(request.requirements)
                )
            except Unavailable as error:
                if request.torch_backend:
                    self.torch_index_failure = error
                raise
            return _with_absolute_paths(output.read_text(), folder)

    def _python_platform(self) -> str:
        machine = markers.machine_of(self._platform)
        known = [minor for minor in _MANYLINUX if (2, minor) <= major_minor(self._glibc)]
        return f"{machine}-manylinux_2_{max(known, default=_MANYLINUX[0])}"


def _put_differently(request: UvRequest, refusal: uv.Refusal) -> UvRequest:
    """A request that may get past the refusal. Raises if there is none."""
    # uv looks for a preferred version only in the first index that has it, wheel or no wheel.
    preferred = {
        name: number
        for name, number in request.preferred.items()
        if not refusal.lacks_wheel(name, number)
    }
    if preferred != request.preferred:
        return replace(request, preferred=preferred)
    unbuilt = normalised(refusal.failed_build() or "")
    if unbuilt and uv.wants_torch(refusal):
        raise NeedsTorch(unbuilt) from None
    if unbuilt and unbuilt not in request.wheels_only:
        return replace(request, wheels_only=request.wheels_only | {unbuilt})
    raise PypiUnsolvable.of(refusal) from None


def _stand_in(folder: Path, name: str, number: str) -> str:
    """An empty wheel: others' demands are held against conda's version, and nothing is fetched."""
    stem = f"{name.replace('-', '_')}-{number}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{name} @ {path.as_uri()}"


def _with_absolute_paths(output: str, folder: Path) -> str:
    """uv writes paths relative to the output's folder, which is about to go."""
    return re.sub(
        r'path = "(\.\.[^"]*)"', lambda found: f'path = "{(folder / found[1]).resolve()}"', output
    )


def _package(entry: dict[str, Any], pinned: Collection[str]) -> PypiPackage:
    """From an entry of a pylock.toml. If no file has a pinned hash, `hash_notes` refuses it."""
    name, number = entry["name"], entry.get("version", "0")
    if repository := entry.get("vcs"):
        url = f"git+{repository['url']}@{repository['commit-id']}"
        if "subdirectory" in repository:
            url += f"#subdirectory={repository['subdirectory']}"
        return PypiPackage(name, number, url, sha256=None)
    files = sorted(entry.get("wheels", ()), key=_generality)
    files += [entry[kind] for kind in ("sdist", "archive") if kind in entry]
    file = (_among(files, pinned) or files)[0]
    digest = _sha256(file)
    if digest is None:
        raise PypiUnsolvable(f"its index gives no SHA-256 for {name}")
    return PypiPackage(name, number, _address(file), digest, size=file.get("size"))


def _among(files: list[dict[str, Any]], pinned: Collection[str]) -> list[dict[str, Any]]:
    if not pinned:
        return []
    return [file for file in files if _sha256(file) in pinned]


def _sha256(file: dict[str, Any]) -> str | None:
    digest: str | None = file.get("hashes", {}).get("sha256")
    if digest is None and "path" in file:
        return file_hash(Path(file["path"]), "sha256")
    return digest


def _generality(wheel: dict[str, Any]) -> tuple[bool, bool, str]:
    """All listed wheels fit the target. One compiled for this very Python is the best of them."""
    address = _address(wheel)
    return "-none-any" in address, "-abi3-" in address, address


def _address(file: dict[str, Any]) -> str:
    return str(file.get("url") or Path(file["path"]).absolute().as_uri())
