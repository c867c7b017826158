"""One attempt at a set of requirements: checks them against the index, and searches for a stack."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches

from envfix.base.errors import Unfit
from envfix.base.text import join_names
from envfix.knowledge.database import CONDA_TORCH
from envfix.lock.backends.uv_request import NeedsTorch
from envfix.lock.candidates import candidates, end_of_the_tables
from envfix.lock.choice import Choice
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.explain import pypi_hint
from envfix.lock.solve.plain_faults import refuse_contradictions
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.lock.solve.search import Search
from envfix.lock.solve.torches import available_torches, is_beyond_the_tables
from envfix.packages.versions import is_version, version


class Attempts:
    """Makes attempts, and remembers the packages that none of them can lock."""

    def __init__(self, context: SolveContext) -> None:
        self._context = context
        self._left_out: dict[str, Requirement] = {}

    @property
    def left_out(self) -> list[Requirement]:
        """Those that import torch before they state their own requirements."""
        return list(self._left_out.values())

    def attempt(self, requirements: Requirements, *, is_picky: bool = False) -> Choice:
        return self.solve(requirements, lambda rest: _search(self._context, rest, is_picky))

    def solve(self, requirements: Requirements, solve: Callable[[Requirements], Choice]) -> Choice:
        """Calls `solve` with those of the requirements that can be locked."""
        while True:
            packages = [
                package for package in requirements.packages if package.name not in self._left_out
            ]
            try:
                return solve(requirements.with_packages(packages))
            except NeedsTorch as needy:
                self._leave_out(needy.name, packages)

    def _leave_out(self, name: str, packages: Sequence[Requirement]) -> None:
        if name in self._left_out or name in self._context.db.torch_family:
            message = f"{name} imports torch to build, so it cannot be locked"
            hint = "leave out what needs it, and pip install that afterwards"
            raise Unfit(message, hint=hint) from None
        from_pypi = {package.name: package for package in packages if not package.conda}
        self._left_out[name] = from_pypi.get(name) or Requirement(name, name, False, where="")
        self._context.pypi.left_out.add(name)


def _search(context: SolveContext, requirements: Requirements, is_picky: bool) -> Choice:
    refuse_contradictions(requirements)
    index = context.index
    for package in requirements.packages:
        may_be_a_wheel = package.name in context.db.torch_family and not package.build
        if (
            package.conda
            and not may_be_a_wheel
            and not index.available(package.name, [package.text])
        ):
            message = f"nothing in {join_names(index.channels)} matches {package.text}"
            raise Unfit(message, hint=_versions_hint(context, package.name))
    available = available_torches(context, requirements)
    if not candidates(context.db, available, context.target):
        pins = [package for package in requirements.packages if package.conda_name == CONDA_TORCH]
        raise _no_such_torch(context, pins)
    return Search(
        context, requirements, available, is_picky=is_picky, gives_up=context.request.relax
    ).choose()


def _no_such_torch(context: SolveContext, pins: Sequence[Requirement]) -> Unfit:
    index, target = context.index, context.target
    kind = "CUDA" if target.gpus else "CPU"
    wanted = " and ".join(pin.text for pin in pins) or CONDA_TORCH
    others = candidates(context.db, index.available(CONDA_TORCH), target)
    versions = sorted((other.build.version for other in others), key=version, reverse=True)
    hint = f"{join_names(index.channels)} has {kind} builds of {join_names(versions, 12)}"
    message = f"there is no {kind} build of {wanted} for {target.platform}"
    if pins and is_beyond_the_tables(context.db, pins):
        return Unfit(f"no {kind} build of {wanted} is known", hint=end_of_the_tables(context.db))
    return Unfit(message, hint=hint if versions else None)


def _versions_hint(context: SolveContext, name: str) -> str:
    versions = {build.package.version for build in context.index.available(name)}
    if numbered := sorted(filter(is_version, versions), key=version, reverse=True):
        return f"its newest versions are {join_names(numbered)}"
    known = sorted({*context.db.torch_family, *context.db.translations.same_on_pypi})
    close = get_close_matches(name, known, n=1, cutoff=0.85)
    if close and name not in known:  # on PyPI, a misspelt name may be a stranger's trap
        return f"did you mean {close[0]}?"
    return f"check the name: conda's can differ from PyPI's. {pypi_hint(name)}"
