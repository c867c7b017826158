"""The other builds of torch that could take the place of an environment's."""

from collections.abc import Callable

from envfix.check.candidates import (
    AvailableBuild,
    Candidate,
    candidates,
    last_patch,
    preference,
    releases_between,
    wheels_of,
)
from envfix.knowledge.database import CONDA_TORCH
from envfix.packages.accelerator import UNKNOWN
from envfix.packages.stack import PYPI, Stack
from envfix.packages.versions import major_minor, version
from envfix.repair.case import Case
from envfix.repair.model import Remedy

_MOST = 12


def other_torches(case: Case, stack: Stack, clears: Callable[[Stack], bool]) -> list[Remedy]:
    """The nearest first, from the same source, and only those with which `clears` holds."""
    torch, build = case.torch_in(stack), case.examination.build
    if torch is None or build is None or case.survey.python is None:
        return []
    rest = tuple(each for each in stack.packages if each not in case.db.packages_of(stack, "torch"))

    def is_a_way_out(offered: AvailableBuild) -> bool:
        return clears(Stack((last_patch(offered.package), *rest)))

    available = _wheels(case) if torch.origin == PYPI else _of_conda(case)
    found = candidates(case.db, filter(is_a_way_out, available), case.target)
    found = [each for each in found if each.objection is None]
    wanted = build.accelerator if build.toolkit or not case.target.gpus else UNKNOWN

    def distance(candidate: Candidate) -> tuple[bool, int]:
        return candidate.needs_ptx, releases_between(build.version, candidate.build.version)

    found.sort(key=lambda each: preference(case.db, each, wanted, is_dated=True), reverse=True)
    found.sort(key=distance)
    # PyTorch's own index may be out of reach, and PyPI's variants far away.
    chosen = [*found[:_MOST], *(each for each in found[_MOST:] if each.on_pypi)]
    return [Remedy(torch=candidate) for candidate in chosen]


def _wheels(case: Case) -> list[AvailableBuild]:
    python = version(case.survey.python or "3")
    releases = (each for each in case.db.releases.releases if version(each.oldest_python) <= python)
    return [wheel for release in releases for wheel in wheels_of(release)]


def _of_conda(case: Case) -> list[AvailableBuild]:
    major, minor = major_minor(case.survey.python or "3")
    marks = (f"py{major}{minor}", f"py{major}.{minor}")
    return [
        each
        for each in case.index.available(CONDA_TORCH)
        if any(mark in (each.package.build or "") for mark in marks)
    ]
