"""The ways out of a failed import that no metadata explains. `up` has the same ideas."""

from collections.abc import Iterator

from envfix.burnin.requirements.outcome import ImportResults
from envfix.knowledge.observations import observed
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.model import Lock
from envfix.lock.pins import Pins
from envfix.lock.request import Request
from envfix.repair.case import Case
from envfix.repair.model import Demand, Problem, Remedy
from envfix.repair.remedies.imports import Proposal, Proposer


def guesses(case: Case, tried: ImportResults) -> Iterator[Problem]:
    """`case` is the environment as it was when `tried` was made."""
    platform = case.target.platform
    proposer = Proposer(
        case.db,
        Lock(platform, ()),
        tried.environment,
        Pins(case.db, Request(), platform),
        PypiReleases(platform, case.glibc, offline=case.offline),
        installed=case.survey.stack,
    )
    for name, failure in tried.failures.items():
        ways = [way for each in proposer.proposals(name, failure) if (way := _way(case, each))]
        if ways:
            finding = observed("requirement-fails", [f"{name}: {failure.summary}"])
            yield Problem(finding, tuple(ways), is_ranked=True)


def _way(case: Case, proposal: Proposal) -> Remedy | None:
    steps = []
    for repair in proposal.repairs:
        if repair.name == "python" or (repair.is_conda and not case.environment.conda_records):
            return None
        if repair.is_conda:
            steps.append(Demand("move", repair.name, True, repair.versions))
        else:
            steps.append(case.moving(repair.name, repair.versions))
    return Remedy(tuple(steps))
