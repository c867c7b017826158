"""Which entries fit a target, and which of those answers a request. No network and no solver is involved."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envfix.advice.builds import CPU, TorchBuild
from envfix.advice.conditions import Match
from envfix.advice.database import Database
from envfix.advice.fit import build_findings, driver_findings, library_findings, library_range, torch_build
from envfix.lock.candidates import Candidate, judge, rank
from envfix.lock.catalog.entry import Entry
from envfix.lock.target import Target
from envfix.stack.model import Package
from envfix.versions import version


@dataclass(frozen=True)
class Fit:
    entry: Entry
    candidate: Candidate
    matches: tuple[Match, ...] = ()
    objection: str | None = None


def judged(db: Database, entries: Sequence[Entry], target: Target, allowed: Sequence[str] = ()) -> list[Fit]:
    """The entries of the target's platform and kind, best first, each judged by today's database."""
    fits = [
        _judge(db, entry, target, allowed)
        for entry in entries
        if entry.platform == target.platform and (entry.archs is None) == (target.gpus == 0)
    ]
    ours = {gpu.name for host in target.hosts for gpu in host.gpus}

    def order(fit: Fit) -> tuple[object, ...]:
        tried_on = {name for proof in fit.entry.proofs for name in proof.gpus}
        return rank(db, fit.candidate)[:4], bool(tried_on & ours), bool(tried_on), -len(fit.entry.files)

    return sorted(fits, key=order, reverse=True)


def _judge(db: Database, entry: Entry, target: Target, allowed: Sequence[str]) -> Fit:
    build = replace(torch_build(db, entry.torch, entry.platform), archs=entry.archs, verified=True)
    candidate = judge(db, build, [entry.torch], target)
    target = candidate.target
    for part, floor in entry.floors.items():
        if (oldest := target.oldest(part)) and version(oldest) < version(floor):
            return Fit(entry, candidate, objection=f"needs {part} {floor}, and the target has {oldest}")
    misfits = [finding for host in target.hosts for finding in driver_findings(db, host)]
    misfits += candidate.findings
    misfits += [one for host in target.hosts for one in library_findings(db, host, entry.stack, build, target.gpus)]
    if misfits:
        return Fit(entry, candidate, objection=misfits[0].evidence[0])
    found = target.matches(db, entry.stack)
    for match in found:
        if match.rules_out and match.advisory.id not in allowed:
            return Fit(entry, candidate, objection=str(match))
    return Fit(entry, candidate, found)


def select(db: Database, fits: Sequence[Fit], target: Target, specs: Sequence[str]) -> tuple[Fit | None, bool]:
    """The entry that answers `specs`, and True; or else the one for the solver to stay near, and False."""
    family = {"pytorch", "python", *db.releases.companions()}
    usable = [fit for fit in fits if not fit.objection]
    usable = [fit for fit in usable if _meets(fit.entry, [one for one in specs if _name(one) == "pytorch"])]
    if target.gpus_unknown:  # no other wish is worth GPUs that a known stack would cover
        widest = len(usable[0].candidate.target.capabilities) if usable else 0
        usable = [fit for fit in usable if len(fit.candidate.target.capabilities) == widest]
    extras = [spec for spec in specs if _name(spec) not in family]
    suitable = [fit for fit in usable if _meets(fit.entry, [spec for spec in specs if spec not in extras])]
    for fit in suitable:
        # An older torch is not worth taking for a package that it merely happens to bring.
        is_meant = fit is suitable[0] or set(map(_name, extras)) <= set(map(_name, fit.entry.recipe.specs))
        if is_meant and _meets(fit.entry, extras):
            return fit, True
    return next(iter(suitable or usable), None), False


def _name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec.rpartition("::")[2].strip(), maxsplit=1)[0].lower()


def _meets(entry: Entry, specs: Sequence[str]) -> bool:
    return all(any(_is_met(spec, package) for package in entry.stack.named(_name(spec))) for spec in specs)


def _is_met(spec: str, package: Package) -> bool:
    """The commonest forms are read here, because importing conda's parser takes as long as all the rest."""
    if plain := re.fullmatch(r"[\w.-]+(?: ([0-9]+(?:\.[0-9]+)*)\.\*)?", spec):
        return not plain[1] or f"{package.version}.".startswith(f"{plain[1]}.")
    from envfix.lock.backends.matchspec import spec_allows

    return spec_allows(spec, package)


def newer_torch(db: Database, fit: Fit, specs: Sequence[str]) -> str | None:
    """The newest release beyond the entry's that the pins allow, and that conda-forge builds for the target."""
    target, python = fit.candidate.target, fit.entry.stack.named("python")[0]
    for release in sorted(db.releases.releases, key=lambda release: version(release.series), reverse=True):
        if version(release.series) <= version(fit.entry.torch.version):
            break
        torch = Package("pytorch", release.series)
        if not all(_is_met(spec, torch) for spec in specs if _name(spec) == "pytorch"):
            continue
        if "python" in map(_name, specs) and version(python.version) < version(release.oldest_python):
            continue
        known = {cuda: db.conda_builds.archs(torch, cuda, target.platform) for cuda in db.drivers.paired}
        builds = [TorchBuild(release.series, cuda, archs) for cuda, archs in known.items() if archs]
        if any(fit.candidate.build.cuda == CPU or _suits(db, build, target) for build in builds):
            return release.series
    return None


def _suits(db: Database, build: TorchBuild, target: Target) -> bool:
    ranges = (library_range(db, one, build.cuda or "", target.capabilities) for one in db.libraries.libraries.values())
    has_libraries = all(versions is None or versions.alternatives for versions in ranges)
    return has_libraries and not any(build_findings(db, host, build) for host in target.hosts)
