"""PyTorch's own index, which has a part for each variant of torch, such as cu118 or cpu.

uv never searches it. Single packages are tied to it, and all others come from the usual indexes:
it also holds old copies of numpy and the like, and lacks many releases of what it does build.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508

from envfix.base.addresses import with_escaped_login
from envfix.base.errors import Unavailable
from envfix.knowledge.ecosystem import Ecosystem
from envfix.lock.backends.releases import PypiRelease, PypiReleases, below
from envfix.lock.backends.uv_project import ProjectIndexes, binding_project
from envfix.lock.backends.uv_request import PypiUnsolvable, Resolution, UvRequest
from envfix.network import uv
from envfix.network.sites import Indexes
from envfix.project.model import NamedIndex

MIRROR_VARIABLE = "ENVFIX_TORCH_INDEX"
INDEX_UNREACHABLE = "PyTorch's index cannot be reached"

_NAME = "envfix-pytorch"
_ALL_VARIANTS = "*"
_ONE_SHORT_TRY = {"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "10", "UV_HTTP_CONNECT_TIMEOUT": "10"}


class TorchIndex:
    """`solve` resolves a request as it stands. `hashed` are the packages that have hash pins."""

    def __init__(
        self,
        solve: Callable[[UvRequest], Resolution],
        ecosystem: Ecosystem,
        releases: PypiReleases,
        indexes: ProjectIndexes,
        hashed: Collection[str],
        *,
        offline: bool,
    ) -> None:
        self._solve_as_is, self._releases = solve, releases
        self._only = frozenset(ecosystem.only_from_torch_index)
        self._better = frozenset(ecosystem.better_from_torch_index)
        self._all = self._only.union(self._better, ecosystem.also_on_torch_index)
        self._indexes, self._hashed, self._offline = indexes, hashed, offline
        self._torches: dict[str, list[PypiRelease] | None] = {}  # under each variant that answers
        self._failures: dict[str, Unavailable] = {}  # under a variant, or _ALL_VARIANTS

    @property
    def failure(self) -> Unavailable | None:
        return next(iter(self._failures.values()), None)

    def lacks(self, variant: str, series: tuple[int, int]) -> bool:
        """Whether this torch is known not to be had. Raises if the index cannot be reached."""
        if any(_is_build(each, variant, series) for each in self._releases.of("torch")):
            return False
        listed = self._reach(variant)
        return listed is not None and not any(_is_build(each, variant, series) for each in listed)

    def tied(self, request: UvRequest) -> UvRequest:
        """The request, with those of torch, torchvision and torchaudio that it names tied to it."""
        if not request.torch_backend:
            return request
        others = {key: index for key, index in request.bound.items() if index.name != _NAME}
        request = replace(request, bound=others)
        named = {each.name for each in _unconditional(request.requirements)}
        for name in self._untied(request, named & self._only):
            request = self._tying(request, name)
        return request

    def resolve(self, request: UvRequest) -> Resolution:
        """uv can tie only what is asked for, so a first solve has to show what else is needed."""
        variant = str(request.torch_backend)
        resolution = self._first_solution(self.tied(request))
        for name in self._untied(resolution.request, self._only):
            if name in resolution.versions and not resolution.versions[name].endswith(
                f"+{variant}"
            ):
                resolution = self._again(resolution, name)
        for name in self._untied(resolution.request, self._better.difference(self._hashed)):
            if name in resolution.versions and self._may_have(name, variant):
                with contextlib.suppress(PypiUnsolvable):
                    other = self._again(resolution, name)
                    if _is_better(other, resolution, name, variant):
                        resolution = other
        return resolution

    def _first_solution(self, request: UvRequest) -> Resolution:
        """Where PyPI's files of a package are in the way, it tries those of PyTorch's index."""
        try:
            return self._solve(request)
        except PypiUnsolvable as error:
            problem = error
        untried = set(self._all)
        while names := self._untied(request, untried.intersection(problem.names)):
            problem.whatever_the_torch = False  # another variant has other files
            untried.remove(names[0])
            if self._may_have(names[0], str(request.torch_backend)):
                other = self._tying(request, names[0])
                try:
                    return self._solve(other)
                except PypiUnsolvable as error:
                    if names[0] not in error.names:
                        request, problem = other, error
        raise problem

    def _again(self, resolution: Resolution, name: str) -> Resolution:
        """With this package from PyTorch's index, and as little else changed as can be."""
        request = self._tying(resolution.request, name)
        preferred = {**resolution.versions, **request.preferred}
        found = self._solve(replace(request, preferred=preferred))
        return replace(found, request=replace(found.request, preferred=request.preferred))

    def _solve(self, request: UvRequest) -> Resolution:
        if all(index.name != _NAME for index in request.bound.values()):
            return self._solve_as_is(request)
        self._reach(str(request.torch_backend))
        try:
            return self._solve_as_is(request)
        except Unavailable as error:
            self._failures[_ALL_VARIANTS] = error
            raise

    def _tying(self, request: UvRequest, name: str) -> UvRequest:
        """To PyTorch's index, unless the site or the project has that variant's file itself."""
        variant = str(request.torch_backend)
        lines = _unconditional((*request.requirements, *request.constraints))
        limits = [each.specifier for each in lines if each.name == name]
        allowed = [
            release
            for release in self._releases.of(name)
            if all(limit.contains(release.version, True) for limit in limits)
        ]
        own = {
            release.version.public
            for release in allowed
            if release.version.local == variant and self._releases.wheels(release, request.python)
        }
        if not own:
            index = NamedIndex(_address_of(variant), _NAME)
            return replace(request, bound={**request.bound, (name, ""): index})
        for release in allowed:
            if release.version.public not in own:
                request = request.constrained(f"{name}!={release.version}")
        return request

    def _untied(self, request: UvRequest, names: Iterable[str]) -> list[str]:
        """Those whose origin is still open."""
        tied = {name for name, _ in (*request.bound, *self._indexes.bound)}
        return sorted(set(names) - tied - request.provided.keys())

    def _may_have(self, name: str, variant: str) -> bool:
        if any(release.version.local == variant for release in self._releases.of(name)):
            return True
        # Its storage answers 403 for a name that it lacks.
        return self._releases.at_index(_address_of(variant), name, absent=(403, 404)) != []

    def _reach(self, variant: str) -> list[PypiRelease] | None:
        """Its releases of torch. None if only uv can read them, by settings of its own."""
        if failure := self._failures.get(_ALL_VARIANTS) or self._failures.get(variant):
            raise failure
        if variant not in self._torches:
            address = _address_of(variant)
            listed = self._releases.at_index(address, "torch")
            if listed is None and (failure := self._failure_of_uv(address)):
                # A mirror that answers at all may only lack this variant.
                is_silent = self._releases.web.is_silent(address)
                self._failures[_ALL_VARIANTS if is_silent else variant] = failure
                raise failure
            self._torches[variant] = listed
        return self._torches[variant]

    def _failure_of_uv(self, address: str) -> Unavailable | None:
        """Asks for a release that does not exist, so that only the list of files is fetched."""
        with tempfile.TemporaryDirectory() as folder:
            project = Path(folder, "pyproject.toml")
            bound = {("torch", ""): NamedIndex(address, _NAME)}
            project.write_text(binding_project(bound, ["torch"]), encoding="utf-8")
            try:
                uv.run(
                    ["compile", "-", str(project), "--python", sys.executable],
                    Indexes(trusted_hosts=self._indexes.trusted_hosts),
                    offline=self._offline,
                    stdin="torch==0",
                    more_variables=_ONE_SHORT_TRY,
                    more_addresses=[address],
                )
            except Unavailable as error:
                return Unavailable(INDEX_UNREACHABLE, details=error.details, hint=error.hint)
            except uv.UvError as refusal:
                if refusal.lacks_package("torch"):  # uv takes a 403 of PyTorch's own host for that
                    hint = f"check any proxy, or name a mirror in {MIRROR_VARIABLE}"
                    return Unavailable(INDEX_UNREACHABLE, hint=hint)
        return None


def _address_of(variant: str) -> str:
    base = os.environ.get(MIRROR_VARIABLE) or uv.torch_index()
    if base.startswith("/"):
        base = Path(base).as_uri()
    return below(with_escaped_login(base), variant)


def _unconditional(lines: Iterable[str]) -> Iterator[Pep508]:
    """The requirements that have neither a marker nor an address."""
    for line in lines:
        with contextlib.suppress(InvalidRequirement):  # a path
            parsed = Pep508(line)
            if not parsed.marker and not parsed.url:
                yield parsed


def _is_build(release: PypiRelease, variant: str, series: tuple[int, int]) -> bool:
    return release.version.local == variant and release.version.release[:2] == series


def _is_better(new: Resolution, old: Resolution, name: str, variant: str) -> bool:
    """Whether the package is now this variant's, or the same release, and no other has moved."""
    before, after = old.versions, new.versions
    if any(after[other] != before[other] for other in (after.keys() & before.keys()) - {name}):
        return False
    return after[name].endswith(f"+{variant}") or after[name] == before[name]
