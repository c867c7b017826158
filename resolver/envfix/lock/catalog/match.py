"""Which entries fit a target, and which of those answers a request. Nothing is solved here."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envfix.check.candidates import (
    A_YEAR,
    AvailableBuild,
    Candidate,
    Preference,
    advisories_of,
    candidates,
    judge,
    preference,
    release_day,
    wheels_of,
)
from envfix.check.fit import library_range, torch_build
from envfix.check.needs import Needs
from envfix.check.target import Target
from envfix.knowledge.builds import TorchRelease
from envfix.knowledge.database import Database
from envfix.lock.catalog.entry import Entry
from envfix.lock.choice import Reason, Rejection
from envfix.lock.request import Request
from envfix.packages.names import CONDA_TORCH
from envfix.packages.stack import Package
from envfix.packages.versions import major_minor, version


@dataclass(frozen=True)
class Fit:
    """An entry, judged for a target."""

    entry: Entry
    candidate: Candidate
    objection: Rejection | None = None


def judged(
    db: Database, entries: Sequence[Entry], target: Target, allowed: Sequence[str] = ()
) -> list[Fit]:
    """The entries of the target's platform and kind, best first, judged by today's database.

    Among those with the same torch, one tried on the target's GPU model comes first, then one tried
    on any GPU, then the smaller.
    """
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


def answering(db: Database, fits: Sequence[Fit], target: Target, specs: Sequence[str]) -> list[Fit]:
    """The entries that satisfy `specs` as they are, best first."""
    basics, extras = _basics_and_extras(db, specs)
    suitable = [fit for fit in _usable(fits, target, specs) if _meets(fit.entry, basics)]
    found = []
    for fit in suitable:
        # An older torch is not worth taking for a package that it merely happens to bring.
        was_built_for_them = set(map(_name, extras)) <= set(map(_name, fit.entry.recipe.specs))
        if (fit is suitable[0] or was_built_for_them) and _meets(fit.entry, extras):
            found.append(fit)
    return found


def nearest(db: Database, fits: Sequence[Fit], target: Target, specs: Sequence[str]) -> Fit | None:
    """The entry whose packages the solver prefers, if it comes to the same torch."""
    basics, _ = _basics_and_extras(db, specs)
    usable = _usable(fits, target, specs)
    suitable = [fit for fit in usable if _meets(fit.entry, basics)]
    return next(iter(answering(db, fits, target, specs) or suitable or usable), None)


def is_outdated(db: Database, fit: Fit, fits: Sequence[Fit], request: Request) -> bool:
    """Whether the solver may find a clearly better torch. A site's own entry never is."""
    if not fit.entry.is_bundled:
        return False
    specs, ours = request.match_specs(), fit.candidate
    pins = [spec for spec in specs if _name(spec) in ("python", CONDA_TORCH)]
    for other in _usable(fits, ours.target, specs):  # a companion does not take torch back
        is_newer = major_minor(other.entry.torch.version) > major_minor(ours.build.version)
        if is_newer and _meets(other.entry, pins):
            return True
    advisories = len(advisories_of(db, ours))
    return any(
        release_day(db, other.build) > release_day(db, ours.build) + A_YEAR
        or (advisories and len(advisories_of(db, other)) < advisories)
        for other in newer_builds(db, fit, request)
    )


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


def newer_builds(db: Database, fit: Fit, request: Request) -> Iterator[Candidate]:
    """The builds in the tables that are above the entry's, suit the target and meet the pins.

    The newest come first.
    """
    target, specs = fit.candidate.target, request.match_specs()
    newest_first = sorted(db.releases.releases, key=lambda release: version(release.series))[::-1]
    for release in newest_first:
        if major_minor(release.series) <= major_minor(fit.entry.torch.version):
            break
        if not _is_allowed(release, fit.entry, specs):
            continue
        builds = _conda_builds(db, release, target.platform)
        if request.torch_from != "conda-forge":
            builds += wheels_of(release)
        for candidate in candidates(db, builds, target):
            is_of_its_kind = bool(candidate.build.toolkit) == bool(target.gpus)
            if is_of_its_kind and candidate.build.verified and _suits(db, candidate):
                yield candidate


def _conda_builds(db: Database, release: TorchRelease, platform: str) -> list[AvailableBuild]:
    """A release with a CUDA build in the table is taken to have one for the CPU too."""
    torch = Package(CONDA_TORCH, release.series)
    cudas = [cuda for cuda in db.drivers.paired if db.conda_builds.archs(torch, cuda, platform)]
    tags = [f"cuda{cuda.replace('.', '')}" for cuda in cudas] + ["cpu"] * bool(cudas)
    return [AvailableBuild(replace(torch, build=f"{tag}_0")) for tag in tags]


def _is_allowed(release: TorchRelease, entry: Entry, specs: Sequence[str]) -> bool:
    """Whether the pins of torch, Python and torch's companions leave room for this release."""
    for spec in specs:
        name = _name(spec)
        if name == CONDA_TORCH and not _is_met(spec, Package(name, release.series)):
            return False
        if name == "python" and spec != name:
            oldest, ours = release.oldest_python, entry.stack.named(name)[0].version
            if version(ours) < version(oldest) and not _is_met(spec, Package(name, oldest)):
                return False
        if name in release.companions and spec.lower() != name:
            first = release.companions[name].alternatives[0][0][1]
            if not _is_met(spec, Package(name, first)):
                return False
    return True


def _suits(db: Database, candidate: Candidate) -> bool:
    cuda, capabilities = candidate.build.toolkit or "", candidate.target.capabilities
    for library in db.libraries.libraries.values() if cuda else ():
        versions = library_range(db, library, cuda, capabilities)
        if versions is not None and not versions.alternatives:
            return False
    return not candidate.findings
