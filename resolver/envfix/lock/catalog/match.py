"""Which entries fit a target, and which of those answers a request. Nothing is solved here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envfix.advice.builds import TorchBuild
from envfix.advice.database import CONDA_TORCH, Database
from envfix.advice.fit import build_findings, library_range, torch_build
from envfix.advice.needs import Needs
from envfix.lock.candidates import Candidate, Preference, judge, preference
from envfix.lock.catalog.entry import Entry
from envfix.lock.choice import Reason, Rejection
from envfix.lock.target import Target
from envfix.stack.accelerator import CPU, Cuda
from envfix.stack.model import Package
from envfix.versions import version


@dataclass(frozen=True)
class Fit:
    """An entry, judged for a target."""

    entry: Entry
    candidate: Candidate
    objection: Rejection | None = None


def judged(
    db: Database, entries: Sequence[Entry], target: Target, allowed: Sequence[str] = ()
) -> list[Fit]:
    """The entries of the target's platform and kind, best first, judged by today's database."""
    fits = [
        _judge(db, entry, target, allowed)
        for entry in entries
        if entry.platform == target.platform and (entry.archs is None) == (target.gpus == 0)
    ]
    our_gpus = {gpu.name for host in target.hosts for gpu in host.gpus}

    def entry_preference(fit: Fit) -> Preference:
        tried_on = {name for proof in fit.entry.proofs for name in proof.gpus}
        return preference(db, fit.candidate)._replace(
            was_tried_on_these_gpus=bool(tried_on & our_gpus),
            was_tried_on_a_gpu=bool(tried_on),
            smallness=-len(fit.entry.files),
        )

    return sorted(fits, key=entry_preference, reverse=True)


def _judge(db: Database, entry: Entry, target: Target, allowed: Sequence[str]) -> Fit:
    build = replace(torch_build(db, entry.torch, entry.platform), archs=entry.archs, verified=True)
    candidate = judge(db, build, [entry.torch], target)
    needs = Needs(entry.platform, entry.floors.get("glibc"), entry.floors.get("kernel"))
    assessment = candidate.target.assess(db, entry.stack, build, needs)
    # Even a warning counts here: a stack that runs through PTX is not the one that was verified.
    if misfits := [*assessment.unmet_needs, *assessment.misfits]:
        rejection = Rejection(candidate, Reason.MISFIT, misfits[0].evidence[0])
    elif bugs := assessment.known_bugs(allowed):
        rejection = Rejection(candidate, Reason.ADVISORY, str(bugs[0]), bugs[0].advisory.id)
    else:
        return Fit(entry, candidate)
    return Fit(entry, candidate, replace(rejection, catalog_entry=entry.name))


def answering(
    db: Database, fits: Sequence[Fit], target: Target, specs: Sequence[str]
) -> Fit | None:
    """The best entry that satisfies `specs` as it is."""
    basics, extras = _basics_and_extras(db, specs)
    suitable = [fit for fit in _usable(fits, target, specs) if _meets(fit.entry, basics)]
    for fit in suitable:
        # An older torch is not worth taking for a package that it merely happens to bring.
        was_built_for_them = set(map(_name, extras)) <= set(map(_name, fit.entry.recipe.specs))
        if (fit is suitable[0] or was_built_for_them) and _meets(fit.entry, extras):
            return fit
    return None


def nearest(db: Database, fits: Sequence[Fit], target: Target, specs: Sequence[str]) -> Fit | None:
    """The entry for the solver to stay close to."""
    basics, _ = _basics_and_extras(db, specs)
    usable = _usable(fits, target, specs)
    suitable = [fit for fit in usable if _meets(fit.entry, basics)]
    return answering(db, fits, target, specs) or next(iter(suitable or usable), None)


def _basics_and_extras(db: Database, specs: Sequence[str]) -> tuple[list[str], list[str]]:
    """The specs of Python, torch and its companions, and the others."""
    basics = [spec for spec in specs if _name(spec) in {"python", *db.torch_family}]
    return basics, [spec for spec in specs if spec not in basics]


def _usable(fits: Sequence[Fit], target: Target, specs: Sequence[str]) -> list[Fit]:
    """Those that fit the target and have a torch that `specs` allow."""
    torch_specs = [spec for spec in specs if _name(spec) == CONDA_TORCH]
    usable = [fit for fit in fits if not fit.objection and _meets(fit.entry, torch_specs)]
    if usable and target.gpus_unknown:  # no package is worth GPUs that another stack would cover
        widest = len(usable[0].candidate.target.capabilities)
        return [fit for fit in usable if len(fit.candidate.target.capabilities) == widest]
    return usable


def _name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec.rpartition("::")[2].strip(), maxsplit=1)[0].lower()


def _meets(entry: Entry, specs: Sequence[str]) -> bool:
    return all(
        any(_is_met(spec, package) for package in entry.stack.named(_name(spec))) for spec in specs
    )


def _is_met(spec: str, package: Package) -> bool:
    """`name` and `name 1.2.*` are read here: importing conda's parser would double the time."""
    if plain := re.fullmatch(r"[\w.-]+(?: ([0-9]+(?:\.[0-9]+)*)\.\*)?", spec):
        return not plain[1] or f"{package.version}.".startswith(f"{plain[1]}.")
    from envfix.lock.backends.matchspec import spec_allows

    return spec_allows(spec, package)


def newer_torch(db: Database, fit: Fit, specs: Sequence[str]) -> str | None:
    """The newest release above the entry's that the pins allow, and that suits the target."""
    target, python = fit.candidate.target, fit.entry.stack.named("python")[0]
    newest_first = sorted(db.releases.releases, key=lambda release: version(release.series))[::-1]
    for release in newest_first:
        if version(release.series) <= version(fit.entry.torch.version):
            break
        torch = Package(CONDA_TORCH, release.series)
        if not all(_is_met(spec, torch) for spec in specs if _name(spec) == CONDA_TORCH):
            continue
        if "python" in map(_name, specs) and version(python.version) < version(
            release.oldest_python
        ):
            continue
        for cuda in db.drivers.paired:
            if archs := db.conda_builds.archs(torch, cuda, target.platform):
                build = TorchBuild(release.series, accelerator=Cuda(cuda), archs=archs)
                if fit.candidate.build.accelerator == CPU or _suits(db, build, target):
                    return release.series
    return None


def _suits(db: Database, build: TorchBuild, target: Target) -> bool:
    for library in db.libraries.libraries.values():
        versions = library_range(db, library, build.toolkit or "", target.capabilities)
        if versions is not None and not versions.alternatives:
            return False
    return not any(build_findings(db, host, build) for host in target.hosts)
