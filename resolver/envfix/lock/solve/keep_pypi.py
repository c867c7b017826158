"""A uv resolution that moves as few of an earlier lock's packages as it can."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envfix.lock.backends.conda import Unsolvable
from envfix.lock.backends.uv_request import Resolution, UvRequest
from envfix.lock.candidates import Candidate
from envfix.lock.previous import PreviousLock
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.holds import Holds
from envfix.lock.solve.keep_conda import is_moving
from envfix.packages.stack import PYPI, Package, normalised


def resolve_keeping(
    context: SolveContext,
    kept: PreviousLock,
    candidate: Candidate,
    request: UvRequest,
    shared: Mapping[str, Package],
) -> Resolution:
    """`shared` are conda's Python packages, by their names on PyPI. conda has kept what it can."""
    db = context.db
    old = {name: number for name, number in _versions(kept).items() if name not in shared}
    for name in old:
        # A maker's wheel stands for an index's source, and xformers+cu118 is for one torch only.
        if (extension := db.extensions.named(name)) and (extension.wheels or not candidate.is_kept):
            old[name] = Version(old[name]).public
    moving = [name for name in old if kept.moves(name)]
    staying = {name: number for name, number in old.items() if name not in moving}
    preferred = dict(staying)
    if not candidate.is_kept:
        # Another variant of torch is wanted, such as +cu118 for +cpu. Its version may yet stay.
        for name in db.torch_family & staying.keys():
            staying[name] = Version(preferred.pop(name)).public
    request = replace(request, preferred={**preferred, **request.preferred})

    def resolve(held: Sequence[str]) -> Resolution:
        holding = replace(request, constraints=(*request.constraints, *held))
        resolution = context.pypi.resolve(holding)
        as_asked = replace(resolution.request, constraints=request.constraints)
        return replace(resolution, request=as_asked)

    old_names = {package.name for package in kept.stack.packages}
    updated_by_conda = {}
    for name, package in shared.items():
        if is_moving(db, kept, package):
            updated_by_conda[name] = package.version
        elif package.name in old_names and name not in request.provided:
            staying[name] = package.version
    if not moving:
        try:
            return resolve(_pins(updated_by_conda | staying))
        except Unsolvable:
            pass

    holds = Holds(resolve, _meets)
    if "torch" in staying:
        holds.add_most(_pins({"torch": staying["torch"]}))
    holds.add_most(_pins(updated_by_conda))
    for name in moving:
        holds.add_newest(name, _version_in)
    named = {db.names.pypi_names.get(name, normalised(name)) for name in kept.lock.meta.named}
    holds.add_most(_pins({name: staying[name] for name in staying if name in named}))
    if candidate.is_kept:  # beside another torch, uv's preference for the rest will do
        holds.add_most(_pins(staying))
    return holds.solution


def _versions(kept: PreviousLock) -> dict[str, str]:
    """Of the lock's PyPI files. A repository is held by its commit, not by a version."""
    files = [file.package for file in kept.lock.pypi if not file.is_git]
    versions = {}
    for package in (*files, *(each for each in kept.installed if each.origin == PYPI)):
        try:
            if Version(package.version) != Version("0"):
                versions[package.name] = package.version
        except InvalidVersion:
            continue
    return versions


def _pins(versions: Mapping[str, str]) -> list[str]:
    return [f"{name} =={number}" for name, number in versions.items()]


def _meets(resolution: Resolution, hold: str) -> bool:
    name, wanted = hold.split()
    if resolution.is_from_address(name):
        return False  # its version is not shown, so only a solve can tell
    number = resolution.versions.get(name)
    return number is None or SpecifierSet(wanted).contains(number, prereleases=True)


def _version_in(resolution: Resolution, name: str) -> str | None:
    """Without a local part such as +cpu, which `>` does not take."""
    number = resolution.versions.get(name)
    return Version(number).public if number else None
