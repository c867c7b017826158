"""Which builds of torch could serve a target, best first. No solver is involved yet."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from envfix.advice.builds import CPU, TorchBuild
from envfix.advice.database import Database
from envfix.advice.finding import Finding
from envfix.advice.fit import build_findings, torch_build
from envfix.lock.model import AvailableBuild
from envfix.lock.target import Target
from envfix.stack.model import PYPI, Package, Stack
from envfix.versions import version

OLDEST_TORCH = (1, 6)  # the burn-in's workload needs it


@dataclass(frozen=True)
class Candidate:
    """The builds of one torch version and CUDA variant. They differ in Python and BLAS, which the solver picks."""

    build: TorchBuild
    packages: tuple[Package, ...]
    target: Target  # on a login node, with the current GPUs that this build covers
    findings: tuple[Finding, ...]
    on_pypi: bool = False  # a wheel of the variant that PyPI has
    is_near: bool = False  # it holds the torch of the stack to stay close to

    @property
    def is_wheel(self) -> bool:
        return self.packages[0].origin == PYPI

    def __str__(self) -> str:
        return f"{self.build}{' wheel' * self.is_wheel}"

    @property
    def objection(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.severity == "error"), None)

    @property
    def needs_ptx(self) -> bool:
        return any(finding.id == "ptx-only-gpu" for finding in self.findings)


def candidates(
    db: Database, offers: Iterable[AvailableBuild], target: Target, near: Stack | None = None
) -> list[Candidate]:
    """Those with an objection are kept, in the place that they would have had, to explain the choice."""
    wants_tegra = all(_embedded(db, one) for one in target.capabilities) and bool(target.capabilities)
    groups: dict[tuple[TorchBuild, bool], list[Package]] = {}
    for offer in offers:
        build = torch_build(db, offer.package, target.platform, tegra=offer.tegra)
        right_kind = build.cuda is not None and (build.cuda == CPU) == (target.gpus == 0)
        right_kind |= _on_pypi(db, offer.package, target)  # it also runs on the CPU, if nothing else is to be had
        if right_kind and version(build.version) >= OLDEST_TORCH and (wants_tegra or not offer.tegra):
            groups.setdefault((build, offer.package.origin == PYPI), []).append(offer.package)
    judged = [judge(db, build, packages, target) for (build, _), packages in groups.items()]
    kept = set(near.named("pytorch") if near else ())
    judged = [replace(one, is_near=not kept.isdisjoint(one.packages)) for one in judged]
    return sorted(judged, key=lambda candidate: rank(db, candidate), reverse=True)


def judge(db: Database, build: TorchBuild, packages: list[Package], target: Target) -> Candidate:
    if target.gpus_unknown and build.archs:
        current = [arch.compute_capability for arch in db.gpus.architectures if arch.current]
        target = target.with_gpus([one for one in current if db.gpus.coverage(build.archs, one) == "kernels"])
    findings = [finding for host in target.hosts for finding in build_findings(db, host, build)]
    return Candidate(build, tuple(packages), target, tuple(findings), _on_pypi(db, packages[0], target))


def _on_pypi(db: Database, package: Package, target: Target) -> bool:
    release = db.releases.of(package.version) if package.origin == PYPI and target.platform == "linux-64" else None
    return release is not None and package.cuda == release.pypi_cuda


def rank(db: Database, candidate: Candidate) -> tuple[object, ...]:
    """Within a torch version: PyPI's variant, the newest CUDA that every driver knows in full, the nearest above."""
    build, cuda = candidate.build, candidate.build.cuda or CPU
    first = (
        not candidate.needs_ptx,
        not candidate.is_wheel,
        len(candidate.target.capabilities),
        version(build.version),
    )
    if cuda == CPU or not candidate.target.gpus:
        return (*first, cuda == CPU)
    drivers = [host for host in candidate.target.hosts if host.driver]
    native = bool(drivers) and all(db.drivers.compiles_ptx(host, cuda) for host in drivers)
    nearness = tuple(part if native else -part for part in (*version(cuda), 0)[:2])
    return (*first, candidate.on_pypi, native, nearness, str(build.archs))


def _embedded(db: Database, capability: str) -> bool:
    architecture = db.gpus.architecture(capability)
    return architecture is not None and architecture.embedded
