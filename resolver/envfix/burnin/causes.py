"""Tells `name_cause` what the burn-in knows of a failed step: its symptom, and who raised."""

import sys
from dataclasses import replace
from pathlib import Path

from envfix.burnin.plan import Setup, Step
from envfix.burnin.ranks import StepFailure
from envfix.burnin.workload.beacon import PEER_COPY
from envfix.diagnose.causes import SIGNALS_FROM_OUTSIDE, Diagnosis, Ending, name_cause
from envfix.diagnose.signatures import likeliest_first, sightings
from envfix.knowledge.advisory import Advisory
from envfix.knowledge.conditions import Situation, match_of, ruled_out
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed


def diagnose(
    db: Database, situation: Situation, setup: Setup, step: Step, failure: StepFailure
) -> Diagnosis:
    is_from_outside = failure.stopped or failure.signal in SIGNALS_FROM_OUTSIDE
    alike = [] if is_from_outside else _with_this_symptom(db, situation, setup, step, failure)
    ending = Ending(
        account=_account(db, situation, step, failure, alike),
        killed=observed("burnin-killed", failure.evidence),
        signal=failure.signal,
        oom_kills=int(failure.oom_kill),
        stall=observed("burnin-stall", failure.evidence) if failure.stopped else None,
        in_users_code=failure.user_code,
    )
    # Nothing that a rank printed explains a signal from outside, or a wrong result.
    logs = [] if is_from_outside or failure.outcome == "wrong-result" else [("log", failure.log)]
    diagnosis = name_cause(db, logs, situation, ending)
    suspects = {advisory.id: advisory for advisory in (*diagnosis.suspects, *alike)}
    if diagnosis.finding.id == "burnin-user-code":
        suspects.clear()
    finding = _with_what_was_seen(diagnosis.finding, failure)
    return replace(diagnosis, findings=(finding,), suspects=tuple(suspects.values()))


def _with_what_was_seen(finding: Finding, failure: StepFailure) -> Finding:
    """A log's line is left out where the rank's own report has the same words."""
    if set(failure.evidence) <= set(finding.evidence):
        return finding
    from_log, *conditions = finding.evidence
    is_repeated = any(from_log[-60:] in line for line in failure.evidence)
    shown = () if is_repeated else (from_log,)
    return replace(finding, evidence=(*shown, *failure.evidence, *conditions))


def _account(
    db: Database, situation: Situation, step: Step, failure: StepFailure, alike: list[Advisory]
) -> Finding:
    """The cause, as far as it can be told without the log."""
    if failure.user_code:
        return observed("burnin-user-code", failure.evidence)
    for advisory in alike:
        if not advisory.needs_evidence and (match := match_of(db, advisory, situation)):
            finding = advisory.finding((*failure.evidence, *match.evidence), "likely")
            return replace(finding, severity="error")
    if failure.doing.startswith(PEER_COPY):
        return observed("burnin-copy-hangs", failure.evidence)
    if hiding := _modules_hiding_pythons(failure):
        return observed("module-hides-standard-library", (*hiding, *failure.evidence), "likely")
    if failure.outcome == "stall":
        return observed("burnin-stall", failure.evidence)
    if failure.outcome == "wrong-result":
        return observed("burnin-wrong-result", failure.evidence)
    if step.stage == "import":
        return db.advisories["torch-import-failure"].finding(failure.evidence, "likely")
    if failure.outcome == "signal":
        return observed("burnin-signal", failure.evidence, "possible")
    return observed("burnin-exception", failure.evidence, "possible")


def _modules_hiding_pythons(failure: StepFailure) -> list[str]:
    """A worker that is not forked starts with the working folder first on its path."""
    return [
        f"{path} has the name of a module of Python's own"
        for path in sorted(Path.cwd().glob("*.py"))
        if path.stem in sys.stdlib_module_names
        and (str(path) in failure.log or f"module '{path.stem}'" in failure.log)
    ]


def _with_this_symptom(
    db: Database, situation: Situation, setup: Setup, step: Step, failure: StepFailure
) -> list[Advisory]:
    """The advisories that end this stage in this way, first those known to apply here."""
    alike = [
        advisory
        for advisory in db.advisories.values()
        if _shows_so(advisory, setup, step, failure) and not ruled_out(db, advisory, situation)
    ]
    return sorted(alike, key=lambda advisory: match_of(db, advisory, situation) is None)


def _shows_so(advisory: Advisory, setup: Setup, step: Step, failure: StepFailure) -> bool:
    return any(
        step.stage in symptom.stages
        and symptom.outcome == failure.outcome
        and symptom.start_method in (None, step.start_method)
        and symptom.backend in (None, setup.backend)
        for symptom in advisory.symptoms
    )


def is_fatal(db: Database, situation: Situation, log: str) -> bool:
    """Whether a rank that is still there has printed an error that it will not get past."""
    seen = likeliest_first(db, sightings(db, log, situation), situation)
    return (
        bool(seen)
        and seen[0].signature.confidence == "certain"
        and seen[0].advisory.severity == "error"
    )
