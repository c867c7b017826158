"""A conda solve that moves as few of an earlier lock's packages as it can."""

import re
from collections.abc import Mapping, Sequence

from envfix.knowledge.database import CONDA_TORCH, Database
from envfix.lock.backends.conda import Index, Unsolvable
from envfix.lock.backends.matchspec import spec_allows, spec_name
from envfix.lock.model import Solution
from envfix.lock.previous import PreviousLock
from envfix.lock.solve.holds import Holds
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import major_minor


def solve_keeping(
    db: Database,
    index: Index,
    kept: PreviousLock,
    specs: Sequence[str],
    constraints: Sequence[str],
    virtual: Mapping[str, str],
    python_minor: int | None,
) -> Solution:
    old = [package for package in kept.stack.packages if package.origin != PYPI]
    moving = [package for package in old if is_moving(db, kept, package)]
    staying = [package for package in old if package not in moving]
    if not moving:
        try:
            return index.solve(specs, [*constraints, *map(_same_build, staying)], virtual)
        except Unsolvable:
            pass

    near = Stack(tuple(staying))
    holds = Holds(lambda held: index.solve(specs, [*constraints, *held], virtual, near), _meets)
    if python_minor is not None:
        holds.add_most([_same_build(torch) for torch in near.named(CONDA_TORCH)])
        holds.add_most([f"python 3.{python_minor}.*"])
    for package in moving:
        holds.add_newest(package.name, _version_in)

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
    if not all(_meets(holds.solution, _same_build(each)) for each in near.named(CONDA_TORCH)):
        possible = [package for package in possible if package.name in named]
    holds.add_most([f"{package.name} =={package.version}" for package in possible])
    holds.add_most([_same_build(each) for each in possible if _may_stay(each, holds.solution)])
    return holds.solution


def is_moving(db: Database, kept: PreviousLock, package: Package) -> bool:
    """The user may call a conda package by its name on PyPI."""
    return kept.moves(package.name) or kept.moves(db.names.pypi_names.get(package.name, ""))


def _same_build(package: Package) -> str:
    return (
        f"{package.name} =={package.version} {package.build or '*'}"  # a venv's Python has no build
    )


def _may_stay(package: Package, solution: Solution) -> bool:
    """Not if its version has moved, or it was built for another Python."""
    if _version_in(solution, package.name) not in (None, package.version):
        return False
    built_for = re.search("(?:py|cp)3([0-9]+)", package.build or "")
    python = _version_in(solution, "python")
    return not built_for or not python or int(built_for[1]) == major_minor(python)[1]


def _meets(solution: Solution, hold: str) -> bool:
    package = _package_in(solution, hold.split()[0])
    return package is None or spec_allows(hold, package)


def _version_in(solution: Solution, name: str) -> str | None:
    package = _package_in(solution, name)
    return package.version if package else None


def _package_in(solution: Solution, name: str) -> Package | None:
    packages = (locked.package for locked in solution.packages)
    return next((package for package in packages if package.name == name), None)
