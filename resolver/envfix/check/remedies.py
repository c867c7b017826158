"""Works out the smallest change that escapes a finding."""

from collections.abc import Sequence

from envfix.check.fit import build_findings, torch_build
from envfix.check.relock import HostFiles, relock
from envfix.host.model import Host
from envfix.knowledge.actions import Action, CondaInstall, PipInstall
from envfix.knowledge.builds import TorchBuild, TorchRelease
from envfix.knowledge.conditions import Match
from envfix.knowledge.database import Database
from envfix.packages.accelerator import Cpu, Cuda, wheel_tag
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import Range, major_minor, version


def install(package: Package, spec: str, *, reinstall: bool = False) -> Action:
    """Installs `spec` with the tool that installed `package`."""
    is_bare = package.build is None and package.origin is None
    if package.origin == PYPI or (is_bare and package.name != "python"):
        return PipInstall((spec,), reinstall=reinstall)
    channel = None if package.origin == "defaults" else package.origin
    return CondaInstall((spec,), reinstall=reinstall, channel=channel)


def install_wheels(
    db: Database, torch: str, accelerator: Cpu | Cuda, specs: Sequence[str]
) -> Action:
    """PyPI has one variant of each release. The others are on PyTorch's own index."""
    release = db.releases.of(torch)
    if release and accelerator == Cuda(release.pypi_cuda):
        return PipInstall(tuple(specs), reinstall=True)
    return PipInstall(tuple(specs), reinstall=True, torch_backend=wheel_tag(accelerator))


def escape(db: Database, stack: Stack, match: Match) -> list[Action]:
    """Moves the first package of a version bug to the nearest version that does not have it."""
    if match.advisory.kind != "version-bug":
        return []
    for name, affected in match.condition.packages.items():
        package = db.packages_of(stack, name)[0]
        if affected.build_number is None and (
            versions := nearest_outside(package, affected.version)
        ):
            return [install(package, package.name + versions)]
    return []


def nearest_outside(package: Package, affected: Range) -> str | None:
    """The versions above the affected ones, or else those below."""
    terms = next(terms for terms in affected.alternatives if package.version in Range((terms,)))
    for operator, bound in terms:
        if operator in ("<", "<=", "=="):
            above = f">={bound}" if operator == "<" else f">{bound}"
            major, minor = major_minor(package.version)
            # Another series of Python would need every other package installed again.
            if package.name == "python" and major_minor(bound) == (major, minor):
                return f"{above},<{major}.{minor + 1}"
            return above
    for operator, bound in terms:
        if operator in (">=", ">"):
            return f"<{bound}" if operator == ">=" else f"<={bound}"
    return None


def other_torch(
    db: Database,
    stack: Stack,
    build: TorchBuild,
    hosts: Sequence[Host],
    gpus: int | None,
    host_files: HostFiles | None = None,
) -> list[Action]:
    """For a torch that does not fit: the nearest wheel that fits all hosts, or a new lock."""
    if db.packages_of(stack, "torch")[0].origin != PYPI:
        action = relock(db, stack, hosts, gpus, host_files)
        return [action] if action else []
    for release in _nearest_releases(db, build.version):
        is_same = build.version in release.torch
        number = build.version if is_same else release.series
        newest_first = sorted(release.wheel_cudas, key=version, reverse=True)
        for cuda in sorted(newest_first, key=lambda cuda: cuda != release.pypi_cuda):
            if _wheel_fits(db, Package("torch", number, origin=PYPI, cuda=cuda), hosts):
                specs = [f"torch=={number}" if is_same else f"torch=={number}.*"]
                for name, versions in release.companions.items():
                    if stack.named(name):
                        specs.append(f"{name}{versions}")
                return [install_wheels(db, number, Cuda(cuda), specs)]
    return []


def _wheel_fits(db: Database, wheel: Package, hosts: Sequence[Host]) -> bool:
    for host in hosts:
        build = torch_build(db, wheel, host.platform)
        if not build.verified or build_findings(db, host, build):
            return False
    return True


def _nearest_releases(db: Database, torch: str) -> list[TorchRelease]:
    """torch's own release first, and of two that are equally near, the newer."""
    releases = db.releases.releases
    own = db.releases.of(torch)
    start = releases.index(own) if own else len(releases)
    order = sorted(range(len(releases)), key=lambda index: (abs(index - start), -index))
    return [releases[index] for index in order]
