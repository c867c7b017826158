"""Which builds of torch are to be had for a request, and which its pins allow."""

import re
from collections.abc import Sequence

from envfix.base.errors import Unavailable, Unfit
from envfix.check.candidates import AvailableBuild, Candidate, wheels_of
from envfix.knowledge.database import Database
from envfix.lock.backends.matchspec import allows
from envfix.lock.backends.torch_index import INDEX_UNREACHABLE
from envfix.lock.choice import Reason, Rejection
from envfix.lock.solve.context import SolveContext
from envfix.lock.solve.requirements import Requirement, Requirements
from envfix.packages.accelerator import Cpu, Cuda, wheel_tag
from envfix.packages.names import CONDA_TORCH
from envfix.packages.versions import Range, major_minor, version

_FAR_VERSION = "1000"  # within any range that has no upper limit
_PATCHES = 4  # more patch releases than any release of torch has had


def available_torches(context: SolveContext, requirements: Requirements) -> list[AvailableBuild]:
    pins = [package for package in requirements.packages if package.conda_name == CONDA_TORCH]
    with_wheels = _allows_wheels(context, requirements)
    available = []
    if context.request.torch_from != "wheels":
        blamed = {package.version for package in context.failed if package.name == CONDA_TORCH}
        builds = context.index.available(CONDA_TORCH, [pin.for_conda() for pin in pins])
        available += [build for build in builds if build.package.version not in blamed]
    if with_wheels:
        for release in context.db.releases.releases:
            if pins_allow(pins, release.series):
                available += wheels_of(release)
    # Only an older Python is a reason for a repair to take another torch.
    if context.is_repairing and context.kept and context.kept.torch and not context.moves_python:
        series = major_minor(context.kept.torch.version)
        return [each for each in available if major_minor(each.package.version) == series]
    return available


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
    wants_condas = not context.db.torch_family.isdisjoint(context.request.only_conda)
    if wants_condas and context.request.torch_from is None:
        return False
    return context.request.torch_from != "conda-forge"


def pins_allow(pins: Sequence[Requirement], series: str) -> bool:
    """Whether some patch release of this series meets all the pins."""
    ranges = [pin.versions for pin in pins if pin.versions]
    return any(all(allows(versions, patch) for versions in ranges) for patch in _patches(series))


def is_beyond_the_tables(db: Database, pins: Sequence[Requirement]) -> bool:
    """Whether the pins of torch ask for a release after the last that the database knows."""
    major, minor = major_minor(db.releases.newest.series)
    later = [f"{major}.{minor + n}" for n in range(1, 20)] + [f"{major + 1}.{n}" for n in range(20)]
    is_known = any(pins_allow(pins, release.series) for release in db.releases.releases)
    return not is_known and any(pins_allow(pins, series) for series in later)


def versions_of(candidate: Candidate) -> list[str]:
    """A wheel stands for all patch releases of its series."""
    number = candidate.build.version
    return _patches(number) if candidate.is_wheel else [number]


def suits_companion(db: Database, candidate: Candidate, package: Requirement) -> bool:
    """False for a pin of torchvision or the like that belongs to another release."""
    release = db.releases.of(candidate.build.version)
    wanted = release.companions.get(package.name) if release else None
    if wanted is None or not package.names_a_release or not package.versions:
        return True
    return has_a_version_in(package, wanted)


def has_a_version_in(pin: Requirement, wanted: Range) -> bool:
    """If the two overlap, they do so at a number that one of them mentions, or just above it."""
    mentioned = re.findall(r"[0-9]+(?:\.[0-9]+)*", f"{pin.versions} {wanted}")
    numbers = [*mentioned, *(patch for number in mentioned for patch in _patches(number))]
    return any(number in wanted and pin.allows(number) for number in numbers)


def companions_in_time(context: SolveContext, requirements: Requirements, series: str) -> list[str]:
    """Upper limits for the companions that serve several releases of torch.

    A later one may use symbols of a later torch, and its metadata does not say so.
    """
    release = context.db.releases.of(series)
    limits = []
    for name, wanted in release.companions.items() if release else ():
        pins = [each for each in requirements.packages if each.name == name]
        if _FAR_VERSION not in wanted or not (pins or context.request.project):
            continue
        numbers = _before_next_torch(context, name, series)
        kept = context.kept
        if (
            numbers
            and kept
            and kept.torch
            and major_minor(kept.torch.version) == major_minor(series)
        ):
            numbers += [each.version.partition("+")[0] for each in kept.stack.named(name)]
        numbers = [
            each for each in numbers if each in wanted and all(pin.allows(each) for pin in pins)
        ]
        if numbers:
            limits.append(f"{name}<={max(numbers, key=version)}")
    return limits


def _before_next_torch(context: SolveContext, name: str, series: str) -> list[str]:
    """The package's versions from before the series after this one. Empty for the newest."""
    releases = context.pypi.releases
    later_days = [
        each.uploaded
        for each in releases.of("torch")
        if each.uploaded and each.is_regular and each.version.release[:2] > major_minor(series)
    ]
    if not later_days:
        return []
    return [
        each.version.public
        for each in releases.of(name)
        if each.uploaded and each.is_regular and each.uploaded < min(later_days)
    ]


def out_of_reach(context: SolveContext, candidate: Candidate) -> Rejection | None:
    """Why a wheel cannot be had, if that is known without a solve."""
    accelerator, series = candidate.build.accelerator, major_minor(candidate.build.version)
    if candidate.on_pypi and context.request.project:
        known = context.pypi.releases.of("torch")  # a site's mirror may lag behind
        if known and all(release.version.release[:2] != series for release in known):
            return Rejection(candidate, Reason.PYPI_UNSOLVABLE, "the index lacks it")
    if not candidate.needs_torch_index or not isinstance(accelerator, Cpu | Cuda):
        return None
    try:
        if context.pypi.torch_index.lacks(wheel_tag(accelerator), series):
            return Rejection(candidate, Reason.PYPI_UNSOLVABLE, "PyTorch's index lacks it")
    except Unavailable:
        if candidate.is_kept:  # an index that is down for a while is no reason to replace it
            raise
        return Rejection(candidate, Reason.INDEX_UNREACHABLE, INDEX_UNREACHABLE)
    return None


def _patches(series: str) -> list[str]:
    major, minor = major_minor(series)
    return [f"{major}.{minor}.{patch}" for patch in range(_PATCHES)]
