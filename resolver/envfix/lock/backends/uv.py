"""Resolves PyPI packages with uv, and asks again where a refusal can be got past."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from envfix.base import toml
from envfix.base.errors import Unavailable
from envfix.base.files import file_hash
from envfix.knowledge.ecosystem import Ecosystem
from envfix.lock.backends.index_pages import FRESH_SECONDS
from envfix.lock.backends.makers_wheels import MakersWheels
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.backends.source_builds import SourceBuilds
from envfix.lock.backends.torch_index import TorchIndex
from envfix.lock.backends.uv_as_of import Cutoff
from envfix.lock.backends.uv_compile import Compiler
from envfix.lock.backends.uv_project import ProjectIndexes
from envfix.lock.backends.uv_request import NeedsTorch, PypiUnsolvable, Resolution, UvRequest
from envfix.lock.backends.web import Sizes
from envfix.lock.model import PypiPackage
from envfix.network import uv
from envfix.network.sites import Indexes
from envfix.packages.stack import normalised
from envfix.project import markers

_MOST_RETRIES = 60
# Before only a package's wheels are left. One fault in a setup.py may last for several releases.
_VERSIONS_TRIED = 6


class Pypi:
    """The indexes of one request, for one target. It remembers what it has learnt of them."""

    def __init__(
        self,
        ecosystem: Ecosystem,
        platform: str,
        glibc: str,
        indexes: Indexes,
        *,
        offline: bool,
        hashes: Mapping[str, frozenset[str]],
    ) -> None:
        self._ecosystem, self._hashes = ecosystem, hashes
        self._platform = platform
        if not isinstance(indexes, ProjectIndexes):
            indexes = ProjectIndexes(**vars(indexes))
        self._indexes = indexes
        self._compiler = Compiler(platform, glibc, indexes, offline, hashed=hashes.keys())
        self.releases = PypiReleases(platform, glibc, indexes, offline=offline)
        self._sizes = Sizes(self.releases.web, offline=offline)
        self.source_builds = SourceBuilds(self.releases.web, offline=offline)
        self.makers = MakersWheels(self.releases, platform, offline=offline)
        self._lends_torch = False
        self.torch_index = TorchIndex(
            self._resolve, ecosystem, self.releases, indexes, hashes.keys(), offline=offline
        )
        self.as_of: date | None = None
        self.left_out: set[str] = set()  # whoever needs them
        self._needed_today: dict[Hashable, list[str]] = {}
        self._failed_builds = _FailedBuilds()
        self._asked_for: set[Hashable] = set()
        self._cutoffs: dict[tuple[tuple[int, int], str], Cutoff] = {}

    @property
    def torch_index_failure(self) -> Unavailable | None:
        return self.torch_index.failure

    def resolve(self, request: UvRequest) -> Resolution:
        self._refuse_replacing(request.provided, request.python)
        if request.torch_backend:
            return self.torch_index.resolve(request)
        return self._resolve(request)

    def _resolve(self, request: UvRequest) -> Resolution:
        for _ in range(_MOST_RETRIES):
            try:
                output = self._compile(request)
            except uv.UvError as refusal:
                request = self._put_differently(request, refusal)
                continue
            lines = re.finditer(r"^([\w.-]+)(==| @ ).*", output, re.MULTILINE)
            resolution = Resolution({normalised(line[1]): line[0] for line in lines}, request)
            if not self._admit_overlooked(resolution) and not self._undo_retreat(resolution):
                return resolution
        raise PypiUnsolvable("too many of its PyPI packages fail to build", whatever_the_torch=True)

    def is_bound(self, name: str) -> bool:
        """Whether the project says which index a package is from, or that it is to be built."""
        no_binary = self._indexes.no_binary
        return bool({name, ":all:"} & no_binary) or any(
            each == name for each, _ in self._indexes.bound
        )

    def needed_today(self, request: UvRequest) -> list[str]:
        """The names in its solution if there were no date. Empty if it has none."""
        key = (request.python_and_torch, request.requirements)
        if key not in self._needed_today:
            try:
                output = self._compile(self.torch_index.tied(request), is_dated=False)
            except uv.UvError:
                output = ""
            self._needed_today[key] = re.findall(r"^([\w.-]+)==", output, re.MULTILINE)
        return self._needed_today[key]

    def forget_exceptions(self) -> None:
        """Packages that earlier tries needed from after the date may not be needed any more."""
        self._cutoffs.clear()
        self._asked_for.clear()

    def _cutoff(self, request: UvRequest) -> Cutoff | None:
        if self.as_of is None:
            return None
        cutoff = self._cutoffs.get(request.python_and_torch) or Cutoff.on(
            self.as_of, self._ecosystem
        )
        for name, day in request.later.items():
            cutoff = cutoff.admitting(name, day)
        return cutoff.without(request.undated)

    def _move_cutoff(self, request: UvRequest, cutoff: Cutoff) -> bool:
        """Whether that is a change."""
        is_change = cutoff != self._cutoff(request)
        self._cutoffs[request.python_and_torch] = cutoff
        return is_change

    def _admit_overlooked(self, resolution: Resolution) -> bool:
        """Whether the date hid a version that is to be kept, or a private index's package."""
        request, picks = resolution.request, resolution.versions
        cutoff = self._cutoff(request)
        if cutoff is None:
            return False
        dated = [name for name in picks if cutoff.of(name)]
        cutoff = cutoff.without(self.releases.private_among(dated))
        differing = [
            name for name in dated if request.preferred.get(name, picks[name]) != picks[name]
        ]
        self.releases.read_ahead(differing)
        for name in differing:
            cutoff = cutoff.admitting_version(
                name, request.preferred[name], self.releases, request.python
            )
        return self._move_cutoff(request, cutoff)

    def _undo_retreat(self, resolution: Resolution) -> bool:
        """Whether the date hid what a requirement needs, so that uv took a far older version."""
        request = resolution.request
        cutoff = self._cutoff(request)
        if cutoff is None:
            return False
        for pin in cutoff.passed_over(request, resolution.versions, self.releases):
            if (request.python_and_torch, pin) in self._asked_for:
                continue
            self._asked_for.add((request.python_and_torch, pin))
            try:
                self._compile(request.constrained(pin))
            except uv.UvError as refusal:
                names = refusal.hidden_by_date()
                if self._move_cutoff(
                    request, cutoff.past(refusal, names, self.releases, request.python)
                ):
                    self._asked_for.remove((request.python_and_torch, pin))
                    return True
        return False

    def _put_differently(self, request: UvRequest, refusal: uv.UvError) -> UvRequest:
        """A request that may get past the refusal. Raises if there is none."""
        if (key := (refusal.tied_twice(), "")) in request.bound:  # a local project has its own
            return replace(request, bound={k: v for k, v in request.bound.items() if k != key})
        if misleading := self._misleading_preferences(request, refusal):
            # Each further one would cost a solve, and those that are also held add nothing.
            preferred = {
                name: number
                for name, number in request.preferred.items()
                if name not in misleading and f"{name} =={number}" not in request.constraints
            }
            return replace(request, preferred=preferred)
        if refusal.lacks_module("torch") and not self._lends_torch:
            self._lends_torch = True
            return request
        unbuilt, number = normalised(refusal.failed_build() or ""), refusal.failed_version()
        if unbuilt and (unbuilt, number) not in self._failed_builds.tried:
            self._failed_builds.tried.add((unbuilt, number))
            again = self._build_differently(request, unbuilt, number, refusal)
            if again is None:
                return request
            if again.lacks_module("torch"):
                raise NeedsTorch(unbuilt) from None
        if number and self._failed_builds.add(unbuilt, number, refusal.build_error()):
            return request
        if unbuilt and unbuilt not in request.wheels_only:
            return replace(request, wheels_only=request.wheels_only | {unbuilt})
        if cutoff := self._cutoff(request):
            later = cutoff.past(refusal, refusal.short_of_versions(), self.releases, request.python)
            if self._move_cutoff(request, later):
                return request
        if to_build := request.wheels_preferred & set(refusal.lacks_any_wheel()):
            return replace(request, wheels_preferred=request.wheels_preferred - to_build)
        names = refusal.packages()
        reasons = filter(None, map(self.releases.platform_problem, refusal.lacks_platform()))
        problem = PypiUnsolvable.of(
            refusal, self._failed_builds.reason(names) or next(reasons, None)
        )
        if any(name in names for name, _ in request.bound):  # another torch has other files
            problem.whatever_the_torch = False
        raise problem from None

    def _misleading_preferences(self, request: UvRequest, refusal: uv.UvError) -> set[str]:
        """uv looks for a preferred version only in the first index that has it.

        That one may lack the wheel or the upload time, which a later index has.
        """
        preferred, cutoff = request.preferred, self._cutoff(request)
        names = {name for name, number in preferred.items() if refusal.lacks_wheel(name, number)}
        for name in preferred.keys() & refusal.hidden_by_date():
            day = cutoff.of(name) if cutoff else None
            for release in self.releases.of(name):
                is_in_time = day and release.uploaded and release.uploaded <= day
                if is_in_time and str(release.version) == preferred[name]:
                    names.add(name)
        return names

    def _build_differently(
        self, request: UvRequest, name: str, number: str | None, refusal: uv.UvError
    ) -> uv.UvError | None:
        """With pip, the real torch or old tools. If that works, uv keeps the metadata."""
        if number:
            request = replace(request, requirements=(f"{name}=={number}",), bound={})
        with_pip = refusal.lacks_module("pip")
        if with_pip:
            again = self._build(request, name, None, with_pip=True)
            if again is None:
                return None
            refusal = again
        limits = () if refusal.mentions_torch() else self._ecosystem.older_build_tools[-1]
        again = self._build(request, name, limits, with_pip=with_pip)
        if again and again.lacks_module("pip") and not with_pip:
            return self._build(request, name, limits, with_pip=True)
        return again

    def _build(
        self, request: UvRequest, name: str, limits: Sequence[str] | None, *, with_pip: bool
    ) -> uv.UvError | None:
        """The refusal, if this package still does not build."""
        try:
            # It runs on envfix's own Python, for which its day may have had no NumPy or Cython.
            self._compile(request, build_limits=limits, with_pip=with_pip, is_dated=False)
        except uv.UvError as again:
            if normalised(again.failed_build() or "") == name:
                return again
        return None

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
            text = self._compile(exact, "--generate-hashes", *unwanted, output_name="pylock.toml")
        except uv.UvError as refusal:
            raise PypiUnsolvable.of(refusal) from None
        packages = [
            _locked_file(entry, self._hashes.get(entry["name"], ()))
            for entry in toml.loads(text).get("packages", ())
            if entry["name"] in wanted
        ]
        return self._sizes.filled(packages)

    def _refuse_replacing(self, of_conda: Collection[str], python: str) -> None:
        for (name, marker), index in self._indexes.bound.items():
            if name in of_conda and markers.holds(marker, python, self._platform):
                raise PypiUnsolvable(
                    f"{name} would come from conda, but its source is the index {index.name}"
                )

    def _compile(
        self,
        request: UvRequest,
        *options: str,
        output_name: str = "resolved.txt",
        is_dated: bool = True,
        build_limits: Sequence[str] | None = None,
        with_pip: bool = False,
    ) -> str:
        """With all that earlier solves have shown."""
        cutoff = self._cutoff(request) if is_dated else None
        if cutoff:  # PyTorch's index gives the day of a file's last change, and others give none
            cutoff = cutoff.without(name for name, _ in request.bound)
        request = replace(
            request,
            constraints=(*request.constraints, *self._failed_builds.constraints()),
            wheels_only=request.wheels_only.union(self._failed_builds.hopeless()),
        )
        return self._compiler.compile(
            request,
            [*options, *(cutoff.options() if cutoff else ())],
            output_name=output_name,
            excluded=self.left_out,
            build_limits=build_limits,
            with_pip=with_pip,
            with_torch=self._lends_torch and build_limits != (),  # that asks for the real one
            cached_index=self.releases.places.default or "",
            # What an index had on a past day does not change, so its pages can be kept.
            page_seconds=FRESH_SECONDS if self.as_of else None,
        )


class _FailedBuilds:
    """The source archives that could not be built, so that no later solve tries them again."""

    def __init__(self) -> None:
        self.tried: set[tuple[str, str | None]] = set()  # those that were given a second try
        self._errors: dict[str, dict[str, str]] = {}  # under name and version

    def add(self, name: str, number: str, error: str) -> bool:
        """Whether that is news."""
        errors = self._errors.setdefault(name, {})
        is_new = number not in errors
        errors[number] = error
        return is_new

    def constraints(self) -> list[str]:
        return [f"{name}!={number}" for name, errors in self._errors.items() for number in errors]

    def hopeless(self) -> list[str]:
        return [name for name, errors in self._errors.items() if len(errors) >= _VERSIONS_TRIED]

    def reason(self, names: Sequence[str]) -> str | None:
        """uv would only say that the version is ruled out."""
        for name in names:
            for number, error in self._errors.get(name, {}).items():
                return f"{name} {number} has no wheel, and its build fails: {error}"
        return None


def _locked_file(entry: dict[str, Any], pinned: Collection[str]) -> PypiPackage:
    """The file to lock, from an entry of uv's pylock.toml. `hash_notes` refuses a wrong hash."""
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
