"""Tries an environment: the imports of the user's packages, and a burn-in."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import GPU_STAGES, Report
from envfix.burnin.requirements.outcome import ImportResults, ImportTargets
from envfix.burnin.requirements.stage import RequirementsStage
from envfix.burnin.session import burn_in
from envfix.check.conflicts import Dependencies
from envfix.environment.search_path import PathOrigin
from envfix.environment.survey import Survey
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped, errors_among
from envfix.knowledge.imports import known
from envfix.knowledge.translations import among
from envfix.lock.existing.reader import outermost
from envfix.packages.stack import normalised
from envfix.repair.administrator import needs_administrator
from envfix.repair.case import Case
from envfix.repair.prefix_planner.planning import revealing_imports

# Importing these proves nothing of a job, and some of them warn or fail when they are imported.
_TOOLS = ("pip", "setuptools", "wheel", "uv", "conda", "conda-*", "anaconda-*", "*mamba*")


@dataclass(frozen=True)
class Proof:
    report: Report  # with the imports
    failing: frozenset[str]  # the packages that cannot be imported
    errors: tuple[Finding, ...]  # of the burn-in alone


def users_packages(db: Database, survey: Survey) -> list[str]:
    """Those that no other needs, whose imports load the rest, and those that build on torch."""
    dependencies = Dependencies(db, survey)
    own = [name for name, each in survey.in_effect.items() if each.place.source is PathOrigin.OWN]
    own = [
        name
        for name in own
        if not among(name, (*_TOOLS, *known().left_to_torch))
        and not db.translations.why_unwanted(name, conda=False)
    ]

    def needs(name: str) -> list[str]:
        return [normalised(each.name) for each in dependencies.of(name)]

    near_torch = [name for name in own if name in db.torch_family or "torch" in needs(name)]
    return sorted({*outermost(own, needs), *near_torch})


class Prover:
    """Makes the same trials of an environment before its repair, and after."""

    def __init__(self, case: Case, host: Host, options: BurninOptions) -> None:
        self._case, self._host = case, host
        self._names = users_packages(case.db, case.survey)
        self._further = revealing_imports(case.examination.assessment.matches)
        self._not_on_gpus = _why_not_on_gpus(case, host)
        self._options = replace(options, gpus=0) if self._not_on_gpus else options

    def imports(
        self, prefix: Path, environ: Mapping[str, str], without: Collection[str] = ()
    ) -> ImportResults:
        names = tuple(name for name in self._names if name not in without)
        has_gpus = bool(self._not_on_gpus or (self._host.gpus and self._options.gpus != 0))
        wanted = ImportTargets(names, further=self._further, is_for_gpus=has_gpus)
        stage = RequirementsStage(self._case.db, self._host, prefix, wanted, self._options, environ)
        return stage.run(self._case.progress)

    def prove(self, prefix: Path, environ: Mapping[str, str], imports: ImportResults) -> Proof:
        case = self._case
        report = burn_in(case.db, self._host, prefix, self._options, environ, case.progress)
        errors = tuple(errors_among(report.findings))
        if self._not_on_gpus:
            untried = Skipped(GPU_STAGES, f"not proven on GPUs: {self._not_on_gpus}")
            report = replace(report, skipped=(*report.skipped, untried))
        return Proof(imports.joined_to(report), frozenset(imports.failures), errors)


def _why_not_on_gpus(case: Case, host: Host) -> str | None:
    """Where GPUs are the target, and cannot be tried."""
    if case.gpus == 0:
        return None
    if host not in case.machines:
        return "the target's GPUs are not here"
    errors = errors_among(case.examination.findings)
    if any(needs_administrator(each) and each.cause != "shm-exhausted" for each in errors):
        return "they need an administrator first"
    if not host.gpus and case.target.gpus:
        return "no GPU is visible here"
    return None


def discard_logs(*folders: str | None) -> None:
    for folder in filter(None, folders):
        shutil.rmtree(folder, ignore_errors=True)
