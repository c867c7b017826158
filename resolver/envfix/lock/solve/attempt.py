"""One attempt at a set of requirements: checks them against the index, and searches for a stack."""

from collections.abc import Sequence

from envfix.advice.database import CONDA_TORCH
from envfix.errors import Unfit
from envfix.lock.backends.conda import Index
from envfix.lock.backends.matchspec import allows
from envfix.lock.backends.uv import NeedsTorch
from envfix.lock.candidates import candidates
from envfix.lock.choice import Choice
from envfix.lock.model import AvailableBuild
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.explain import pypi_hint
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.lock.solve.search import Search
from envfix.stack.accelerator import CPU, as_text
from envfix.stack.model import PYPI, Package
from envfix.text import join_names
from envfix.versions import is_version, version

_PATCHES = 4  # more patch releases than any release of torch has had


class Attempts:
    """Makes attempts, and remembers the packages that none of them can lock."""

    def __init__(self, context: SolveContext) -> None:
        self._context = context
        self._left_out: dict[str, Requirement] = {}

    @property
    def left_out(self) -> list[Requirement]:
        """Those that import torch before they state their own requirements."""
        return list(self._left_out.values())

    def attempt(self, requirements: Requirements, *, accepts_ptx: bool = True) -> Choice:
        while True:
            packages = [
                package for package in requirements.packages if package.name not in self._left_out
            ]
            try:
                return _search(self._context, requirements.with_packages(packages), accepts_ptx)
            except NeedsTorch as needy:
                from_pypi = {package.name: package for package in packages if not package.conda}
                if needy.name not in from_pypi:
                    message = f"{needy.name} imports torch to build, so it cannot be locked"
                    hint = "leave out what needs it, and pip install that afterwards"
                    raise Unfit(message, hint=hint) from None
                self._left_out[needy.name] = from_pypi[needy.name]


def _search(context: SolveContext, requirements: Requirements, accepts_ptx: bool) -> Choice:
    index = context.index
    for package in requirements.packages:
        may_be_a_wheel = package.name in context.db.torch_family and not package.build
        if (
            package.conda
            and not may_be_a_wheel
            and not index.available(package.name, [package.text])
        ):
            message = f"nothing in {join_names(index.channels)} matches {package.text}"
            raise Unfit(message, hint=_versions_hint(index, package.name))
    pins = [package for package in requirements.packages if package.conda_name == CONDA_TORCH]
    available = _available_torches(context, pins, with_wheels=_allows_wheels(context, requirements))
    if not candidates(context.db, available, context.target):
        raise _no_such_torch(context, pins)
    return Search(context, requirements, available, accepts_ptx=accepts_ptx).choose()


def _allows_wheels(context: SolveContext, requirements: Requirements) -> bool:
    """A wheel has no build string, so it meets no pin of one."""
    for package in requirements.packages:
        if package.build and package.name in context.db.torch_family:
            if context.request.torch_from == "wheels":
                raise Unfit(
                    f"{package.text} names a conda build, which no wheel can be",
                    hint="leave out the build string, or --torch-from wheels",
                )
            return False
    return context.request.torch_from != "conda-forge"


def _available_torches(
    context: SolveContext, pins: Sequence[Requirement], *, with_wheels: bool
) -> list[AvailableBuild]:
    available = []
    if context.request.torch_from != "wheels":
        blamed = {package.version for package in context.failed if package.name == CONDA_TORCH}
        builds = context.index.available(CONDA_TORCH, [pin.for_conda() for pin in pins])
        available += [build for build in builds if build.package.version not in blamed]
    if with_wheels:
        available += [
            AvailableBuild(Package("torch", release.series, origin=PYPI, cuda=cuda))
            for release in context.db.releases.releases
            if pins_allow(pins, release.series)
            for cuda in (*release.wheel_cudas, as_text(CPU))
        ]
    return available


def pins_allow(pins: Sequence[Requirement], series: str) -> bool:
    """Whether some patch release of this series meets all the pins."""
    ranges = [pin.versions for pin in pins if pin.versions]
    patches = (f"{series}.{patch}" for patch in range(_PATCHES))
    return any(all(allows(versions, patch) for versions in ranges) for patch in patches)


def _no_such_torch(context: SolveContext, pins: Sequence[Requirement]) -> Unfit:
    index, target = context.index, context.target
    kind = "CUDA" if target.gpus else "CPU"
    wanted = " and ".join(pin.text for pin in pins) or CONDA_TORCH
    others = candidates(context.db, index.available(CONDA_TORCH), target)
    versions = sorted((other.build.version for other in others), key=version, reverse=True)
    hint = f"{join_names(index.channels)} has {kind} builds of {join_names(versions, 12)}"
    message = f"there is no {kind} build of {wanted} for {target.platform}"
    return Unfit(message, hint=hint if versions else None)


def _versions_hint(index: Index, name: str) -> str:
    versions = {build.package.version for build in index.available(name)}
    if numbered := sorted(filter(is_version, versions), key=version, reverse=True):
        return f"its newest versions are {join_names(numbered)}"
    return f"check the name: conda's can differ from PyPI's. {pypi_hint(name)}"
