"""Names the cause of a failed run. `diagnose`, `run` and `burnin` all ask here.

All three have logs. The last two also watched the run, and say what they saw in an Ending.
"""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envfix.diagnose.logs import events, timeline
from envfix.diagnose.logs.attempts import attempts
from envfix.diagnose.logs.clues import Clue, Weight, clues_in, in_order, root_of
from envfix.diagnose.logs.extensions import with_extension
from envfix.diagnose.logs.other_gpus import other_gpus, without_nvidia
from envfix.diagnose.logs.outcome import AttemptEnd, Outcome, how_it_ended, outcome_of_all
from envfix.diagnose.logs.particulars import with_particulars
from envfix.diagnose.logs.timeline import Moment, Said
from envfix.knowledge.advisory import Advisory
from envfix.knowledge.conditions import Situation, match_of
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped
from envfix.knowledge.observations import observed

SIGNALS_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# What a rank says when it was another that did not come, or came with something else.
OF_OTHER_RANKS = ("collective-timeout", "nccl-watchdog-stuck", "collective-mismatch")
# What a launcher says when the network keeps the nodes apart, but also when another has crashed.
NODES_APART = "rendezvous-timeout"

_OUT_OF_MEMORY = "host-oom-sigkill"
_EXITED_UNTIMED = re.compile(r"exitcode +: [1-9].*\n.*error_file: <N/A>")
_FIRST_RANK = re.compile(r"first observed failure.{0,400}?\brank\s*: ([0-9]{1,9})", re.DOTALL)
_EARLIER_ATTEMPTS = 5  # that are told of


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
    outcome: Outcome = "failed"
    attempts: int = 1
    last_progress: Moment | None = None
    last_line: Moment | None = None
    ranks: tuple[Said, ...] = ()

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
    by_log = [attempts(events.read(db, name, text, situation)) for name, text in logs]
    ends = [how_it_ended(each[-1]) for each in by_log]
    clues = in_order([clue for end in ends for clue in clues_in(db, end)])
    skipped = []
    if maker := other_gpus(db, logs, situation):
        clues = without_nvidia(clues, maker)
        reason = f"envfix is for NVIDIA only, and this torch is built for {maker}"
        skipped.append(Skipped("errors of the GPU", reason))
    if ending and ending.in_users_code is not None:
        clues = _signatures_only(clues, certain_only=ending.in_users_code)
        root = next(iter(clues), None)
    else:
        root = root_of(clues)

    cause, rank = None, None
    if root:
        rank = _first_rank(root, logs)
        cause = _cause(db, root, clues, situation, name_log=len(logs) > 1)
        if rank is not None:
            cause = _with_evidence(cause, f"rank {rank} failed first")
    if ending:
        cause = _weighed(db, cause, ending)

    earlier = [
        how_it_ended(attempt) for each in by_log for attempt in each[:-1][-_EARLIER_ATTEMPTS:]
    ]
    others = (*_side_findings(clues, root, cause), *_earlier_attempts(db, earlier))
    return Diagnosis(
        findings=(cause, *others) if cause else others,
        first_rank=rank,
        is_settled=_is_settled(cause, ending),
        suspects=tuple(db.advisories[clue.finding.id] for clue in clues if clue.signature),
        skipped=tuple(skipped),
        outcome=outcome_of_all(ends, cause),
        attempts=max(map(len, by_log), default=1),
        last_progress=timeline.last_progress(ends),
        last_line=timeline.last_line(ends),
        ranks=timeline.what_ranks_said(ends),
    )


def is_specific(cause: Finding) -> bool:
    """False for what every rank says when another has failed, hangs or was ended."""
    return cause.cause not in ("unknown", "killed", "hang") and cause.id not in OF_OTHER_RANKS


def with_the_ranks_account(diagnosis: Diagnosis, account: Finding) -> Diagnosis:
    """Where the ranks stood explains a time-out or a kill, but no error of a rank's own."""
    from_log = next((each for each in diagnosis.findings if each.severity == "error"), None)
    if from_log and is_specific(from_log):
        return replace(diagnosis, findings=(*diagnosis.findings, account.at_most_warning()))
    others = tuple(each for each in diagnosis.findings if each is not from_log)
    return replace(diagnosis, findings=(account, *others), first_rank=None, outcome="failed")


def _cause(
    db: Database, root: Clue, clues: Sequence[Clue], situation: Situation | None, *, name_log: bool
) -> Finding:
    cause = replace(root.finding, severity="error")
    if not root.is_fatal:  # a warning explains the error that ended the run
        cause = _with_evidence(cause, *clues[0].finding.evidence)
        if cause.confidence == "certain":
            cause = replace(cause, confidence="likely")
    if name_log:
        cause = replace(cause, evidence=tuple(f"{root.log.name}: {one}" for one in cause.evidence))
    if situation and (match := match_of(db, db.advisories[cause.id], situation)):
        cause = _with_evidence(cause, *match.evidence)
    stack = situation.stack if situation else None
    return with_extension(db, with_particulars(cause, root, clues, stack), root, stack)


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
    """What else the logs show, as warnings at most. Each line and each id is told of once."""
    findings: dict[str, Finding] = {}
    told = {(id(root.log), root.at)} if root else set()
    for clue in clues:
        place = (id(clue.log), clue.at)
        is_told = place in told and clue.weight != Weight.HARMLESS
        if is_told or (cause and cause.id == clue.finding.id):
            continue
        told.add(place)
        if _is_worth_telling(clue, root):
            findings.setdefault(clue.finding.id, clue.finding.at_most_warning())
    return tuple(sorted(findings.values(), key=lambda finding: finding.severity == "info"))


def _is_worth_telling(clue: Clue, root: Clue | None) -> bool:
    if clue.weight == Weight.POSSIBLE:
        return False
    if root is None or clue.weight == Weight.HARMLESS:
        return True
    if clue.finding.cause in (root.finding.cause, "unknown"):
        return False
    if clue.weight == Weight.OWN:  # what followed from the cause would only distract
        return clue.finding.confidence == "certain"
    is_complaint = clue.event is not None and clue.event.is_report("complaint")
    return clue.weight == Weight.WARNED or is_complaint


def _earlier_attempts(db: Database, ends: Sequence[AttemptEnd]) -> list[Finding]:
    roots = [root for end in ends if (root := root_of(in_order(clues_in(db, end))))]
    told = [f"{root.finding.cause}: {root.quote}" for root in roots[-_EARLIER_ATTEMPTS:]]
    if not told:
        return []
    finding = observed("earlier-attempt", dict.fromkeys(told), roots[-1].finding.confidence)
    return [replace(finding, cause=roots[-1].finding.cause)]


def _is_settled(cause: Finding | None, ending: Ending | None) -> bool:
    if cause is None or (ending and cause is ending.account):
        return False
    return cause.confidence == "certain"


def _first_rank(root: Clue, logs: Sequence[tuple[str, str]]) -> int | None:
    if root.finding.cause == "killed" or root.finding.id == "collective-timeout":
        return None  # whoever speaks first there was not at fault
    is_bystander = root.weight == Weight.ECHO  # it only saw another rank go
    if root.rank is not None and not is_bystander:
        return root.rank
    named = timeline.rank_of_file(root.log.name)
    if len(logs) > 1 and named is not None and not is_bystander:
        return named
    for _, text in logs:
        if found := _FIRST_RANK.findall(text):
            # Of ranks that it finds gone together, torchrun names the lowest.
            last = text[text.rfind("Failures:") :]
            return int(found[-1]) if len(_EXITED_UNTIMED.findall(last)) < 2 else None
    return None


def _with_evidence(finding: Finding, *lines: str) -> Finding:
    return replace(finding, evidence=(*finding.evidence, *lines))
