"""Judges a stack against a target, without running anything."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from envfix.advice.builds import CPU, TorchBuild
from envfix.advice.conditions import Situation, match_of, matches
from envfix.advice.consistency import inconsistencies
from envfix.advice.database import Database
from envfix.advice.facts import facts_of
from envfix.advice.finding import Finding, Skipped, ranked
from envfix.advice.fit import build_in, stack_fit
from envfix.advice.remedies import escape_command, rebuild_command
from envfix.host.model import Host
from envfix.stack.model import PYPI, Package, Stack
from envfix.text import join_names
from envfix.versions import major_minor

_NEWEST_PYTHON = 20


@dataclass(frozen=True)
class Judgement:
    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...]


def check(
    db: Database, stack: Stack, hosts: Sequence[Host], gpus: int | None, environ: Mapping[str, str] | None
) -> Judgement:
    findings: list[Finding] = []
    skipped: list[Skipped] = []
    for host in {repr(replace(host, hostname=None)): host for host in hosts}.values():
        count = len(host.gpus) if gpus is None else gpus
        situation = Situation(facts_of(host, gpus), stack, environ)
        found = [
            replace(match.finding(), command=escape_command(db, stack, match))
            for match in matches(db, situation)
            if not match.advisory.needs_evidence
        ]
        if build := build_in(db, stack, host.platform):
            misfits, unjudged = stack_fit(db, host, stack, count)
            misfits += _unasked_for(db, host, build, gpus)
            command = rebuild_command(db, host, stack, build) if misfits else None
            found = [*found, *(replace(one, command=command) for one in misfits), *inconsistencies(db, stack, build)]
            skipped += [*unjudged, *_unseen_gpus(host, build, gpus), *_unseen_python(db, situation, build)]
        where = f"{host.hostname}: " if len(hosts) > 1 and host.hostname else ""
        findings += [replace(one, evidence=tuple(where + line for line in one.evidence)) for one in found]
    if not db.packages_of(stack, "torch"):
        skipped.append(Skipped("torch", "the environment has no torch, or its version is not shown"))
    return Judgement(ranked(findings), tuple(dict.fromkeys(skipped)))


def _unasked_for(db: Database, host: Host, build: TorchBuild, gpus: int | None) -> list[Finding]:
    """What contradicts --gpus N, or a driver that is given without its GPUs."""
    if gpus and build.cuda == CPU and not host.gpus:
        return [db.advisories["cpu-only-torch"].finding([f"{build} cannot use the {gpus} GPUs asked for"])]
    if gpus and host.gpus and host.gpus[0].uuid and len(host.usable_gpus) < gpus:
        return [db.advisories["too-few-gpus"].finding([f"{gpus} GPUs wanted, and {len(host.usable_gpus)} usable"])]
    return []


def _unseen_gpus(host: Host, build: TorchBuild, gpus: int | None) -> Iterator[Skipped]:
    if gpus == 0 or build.cuda == CPU or host.driver_broken:
        return
    how = "give --host, or --gpu-model and --driver, or add the output of nvidia-smi to the text"
    if not host.gpus:
        yield Skipped("GPU support", f"no GPU is known for {build}; {how}")
    elif not host.driver:
        yield Skipped("driver support", f"the driver's version is not known; {how}")


def _unseen_python(db: Database, situation: Situation, build: TorchBuild) -> Iterator[Skipped]:
    """pip does not list Python itself. That matters only if some Python that this torch runs on has a fatal bug."""
    if situation.stack.named("python"):
        return
    release = db.releases.of(build.version)
    oldest = major_minor(release.oldest_python)[1] if release else 0
    fatal = [one for one in db.advisories.values() if one.severity == "error" and one.proven and not one.needs_evidence]
    at_stake = {
        advisory.id
        for minor in range(oldest, _NEWEST_PYTHON)
        for advisory in fatal
        if advisory.kind == "version-bug"
        and (match := match_of(db, advisory, _with_python(situation, f"3.{minor}.0")))
        and "python" in match.condition.packages
    }
    if at_stake:
        yield Skipped(
            join_names(sorted(at_stake)), "Python's version is not shown; add the output of `python --version`"
        )


def _with_python(situation: Situation, number: str) -> Situation:
    return replace(situation, stack=Stack((Package("python", number), *situation.stack.packages)))


def drift(locked: Stack, installed: Stack) -> list[Finding]:
    """How an environment differs from its lock."""

    def label(package: Package) -> str:
        return f"{package} {package.build}" if package.build else f"{package} from pip"

    differences = []
    for package in locked.packages:
        found = installed.named(*(("torch",) if package.name == "pytorch" else ()), package.name)
        if package.origin != PYPI and any(one.origin == PYPI for one in locked.named(package.name)):
            found = [
                one for one in found if one.origin != PYPI
            ]  # such as ninja, a program from conda and a module from pip
        if not found:
            differences.append(f"{package} is missing")
        elif found[0].build != package.build or package.version not in (found[0].version, "0"):  # "0": from git
            differences.append(f"{label(found[0])} is installed, and {label(package)} is locked")
    names = {"torch", *(package.name for package in locked.packages)}
    added = join_names(str(package) for package in installed.packages if package.name not in names)
    remedy = "`envfix install LOCK -p PREFIX` restores the locked packages. To keep a change, lock again with it."
    findings = []
    if differences:
        rest = [f"and {len(differences) - 10} more"] * (len(differences) > 10)
        summary = "The environment differs from its lock."
        findings.append(Finding("lock-drift", "drift", "error", "certain", summary, (*differences[:10], *rest), remedy))
    if added:
        summary = "The environment has packages that the lock lacks."
        findings.append(Finding("lock-additions", "drift", "warning", "certain", summary, (added,), remedy))
    return findings
