"""The one source of remedies: from what an attempt has shown to its problems."""

from collections.abc import Iterator

from envfix.base.errors import BuildFailed, CompileFailed
from envfix.burnin.requirements.importing import OWN_COMMAND
from envfix.environment.reader import Environment
from envfix.install.plan import InstallRequest, PrefixChange
from envfix.knowledge.database import Database
from envfix.lock import reuse
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.model import Lock
from envfix.lock.pins import Pins
from envfix.repair.examined import ExaminedPrefix
from envfix.repair.model import Problem, Remedy, RepairAttempt
from envfix.repair.remedies import symptoms
from envfix.repair.remedies.builds import other_releases
from envfix.repair.remedies.damage import damage_below
from envfix.repair.remedies.findings import with_newer_torch
from envfix.repair.remedies.imports import ImportRemedies
from envfix.repair.trials import Trials


def problems_of(
    db: Database,
    attempt: RepairAttempt[InstallRequest] | RepairAttempt[PrefixChange],
    environment: Environment,
    releases: PypiReleases,
    made_from: Lock | ExaminedPrefix,
    pins: Pins | None = None,
    *,
    relax: bool = False,
    trials: Trials | None = None,
) -> Iterator[Problem]:
    """In the order in which to mend them. `environment` holds the attempt, if it was installed.

    A lock's packages have been solved together, so their metadata is looked into only for a prefix.
    """
    lock = made_from if isinstance(made_from, Lock) else None
    error, proof = attempt.error, attempt.proof
    if error:
        if lock and isinstance(error, BuildFailed) and not isinstance(error, CompileFailed):
            demands = other_releases(db, lock, error.package, None if relax else pins, releases)
            remedies = tuple(Remedy((demand,)) for demand in demands)
            yield Problem("build", f"{error.package} does not build", remedies)
        return

    stack = made_from.survey.stack if isinstance(made_from, ExaminedPrefix) else made_from.stack
    tried_in = proof.imports.environment if proof.imports else environment
    source = ImportRemedies(db, tried_in, stack, releases, lock, pins, trials)
    by_package = {}
    for name, failure in proof.failures.items():
        called = source.requirement(name, failure) if name == OWN_COMMAND else None
        by_package[tried_in.pypi_name(called) if called else name] = failure
    failing = [*by_package, "torch"] if proof.stack_errors else list(by_package)
    yield from damage_below(db, environment, failing)
    if isinstance(made_from, ExaminedPrefix):
        yield from symptoms.of_imports(made_from, by_package)
    problems = []
    for name, failure in proof.failures.items():
        remedies = tuple(source.remedies(name, failure))
        if isinstance(made_from, ExaminedPrefix) and trials:
            remedies = with_newer_torch(made_from, failure, remedies)
        # What another torch leaves of a failure, the next round shows.
        ends_with = ("torch",) if "torch" in failure.summary else ()
        problems.append(Problem("import", f"{name}: {failure.summary}", remedies, name, ends_with))
    yield from sorted(problems, key=lambda each: not (each.remedies and each.remedies[0].torch))
    if lock and (culprit := reuse.blamed(db, lock, proof.stack_errors)):
        description = f"The burn-in failed on {culprit} ({proof.stack_errors[0].cause})"
        yield Problem("stack", description, (Remedy(avoid=culprit),))
