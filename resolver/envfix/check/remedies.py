"""Works out the smallest change that escapes a finding."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from envfix.check.relock import HostFiles, relock
from envfix.host.model import Host
from envfix.knowledge.actions import Action, CondaInstall, PipInstall
from envfix.knowledge.builds import TorchBuild
from envfix.knowledge.conditions import Match
from envfix.knowledge.database import Database
from envfix.packages.accelerator import Cpu, Cuda, wheel_tag
from envfix.packages.stack import PYPI, Package, Stack
from envfix.packages.versions import NEWEST_GLIBC, Range, major_minor, version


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
    if library := match.advisory.measured_library:
        # The library was seen to work with another partner. But torch is too much to replace.
        partner = next(name for name in match.condition.packages if name != library)
        name = library if partner == "torch" else partner
        package = db.packages_of(stack, name)[0]
        return [install(package, package.name + ways_out(db, stack, match, name)[0])]
    for name, affected in match.condition.packages.items():
        package = db.packages_of(stack, name)[0]
        if affected.build_number is None and (
            versions := nearest_outside(package, affected.version)
        ):
            return [install(package, package.name + versions)]
    return []


def ways_out(db: Database, stack: Stack, match: Match, name: str) -> list[str]:
    """The ranges to which one package of a match may move, the best first.

    A measured range ends where the trials did, or where another error begins. So the package moves
    only towards the releases that worked, and past all that was measured to be as bad.
    """
    if not match.advisory.measured_library:
        package = db.packages_of(stack, name)[0]
        return ranges_outside(package, match.condition.packages[name].version)
    other = next(each for each in match.condition.packages if each != name)
    others_version = db.packages_of(stack, other)[0].version
    too_old, too_new = [], []
    for advisory in db.advisories_by_package[name]:
        if advisory.measured_library and advisory.severity in ("error", match.advisory.severity):
            for ranges in (condition.packages for condition in advisory.when):
                if other in ranges and others_version in ranges[other].version:
                    bounds = [bound for _, bound in ranges[name].version.alternatives[0]]
                    if _is_first(name, ranges):
                        too_old.append(bounds[-1])
                    else:
                        too_new.append(bounds[0])
    too_old.sort(key=version, reverse=True)
    too_new.sort(key=version)
    if _is_first(name, match.condition.packages):
        too_new = [bound for bound in too_new if version(bound) > version(too_old[0])]
    else:
        too_old = [bound for bound in too_old if version(bound) < version(too_new[0])]
    terms = [f">{bound}" for bound in too_old[:1]] + [f"<{bound}" for bound in too_new[:1]]
    return [",".join(terms)]


def _is_first(name: str, names: Iterable[str]) -> bool:
    return name == next(iter(names))


def ranges_outside(package: Package, affected: Range) -> list[str]:
    """The ways out of the affected versions: those above the package's first, then those below."""
    terms = next(terms for terms in affected.alternatives if package.version in Range((terms,)))
    above, below = [], []
    for operator, bound in terms:
        if operator in ("<", "<=", "=="):
            versions = f">={bound}" if operator == "<" else f">{bound}"
            major, minor = major_minor(package.version)
            # Another series of Python would need every other package installed again.
            if package.name == "python" and major_minor(bound) == (major, minor):
                versions += f",<{major}.{minor + 1}"
            above.append(versions)
        if operator in (">=", ">", "=="):
            below.append(f"<={bound}" if operator == ">" else f"<{bound}")
    return [*above, *below]


def nearest_outside(package: Package, affected: Range) -> str | None:
    return next(iter(ranges_outside(package, affected)), None)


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
    # These judge with `assess`, which calls this function.
    from envfix.check.candidates import nearest_torches, official_wheels
    from envfix.check.target import NodeKind, Target

    kinds = (NodeKind(replace(host, glibc=host.glibc or NEWEST_GLIBC)) for host in hosts)
    target = Target(tuple(kinds), gpus or 1)
    python = next((each.version for each in stack.named("python")), None)
    for candidate in nearest_torches(db, build, official_wheels(db, python), target):
        release, cuda = db.releases.of(candidate.build.version), candidate.build.accelerator
        if release is None or not candidate.build.verified or not isinstance(cuda, Cuda):
            continue
        is_same = build.version in release.torch
        number = build.version if is_same else release.series
        specs = [f"torch=={number}" if is_same else f"torch=={number}.*"]
        for name, versions in release.companions.items():
            if stack.named(name):
                specs.append(f"{name}{versions}")
        return [install_wheels(db, number, cuda, specs)]
    return []
