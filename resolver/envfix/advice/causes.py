"""Names the cause of a failed run. `diagnose`, `run` and `burnin` all ask here.

All three have logs. The last two also watched the run, and say what they saw in an Ending.
"""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envfix.advice.advisory import Advisory
from envfix.advice.conditions import Situation, match_of
from envfix.advice.database import Database
from envfix.advice.finding import Finding, Skipped
from envfix.advice.logs.clues import Clue, Weight, clues_in
from envfix.advice.logs.other_gpus import other_gpus, without_nvidia

SIGNALS_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_OUT_OF_MEMORY = "host-oom-sigkill"
_FIRST_RANK = re.compile(r"first observed failure.{0,400}?\brank\s*: ([0-9]+)", re.DOTALL)
_WORTH_A_WARNING = (Weight.CERTAIN, Weight.EXCEPTION, Weight.WARNED, Weight.HARMLESS)


@dataclass(frozen=True)
class Ending:
    """What the watcher of a failed run saw."""

    account: Finding  # its own reading of the failure, for when nothing says more
    killed: Finding  # what to say if somebody else ended the run
    signal: int | None = None
    oom_kills: int | None = None  # by how much the kernel's count rose; None if it keeps none
    near_memory_limit: bool = False
    memory: tuple[str, ...] = ()  # what was measured, as evidence
    stall: Finding | None = None  # if it had been found stuck before it ended
    # Whether the user's code raised. A watcher that knows needs no guess from the tracebacks.
    in_users_code: bool | None = None


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]  # of a failed run, the cause first
    first_rank: int | None = None
    is_settled: bool = False  # by a measurement or a sure signature; a trial cannot change it
    suspects: tuple[Advisory, ...] = ()  # whose workarounds are worth a try, the likeliest first
    skipped: tuple[Skipped, ...] = ()

    @property
    def finding(self) -> Finding:
        return self.findings[0]


def name_cause(
    db: Database,
    logs: Sequence[tuple[str, str]],
    situation: Situation | None = None,
    ending: Ending | None = None,
) -> Diagnosis:
    """`logs` are the names and texts of the files of one run."""
    clues = clues_in(db, logs, situation)
    skipped = []
    if maker := other_gpus(db, logs, situation):
        clues = without_nvidia(clues, maker)
        reason = f"envfix is for NVIDIA only, and this torch is built for {maker}"
        skipped.append(Skipped("errors of the GPU", reason))
    if ending and ending.in_users_code is not None:
        clues = _signatures_only(clues, certain_only=ending.in_users_code)
        root = next(iter(clues), None)
    else:
        root = clues[0] if any(clue.fatal for clue in clues) else None

    cause, rank = None, None
    if root:
        rank = _launchers_first_rank(logs) if root.rank is None else root.rank
        cause = replace(root.finding, severity="error")
        if rank is not None:
            cause = _with_evidence(cause, f"rank {rank} failed first")
        if situation and (match := match_of(db, db.advisories[cause.id], situation)):
            cause = _with_evidence(cause, *match.evidence)
    if ending:
        cause = _weighed(db, cause, ending)

    others = _side_findings(clues, root, cause)
    return Diagnosis(
        findings=(cause, *others) if cause else others,
        first_rank=rank,
        is_settled=_is_settled(cause, ending),
        suspects=tuple(db.advisories[clue.finding.id] for clue in clues if clue.signature),
        skipped=tuple(skipped),
    )


def _weighed(db: Database, from_log: Finding | None, ending: Ending) -> Finding:
    """Measurements go before the log, and the log before the watcher's own account."""
    out_of_memory = db.advisories[_OUT_OF_MEMORY]
    if ending.oom_kills:
        counted = "the memory cgroup's count of OOM kills rose"
        finding = out_of_memory.finding([*ending.killed.evidence, counted, *ending.memory])
        return replace(finding, summary="The job ran out of memory.")

    # From a SIGKILL alone, a log can only guess at memory.
    is_guess = from_log is not None and (from_log.id, from_log.confidence) == (
        _OUT_OF_MEMORY,
        "likely",
    )
    says_little = from_log is None or from_log.cause in ("killed", "unknown") or is_guess
    if ending.stall and says_little:
        return ending.stall
    if from_log and not is_guess:
        return (
            _with_evidence(from_log, *ending.memory) if from_log.cause == "host-oom" else from_log
        )

    seen = (*(from_log or ending.killed).evidence, *ending.memory)
    if is_guess or ending.signal == signal.SIGKILL:
        if ending.near_memory_limit:
            return out_of_memory.finding(seen, "likely")
        if ending.oom_kills is None:
            return out_of_memory.finding(seen, "possible")
        return replace(ending.killed, evidence=(*seen, "the memory cgroup counted no OOM kill"))
    return ending.killed if ending.signal in SIGNALS_FROM_OUTSIDE else ending.account


def _signatures_only(clues: Sequence[Clue], *, certain_only: bool) -> list[Clue]:
    return [
        clue
        for clue in clues
        if clue.signature
        and clue.weight != Weight.HARMLESS
        and (clue.signature.confidence == "certain" or not certain_only)
    ]


def _side_findings(
    clues: Sequence[Clue], root: Clue | None, cause: Finding | None
) -> tuple[Finding, ...]:
    """What else the logs show, as warnings at most: the first clue of each id."""
    findings: dict[str, Finding] = {}
    for clue in clues:
        if root:
            is_shown = clue.weight in _WORTH_A_WARNING and clue.finding.cause != root.finding.cause
        else:
            is_shown = clue.weight != Weight.POSSIBLE
        if is_shown and not (cause and cause.id == clue.finding.id):
            findings.setdefault(clue.finding.id, clue.finding.at_most_warning())
    return tuple(sorted(findings.values(), key=lambda finding: finding.severity == "info"))


def _is_settled(cause: Finding | None, ending: Ending | None) -> bool:
    if cause is None or (ending and cause is ending.account):
        return False
    return cause.confidence == "certain"


def _launchers_first_rank(logs: Sequence[tuple[str, str]]) -> int | None:
    for _, text in logs:
        if found := _FIRST_RANK.search(text):
            return int(found[1])
    return None


def _with_evidence(finding: Finding, *lines: str) -> Finding:
    return replace(finding, evidence=(*finding.evidence, *lines))
