"""Which builds of torch could serve a target, and the order of preference among them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

from envfix.check.fit import build_findings, ptx_findings, torch_build
from envfix.check.needs import glibc_lacking
from envfix.check.target import Target
from envfix.knowledge.advisory import Advisory
from envfix.knowledge.builds import TorchBuild, TorchRelease
from envfix.knowledge.conditions import Situation, matches
from envfix.knowledge.database import Database
from envfix.knowledge.facts import facts_of
from envfix.knowledge.finding import Finding, errors_among
from envfix.packages.accelerator import CPU, UNKNOWN, Accelerator, Cuda, as_text
from envfix.packages.names import CONDA_TORCH
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import Version, is_version, major_minor, version

OLDEST_TORCH = (1, 6)  # the burn-in's workload needs it
A_YEAR = 365  # days


@dataclass(frozen=True)
class AvailableBuild:
    """A build that an index has."""

    package: Package
    tegra: bool = False


@dataclass(frozen=True)
class Candidate:
    """The builds of one torch version and accelerator. The solver picks their Python and BLAS."""

    build: TorchBuild
    packages: tuple[Package, ...]
    target: Target  # on a login node, with the current GPUs that this build covers
    findings: tuple[Finding, ...]
    on_pypi: bool = False  # a wheel of the variant that PyPI has
    is_near: bool = False  # it holds the torch of the stack to stay close to
    is_kept: bool = False  # it holds the torch of an earlier lock, which is to stay

    def __str__(self) -> str:
        return f"{self.build} wheel" if self.is_wheel else str(self.build)

    @property
    def is_wheel(self) -> bool:
        return self.packages[0].origin == PYPI

    @property
    def needs_torch_index(self) -> bool:
        return self.is_wheel and not self.on_pypi

    @property
    def objection(self) -> Finding | None:
        """Why it cannot run on the target."""
        return next(iter(errors_among(self.findings)), None)

    @property
    def needs_ptx(self) -> bool:
        return any(finding.id == "ptx-only-gpu" for finding in self.findings)


class Preference(NamedTuple):
    """The one order of candidates. Greater is better, and an earlier field outweighs all later."""

    has_kernels: bool  # and does not rely on PTX
    is_kept: bool
    pins_with_wheels: int  # 0, less the project's pins that would have to be built from source
    gpus_covered: int  # differs only where the target's GPUs are not known
    is_of_its_time: bool  # within a few releases of the torch that the project had
    is_right_kind: bool  # not a CUDA wheel where the CPU is wanted
    is_the_sites: bool  # the torch of an entry that the site has verified
    soundness: int  # 0, less the advisories that it is sure to meet
    is_from_kept_source: bool  # conda or a wheel, as before an `update torch`
    timeliness: int  # the newer, or the nearer to the project's date or to the earlier lock
    is_from_conda: bool
    is_wanted_accelerator: bool  # the one that the project's file names
    is_wanted_major_cuda: bool
    # These three choose the closest to an earlier lock whose torch cannot stay.
    has_kept_python: bool
    closeness_to_kept: tuple[int, ...]
    has_kept_accelerator: bool
    torch: Version
    # These four are about the catalog's entries.
    is_near: bool
    was_tried_on_these_gpus: bool
    was_tried_on_a_gpu: bool
    smallness: int
    # These choose among the variants of one release.
    is_on_pypi: bool
    drivers_know_its_cuda: bool
    cuda_closeness: tuple[int, int]  # the newest that the drivers know; else the oldest they do not
    tie_break: str


def preference(
    db: Database, candidate: Candidate, wanted: Accelerator = UNKNOWN, *, is_dated: bool = False
) -> Preference:
    """What can be told from the candidate alone. A caller who knows more replaces those fields."""
    build = candidate.build
    is_known, closeness = False, (0, 0)
    if build.toolkit:
        hosts = [host for host in candidate.target.hosts if host.driver]
        is_known = bool(hosts) and all(
            db.drivers.compiles_ptx(host, build.toolkit) for host in hosts
        )
        major, minor = major_minor(build.toolkit)
        closeness = (major, minor) if is_known else (-major, -minor)
    # A flaw of security is no reason to give up a project's date, or the CUDA that it names.
    minds_security = not is_dated and not isinstance(wanted, Cuda)
    advisories = [
        each for each in advisories_of(db, candidate) if minds_security or each.cause != "security"
    ]
    return Preference(
        has_kernels=not candidate.needs_ptx,
        is_kept=candidate.is_kept,
        pins_with_wheels=0,
        gpus_covered=len(candidate.target.capabilities),
        is_of_its_time=False,
        is_right_kind=bool(candidate.target.gpus) or build.accelerator == CPU,
        is_the_sites=False,
        soundness=-len(advisories),
        is_from_kept_source=False,
        timeliness=0,
        is_from_conda=not candidate.is_wheel,
        is_wanted_accelerator=build.accelerator == wanted,
        is_wanted_major_cuda=_same_major_cuda(build.accelerator, wanted),
        has_kept_python=False,
        closeness_to_kept=(),
        has_kept_accelerator=False,
        torch=version(build.version),
        is_near=candidate.is_near,
        was_tried_on_these_gpus=False,
        was_tried_on_a_gpu=False,
        smallness=0,
        is_on_pypi=candidate.on_pypi,
        drivers_know_its_cuda=is_known,
        cuda_closeness=closeness,
        tie_break=str(build.archs),
    )


def advisories_of(db: Database, candidate: Candidate) -> list[Advisory]:
    """Those that even its best build meets on the target, whatever else is installed."""
    target = candidate.target
    facts = [facts_of(host, target.gpus) for host in target.hosts]

    def met_by(torch: Package) -> list[Advisory]:
        situations = (Situation(each, Stack((torch,)), environ={}) for each in facts)
        found = (match for each in situations for match in matches(db, each, about="torch"))
        by_id = {match.advisory.id: match.advisory for match in found if match.is_warned_of}
        return list(by_id.values())

    return min(map(met_by, map(last_patch, candidate.packages)), key=len)


def last_patch(torch: Package) -> Package:
    """A wheel stands for its series, whose last patch release may have mended a bug."""
    return replace(torch, version=f"{torch.version}.9") if torch.origin == PYPI else torch


def release_day(db: Database, build: TorchBuild) -> int:
    """As a number of days. A release that the tables lack is newer than all in them."""
    release = db.releases.of(build.version)
    if release is None:
        return release_day(db, TorchBuild(db.releases.newest.series)) + 1
    return date.fromisoformat(release.released).toordinal() if release.released else 0


def wheels_of(release: TorchRelease) -> list[AvailableBuild]:
    """The official ones. Each stands for all patch releases of its series."""
    return [
        AvailableBuild(Package("torch", release.series, origin=PYPI, cuda=cuda))
        for cuda in (*release.wheel_cudas, as_text(CPU))
    ]


def official_wheels(db: Database, python: str | None) -> list[AvailableBuild]:
    """Those of all releases that are not too new for this Python."""
    releases = db.releases.releases
    if python and is_version(python):
        releases = tuple(
            each for each in releases if version(each.oldest_python) <= version(python)
        )
    return [wheel for release in releases for wheel in wheels_of(release)]


def nearest_torches(
    db: Database, build: TorchBuild, available: Iterable[AvailableBuild], target: Target
) -> list[Candidate]:
    """The builds that run on the target and could take the place of `build`, the nearest first."""
    fitting = [each for each in candidates(db, available, target) if each.objection is None]
    wanted = build.accelerator if build.toolkit or not target.gpus else UNKNOWN
    fitting.sort(key=lambda each: preference(db, each, wanted, is_dated=True), reverse=True)
    fitting.sort(
        key=lambda each: (each.needs_ptx, releases_between(build.version, each.build.version))
    )
    return fitting


def end_of_the_tables(db: Database) -> str:
    last = db.releases.newest.series
    return (
        f"envfix's database ends at torch {last}: `envfix db update URL` installs a later edition"
    )


def releases_between(first: str, second: str) -> int:
    """How many releases of torch the two versions are apart."""
    return abs(_position(first) - _position(second))


def _position(number: str) -> int:
    """2.0 came after 1.13."""
    major, minor = major_minor(number)
    return minor if major <= 1 else 14 + 100 * (major - 2) + minor


def _same_major_cuda(first: Accelerator, second: Accelerator) -> bool:
    return isinstance(first, Cuda) and isinstance(second, Cuda) and first.major == second.major


def candidates(
    db: Database, available: Iterable[AvailableBuild], target: Target, near: Stack | None = None
) -> list[Candidate]:
    """In no particular order. Those with an objection are kept, to explain the choice."""
    capabilities = target.capabilities
    wants_tegra = bool(capabilities) and all(_is_embedded(db, each) for each in capabilities)
    groups: dict[tuple[TorchBuild, bool], list[Package]] = {}
    for offered in available:
        package = offered.package
        build = torch_build(db, package, target.platform, tegra=offered.tegra)
        if version(build.version) < OLDEST_TORCH or (offered.tegra and not wants_tegra):
            continue
        is_right_kind = bool(build.toolkit) if target.gpus else build.accelerator == CPU
        # PyPI's CUDA wheel also runs on the CPU, if nothing else is to be had.
        if is_right_kind or _is_on_pypi(db, package, target):
            groups.setdefault((build, package.origin == PYPI), []).append(package)
    kept = set(near.named(CONDA_TORCH)) if near else set()
    return [
        replace(judge(db, build, packages, target), is_near=not kept.isdisjoint(packages))
        for (build, _), packages in groups.items()
    ]


def judge(db: Database, build: TorchBuild, packages: list[Package], target: Target) -> Candidate:
    if target.gpus_unknown and build.archs:
        current = [arch.compute_capability for arch in db.gpus.architectures if arch.current]
        covered = [each for each in current if db.gpus.coverage(build.archs, each) == "kernels"]
        target = target.with_gpus(covered)
    is_wheel, release = packages[0].origin == PYPI, db.releases.of(build.version)
    findings = []
    for host in target.hosts:
        findings += build_findings(db, host, build)
        findings += ptx_findings(db, host, build, is_wheel=is_wheel)
        if is_wheel and release and release.wheel_glibc:
            findings += glibc_lacking(db, release.wheel_glibc, host, "its wheel")
    return Candidate(
        build=build,
        packages=tuple(packages),
        target=target,
        findings=tuple(findings),
        on_pypi=_is_on_pypi(db, packages[0], target),
    )


def _is_on_pypi(db: Database, package: Package, target: Target) -> bool:
    release = db.releases.of(package.version)
    if package.origin != PYPI or release is None:
        return False
    cuda = release.cuda_on_pypi(target.platform)
    return cuda is not None and package.cuda == cuda


def _is_embedded(db: Database, capability: str) -> bool:
    architecture = db.gpus.architecture(capability)
    return architecture is not None and architecture.embedded
