"""Decides on the repair, from what the examination and the failed imports show."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from envfix.burnin.requirements.importing import ImportFailure
from envfix.environment.search_path import PathOrigin
from envfix.environment.survey import survey
from envfix.install import preload
from envfix.knowledge.conditions import Match
from envfix.knowledge.finding import Finding, errors_among
from envfix.knowledge.imports import known
from envfix.repair.case import Case
from envfix.repair.model import Problem, Repair
from envfix.repair.prefix_planner.search import NoRepair, smallest_repair
from envfix.repair.remedies import symptoms

_MOST_ONE_BY_ONE = 10
_OLD_CXX_RUNTIME = "libstdcxx-glibcxx-too-old"


def revealing_imports(matches: Sequence[Match]) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = {}
    for match in matches:
        for name, targets in known().revealed_by.get(match.advisory.id, {}).items():
            found[name] = (*found.get(name, ()), *targets)
    return found


@dataclass(frozen=True)
class Evidence:
    """What running the environment has shown."""

    failures: Mapping[str, ImportFailure]
    findings: Sequence[Finding]
    has_failed_burn_in: bool = False
    learnt: tuple[Problem, ...] = ()  # from the imports that failed after an earlier repair

    @property
    def failing(self) -> list[str]:
        return [*self.failures, *(("torch", "numpy") if self.has_failed_burn_in else ())]


def plan(case: Case, environ: Mapping[str, str], evidence: Evidence) -> tuple[Case, Repair]:
    """The case comes back as it is to be repaired: perhaps with the user site last."""
    former_place = case.examination.former_place
    if former_place and case.environment.conda_records:
        raise NoRepair(f"it was made in {former_place}, and conda's packages cannot be moved")
    user_site_last = _user_site_is_in_the_way(case, evidence.failing)
    if user_site_last:
        case = replace(case, survey=survey(case.survey.prefix, environ, user_site_last=True))
    certain = list(symptoms.of_files(case))
    likely = [*symptoms.of_imports(case, evidence.failures), *evidence.learnt]
    shown = _shown_advisories(evidence)
    repair = _mending_most(case, certain, likely, shown)
    if _OLD_CXX_RUNTIME in shown and preload.is_due(case.survey.prefix):
        repair = replace(repair, preload=True)
    return case, replace(repair, user_site_last=user_site_last, former_place=former_place)


def _mending_most(
    case: Case, certain: list[Problem], likely: list[Problem], shown: set[str]
) -> Repair:
    """A conflict that cannot be settled is no reason to leave the rest as it is."""
    if likely:
        with contextlib.suppress(NoRepair):
            return smallest_repair(case, [*certain, *likely], shown)
    taken, repair = certain, smallest_repair(case, certain, shown)
    for trouble in likely[:_MOST_ONE_BY_ONE] if len(likely) > 1 else ():
        with contextlib.suppress(NoRepair):
            repair = smallest_repair(case, [*taken, trouble], shown)
            taken = [*taken, trouble]
    return repair


def _shown_advisories(evidence: Evidence) -> set[str]:
    failed = {failure.target for failure in evidence.failures.values()}
    revealed = {
        name
        for name, by_package in known().revealed_by.items()
        if any(failed.intersection(targets) for targets in by_package.values())
    }
    return revealed | {finding.id for finding in errors_among(evidence.findings)}


def _user_site_is_in_the_way(case: Case, failing: Sequence[str]) -> bool:
    places = case.survey.places
    sources = [place.source for place in places]
    if PathOrigin.USER_SITE not in sources or PathOrigin.OWN not in sources:
        return False
    if sources.index(PathOrigin.OWN) < sources.index(PathOrigin.USER_SITE):
        return False
    user_site = places[sources.index(PathOrigin.USER_SITE)].folder
    there = {each.name for each in case.survey.intruders if each.place.folder == user_site}
    is_behind_a_failure = bool(there & case.dependencies.below(*failing))
    return user_site in case.examination.harmful_folders or is_behind_a_failure
