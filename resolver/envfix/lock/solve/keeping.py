"""Keeps an earlier lock's versions and commits wherever they still fit, with either solver.

A solver that is only told to prefer the old versions moves them for the sake of a new package's
newest release. So each is put to it as a constraint, a "hold", and dropped only if it must be.
"""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envfix.base.text import redact
from envfix.check.candidates import Candidate
from envfix.knowledge.database import Database
from envfix.lock.backends.conda import Index, Unsolvable
from envfix.lock.backends.matchspec import spec_allows, spec_name
from envfix.lock.backends.uv_request import Resolution, UvRequest
from envfix.lock.model import Solution
from envfix.lock.previous import PreviousLock
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.packages.names import CONDA_TORCH, pypi_name
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import major_minor, pep440

T = TypeVar("T")

# After this many failed solves, what is left is up to the solver's preference for the old versions.
_MOST_FAILURES = 24
_GIT_ADDRESS = re.compile(
    r"(?P<repository>git\+\w+://[^/\s]*/[^@#\s]+)(?:@(?P<ref>[^#\s]+))?(?P<fragment>#\S*)?"
)


class Holds(Generic[T]):
    """A solution, and the holds that it meets. An earlier hold outweighs all later ones."""

    def __init__(
        self, solve: Callable[[Sequence[str]], T], meets: Callable[[T, str], bool]
    ) -> None:
        """Raises Unsolvable if there is no solution even without holds."""
        self._solve, self._meets = solve, meets
        self._held: list[str] = []
        self._failures = 0
        self.solution = solve(())

    def add_most(self, holds: Sequence[str]) -> None:
        """Adds as many of these as solve together."""
        unmet = [hold for hold in holds if not self._meets(self.solution, hold)]
        self._held += [hold for hold in holds if hold not in unmet]
        if not unmet or self._failures >= _MOST_FAILURES or self.add_all(unmet):
            return
        self._failures += 1
        if len(unmet) > 1:
            middle = len(unmet) // 2
            self.add_most(unmet[:middle])
            self.add_most(unmet[middle:])

    def add_all(self, holds: Sequence[str]) -> bool:
        """Adds all of these or none, and says which."""
        try:
            self.solution = self._solve([*self._held, *holds])
        except Unsolvable:
            return False
        self._held += holds
        return True

    def add_newest(self, name: str, version_in: Callable[[T, str], str | None]) -> None:
        """Holds a package at the newest version that the earlier holds allow."""
        while number := version_in(self.solution, name):
            try:
                newer = self._solve([*self._held, f"{name} >{number}"])
            except Unsolvable:
                newer = None
            # A constraint is also met by leaving the package out, which is no update.
            if newer is None or version_in(newer, name) in (None, number):
                self._held.append(f"{name} =={number}")
                return
            self.solution = newer


def solve_conda_keeping(
    db: Database,
    index: Index,
    kept: PreviousLock,
    specs: Sequence[str],
    constraints: Sequence[str],
    virtual: Mapping[str, str],
    python_minor: int | None,
) -> Solution:
    """A conda solve that moves as few of the kept packages as it can."""
    old = [package for package in kept.stack.packages if package.origin != PYPI]
    if kept.across_sources:  # what comes from PyPI there may come from conda here
        old += [
            Package(name, number)
            for name, number in _locked_pypi_versions(kept).items()
            if "+" not in number
        ]
    moving = [package for package in old if _is_moving(db, kept, package)]
    staying = [package for package in old if package not in moving]
    if not moving:
        try:
            return index.solve(specs, [*constraints, *map(_same_build, staying)], virtual)
        except Unsolvable:
            pass

    near = Stack(tuple(staying))
    holds = Holds(
        lambda held: index.solve(specs, [*constraints, *held], virtual, near), _conda_meets
    )
    if python_minor is not None:
        holds.add_most([_same_build(torch) for torch in near.named(CONDA_TORCH)])
        holds.add_most([f"python 3.{python_minor}.*"])
    for package in moving:
        holds.add_newest(package.name, _conda_version)

    # No solve is spent on what the request itself rules out.
    demands = [(spec_name(spec), spec) for spec in (*specs, *constraints) if "[" not in spec]
    possible = [
        package
        for package in staying
        if all(spec_allows(spec, package) for name, spec in demands if name == package.name)
    ]
    named = kept.lock.meta.named
    possible.sort(key=lambda package: (package.name != "python", package.name not in named))
    # Beside another torch so much must move that the solver's preference for the rest will do.
    has_torch = all(_conda_meets(holds.solution, _same_build(x)) for x in near.named(CONDA_TORCH))
    if not (has_torch or kept.across_sources):
        possible = [package for package in possible if package.name in named]
    holds.add_most([f"{package.name} =={package.version}" for package in possible])
    holds.add_most([_same_build(each) for each in possible if _may_stay(each, holds.solution)])
    return holds.solution


def _is_moving(db: Database, kept: PreviousLock, package: Package) -> bool:
    """The user may call a conda package by its name on PyPI."""
    return kept.moves(package.name) or kept.moves(db.names.pypi_names.get(package.name, ""))


def _same_build(package: Package) -> str:
    return (
        f"{package.name} =={package.version} {package.build or '*'}"  # a venv's Python has no build
    )


def _may_stay(package: Package, solution: Solution) -> bool:
    """Not if its version has moved, or it was built for another Python."""
    if _conda_version(solution, package.name) not in (None, package.version):
        return False
    built_for = re.search("(?:py|cp)3([0-9]+)", package.build or "")
    python = _conda_version(solution, "python")
    return not built_for or not python or int(built_for[1]) == major_minor(python)[1]


def _conda_meets(solution: Solution, hold: str) -> bool:
    package = _package_in(solution, hold.split()[0])
    return package is None or spec_allows(hold, package)


def _conda_version(solution: Solution, name: str) -> str | None:
    package = _package_in(solution, name)
    return package.version if package else None


def _package_in(solution: Solution, name: str) -> Package | None:
    packages = (locked.package for locked in solution.packages)
    return next((package for package in packages if package.name == name), None)


def solve_pypi_keeping(
    context: SolveContext,
    kept: PreviousLock,
    candidate: Candidate,
    request: UvRequest,
    shared: Mapping[str, Package],
) -> Resolution:
    """A uv resolution that moves as few of the kept packages as it can.

    `shared` are conda's Python packages, by their names on PyPI. conda has kept what it can.
    """
    db = context.db
    locked = _locked_pypi_versions(kept)
    if kept.across_sources:  # what comes from conda there may come from PyPI here
        locked = _conda_python_versions(db, kept) | locked
    old = {name: number for name, number in locked.items() if name not in shared}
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
        if _is_moving(db, kept, package):
            updated_by_conda[name] = package.version
        elif package.name in old_names and name not in request.provided:
            staying[name] = package.version
    if not moving:
        try:
            return resolve(_pins(updated_by_conda | staying))
        except Unsolvable:
            pass

    holds = Holds(resolve, _pypi_meets)
    if "torch" in staying:
        holds.add_most(_pins({"torch": staying["torch"]}))
    holds.add_most(_pins(updated_by_conda))
    for name in moving:
        holds.add_newest(name, _pypi_version)
    named = {pypi_name(name, db.names.pypi_names) for name in kept.lock.meta.named}
    holds.add_most(_pins({name: staying[name] for name in staying if name in named}))
    # Beside another torch, uv's preference for the rest will do.
    if candidate.is_kept or kept.across_sources:
        holds.add_most(_pins(staying))
    return holds.solution


def _locked_pypi_versions(kept: PreviousLock) -> dict[str, str]:
    """Of the lock's PyPI files. A repository is held by its commit, not by a version."""
    files = [file.package for file in kept.lock.pypi if not file.is_git]
    packages = (*files, *(each for each in kept.installed if each.origin == PYPI))
    unknown = (None, Version("0"))
    return {each.name: each.version for each in packages if pep440(each.version) not in unknown}


def _conda_python_versions(db: Database, kept: PreviousLock) -> dict[str, str]:
    """Of the Python packages that the lock has from conda, by their names on PyPI."""
    return {
        pypi_name(each.name, db.names.pypi_names): each.version
        for each in kept.stack.packages
        if each.origin != PYPI and "py" in (each.build or "") and pep440(each.version)
    }


def _pins(versions: Mapping[str, str]) -> list[str]:
    return [f"{name} =={number}" for name, number in versions.items()]


def _pypi_meets(resolution: Resolution, hold: str) -> bool:
    name, wanted = hold.split()
    if resolution.is_from_address(name):
        return False  # its version is not shown, so only a solve can tell
    number = resolution.versions.get(name)
    return number is None or SpecifierSet(wanted).contains(number, prereleases=True)


def _pypi_version(resolution: Resolution, name: str) -> str | None:
    """Without a local part such as +cpu, which `>` does not take."""
    number = resolution.versions.get(name)
    return Version(number).public if number else None


def git_sources(requirements: Requirements) -> tuple[str, ...]:
    """A fingerprint of each repository and ref asked for. A lock's files show only the commits."""
    addresses = (_GIT_ADDRESS.search(package.text) for package in requirements.packages)
    return tuple(sorted({_fingerprint(address) for address in addresses if address}))


def with_kept_commits(
    requirements: Requirements, kept: PreviousLock, request_text: str
) -> Requirements:
    """Holds each requirement on a git branch or tag at the commit that the kept lock has."""
    is_same_request = kept.lock.meta.request == request_text
    return requirements.with_packages(
        _at_kept_commit(package, kept, is_same_request) for package in requirements.packages
    )


def _at_kept_commit(package: Requirement, kept: PreviousLock, is_same_request: bool) -> Requirement:
    asked = _GIT_ADDRESS.search(package.text)
    if asked is None:
        return package
    is_same_ref = is_same_request or _fingerprint(asked) in kept.lock.meta.git_sources
    if asked["ref"] and not is_same_ref:
        return package
    for file in kept.lock.pypi:
        locked = _GIT_ADDRESS.fullmatch(file.url)
        if locked and _place(locked) == _place(asked) and not kept.moves(file.name):
            address = f"{asked['repository']}@{locked['ref']}{asked['fragment'] or ''}"
            return replace(package, text=package.text.replace(asked[0], address))
    return package


def _place(address: re.Match[str]) -> tuple[str, str]:
    """The repository, and the folder in it."""
    folder = re.search("subdirectory=([^&]*)", address["fragment"] or "")
    repository = redact(address["repository"]).rstrip("/").removesuffix(".git")
    return repository, folder[1] if folder else ""


def _fingerprint(address: re.Match[str]) -> str:
    text = " ".join([*_place(address), address["ref"] or ""])
    return hashlib.sha256(text.encode()).hexdigest()[:12]
