"""From the reports of all tasks to one finding: of a stall, of a long wait, or of a failure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from envfix.base.text import duration
from envfix.diagnose.causes import NODES_APART, OF_OTHER_RANKS, is_specific
from envfix.diagnose.ranks import deadlock, places, sides
from envfix.diagnose.ranks.explain import explain
from envfix.diagnose.ranks.model import Rank
from envfix.diagnose.recovery import Recovery, recovery_from
from envfix.host import hostlist
from envfix.job.messages import UNSEEN, Outcome, RankReport, TaskEnd
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, ranked
from envfix.knowledge.observations import observed

_NO_PROGRESS = "no output, collective, change of stack, read or write"


def of_a_stall(reports: Sequence[RankReport], quiet: float, doubts: Sequence[str]) -> Finding:
    """An error only if nothing that was seen could be the work of a healthy job."""
    ranks = _ranks(reports)
    doubts = [*doubts, *(doubt for report in reports for doubt in report.doubts)]
    if missing := _missing(reports):
        doubts.append(f"nothing is known of {sides.rank_numbers(missing)}")
    seen = [rank for rank in ranks if rank.stack or rank.has_ended]
    if all(rank.has_ended for rank in seen):  # the job's script has gone on to something else
        seen = []
        doubts.append("its stacks cannot be read")
    doubts = doubts or deadlock.doubts(seen, quiet)
    explanation = explain(seen).finding() if seen else None
    evidence = [
        *(explanation.evidence if explanation else ()),
        *next((report.from_nccl for report in reports if report.from_nccl), ()),
        f"{_NO_PROGRESS} for {duration(quiet)}",
    ]
    if doubts or not explanation:
        return observed("job-silent", [*evidence, *dict.fromkeys(doubts)], "possible")
    stalled = observed("job-stalled", evidence, "likely")
    summary = f"{stalled.summary} {explanation.summary}"
    return replace(stalled, summary=summary, cause=explanation.cause, remedy=explanation.remedy)


def gist(finding: Finding) -> Finding:
    """Without what differs between two tellings of one thing, such as how long it has lasted."""
    return replace(finding, evidence=finding.evidence[:1])


def may_be_waiting(stall: Finding, quiet: float) -> str:
    where = "" if stall.evidence[0].startswith(_NO_PROGRESS) else f" ({stall.evidence[0]})"
    return (
        f"no progress for {duration(quiet)}{where}. It may be waiting for another task, and is left"
        " alone while any of those works [job-silent]"
    )


def no_answer(monitors: int) -> list[str]:
    return [f"{monitors} of the job's monitors gave no answer"] if monitors else []


def in_doubt(stall: Finding, doubts: Sequence[str]) -> Finding:
    """A stall that something outside the job's own reports may explain."""
    if not doubts:
        return stall
    return observed("job-silent", dict.fromkeys([*stall.evidence, *doubts]), "possible")


def needs_no_other_task(reports: Sequence[RankReport]) -> bool:
    """Whether a stuck job is shown not to wait for a task outside it, as through a file or MPI."""
    if all(report.is_deadlocked for report in reports):
        return True
    ranks = _ranks(reports)
    calls = [places.awaited(rank) for rank in ranks if not rank.has_ended]
    if len(ranks) < 2 or any(rank.number is None for rank in ranks):
        return False
    # A group other than the default one may have ranks in other tasks, and so may one being made.
    return all(
        call and call.group in ("", "0") and not call.name.startswith(("init_", "new_"))
        for call in calls
    )


def of_a_long_wait(reports: Sequence[RankReport]) -> Finding | None:
    """Some ranks have waited for the whole time-out, in a job that shows progress."""
    ranks = _ranks(reports)
    if _missing(reports) or any(rank.state == "debugged" for rank in ranks):
        return None
    if all(places.is_joining(rank.stack) for rank in ranks):
        return None
    explanation = explain(ranks)
    working = [rank for rank in ranks if rank.state == "working"]
    if len(working) == len(ranks):
        return None
    if working:
        finding = observed("job-straggler", explanation.evidence, "likely", variant="long")
        return finding.about(sides.names(working))
    if explanation.kind in ("absent", "slow", "loader"):
        finding = observed("job-straggler", explanation.evidence, "possible", variant="unclear")
        return finding.about(sides.names(explanation.culprits))
    return explanation.finding("possible").at_most_warning()


@dataclass(frozen=True)
class TaskFailure:
    """All that the coordinator knows when a task has failed."""

    ends: Sequence[
        tuple[str, TaskEnd]
    ]  # of the tasks that failed, with their nodes, the first first
    reports: Sequence[RankReport]
    stall: Finding | None  # if the job has made next to no progress since
    lost_nodes: Sequence[str]  # likewise
    processes: Collection[str] = ()  # the lineages of all the job's tasks
    nodes: Collection[str] = ()


def of_a_failure(db: Database, failure: TaskFailure) -> Outcome:
    failure = _without_launchers_left_alone(_with_the_jobs_own_logs(failure))
    cause, nodes = _cause(db, failure)
    others = [
        finding
        for _, end in failure.ends
        for finding in end.findings
        if finding.severity != "error" or (is_specific(finding) and finding.id != cause.id)
    ]
    if any(end.was_interrupted for _, end in failure.ends):
        recovery = Recovery("stop", "somebody sent envfix a signal to end the job")
    else:
        recovery = recovery_from(db, cause, nodes)
    return Outcome(ranked([cause, *others, *_only_in_a_shared_log(failure, cause)]), recovery)


def _with_the_jobs_own_logs(failure: TaskFailure) -> TaskFailure:
    """A log that only the job's tasks wrote is the job's own, but does not show which wrote what.

    So it is read only for a cause that no task can show to be its own, and names no node.
    """
    named = {end.findings[0].id for _, end in failure.ends if _names_a_cause(end.findings)}
    is_on_one_node = len(failure.nodes) == 1
    # A writer that a task did not see may be the job's task on another node.
    ours = {*failure.processes, *([] if is_on_one_node else [UNSEEN])}
    ends = []
    for node, end in failure.ends:
        log = end.shared_log
        adds_to_it = log and log.findings and log.findings[0].id not in named
        if log and adds_to_it and not _names_a_cause(end.findings) and ours >= set(log.writers):
            node, end = node if is_on_one_node else "", replace(end, findings=log.findings)
        ends.append((node, end))
    return replace(failure, ends=ends)


def _without_launchers_left_alone(failure: TaskFailure) -> TaskFailure:
    """Once one task has a fault of its own, it is no news that the others cannot reach it."""
    causes = [end.findings[0] for _, end in failure.ends if _names_a_cause(end.findings)]
    if all(cause.id == NODES_APART or cause.confidence == "possible" for cause in causes):
        return failure
    ends = []
    for node, end in failure.ends:
        findings = tuple(finding for finding in end.findings if finding.id != NODES_APART)
        ends.append((node, replace(end, findings=findings)))
    return replace(failure, ends=ends)


def _names_a_cause(findings: Sequence[Finding]) -> bool:
    return bool(findings) and findings[0].severity == "error" and is_specific(findings[0])


def _only_in_a_shared_log(failure: TaskFailure, cause: Finding) -> list[Finding]:
    if is_specific(cause):
        return []
    logs = [end.shared_log for _, end in failure.ends if end.shared_log]
    errors = [log.findings[0] for log in logs if _names_a_cause(log.findings)]
    return [
        observed("job-shared-log", [f"{error.summary} [{error.id}]", *error.evidence], "possible")
        for error in errors[:1]
    ]


def _cause(db: Database, failure: TaskFailure) -> tuple[Finding, Sequence[str]]:
    """With the nodes on which it was found."""
    own = [(node, end.findings[0]) for node, end in failure.ends if end.findings]
    own = [(node, finding) for node, finding in own if finding.severity == "error"]
    # A failing GPU makes errors on other nodes too, and they may come first.
    own.sort(key=lambda pair: pair[1].cause != "gpu-hardware")
    several_nodes = len({rank.node for rank in _ranks(failure.reports)} | {n for n, _ in own}) > 1
    for node, finding in own:
        if is_specific(finding) and not node:
            return finding, ()
        if is_specific(finding):
            named = several_nodes or db.retry(finding) == "elsewhere"
            return _with_its_nodes(finding, node, own, named=named)
    if failure.lost_nodes:
        lost = hostlist.compress(failure.lost_nodes)
        evidence = [f"the monitor on {lost} fell silent, and then the job failed"]
        return observed("job-node-lost", evidence, "likely"), failure.lost_nodes
    if failure.stall and failure.stall.severity == "error":
        return failure.stall, ()

    # A rank that was killed says more than those that only saw it go.
    own.sort(key=lambda pair: pair[1].cause == "unknown")
    vague = own[0][1] if own else observed("job-failed", (), "possible")
    if any(end.was_interrupted for _, end in failure.ends[:1]):
        return vague, ()
    if explained := _from_the_ranks(_ranks(failure.reports), vague):
        return explained, ()
    if failure.stall:
        return replace(failure.stall, severity="error"), ()
    return vague, ()


def _with_its_nodes(
    finding: Finding, node: str, own: Sequence[tuple[str, Finding]], *, named: bool
) -> tuple[Finding, Sequence[str]]:
    nodes = [node]
    if finding.cause != "network":  # both ends report a bad link, and then everybody else
        nodes = list(dict.fromkeys(each for each, other in own if other.id == finding.id))
    if named:
        finding = replace(finding, evidence=(*finding.evidence, f"on {hostlist.compress(nodes)}"))
    return finding, nodes


def _from_the_ranks(ranks: Sequence[Rank], vague: Finding) -> Finding | None:
    """If a rank failed in a collective, where the others were may show why."""
    failed = [rank for rank in ranks if rank.state in ("raised", "terminated")]
    if len(ranks) < 2 or not any(map(places.may_wait_for_peers, failed)):
        return None
    explanation = explain(ranks)
    has_left = [rank.state in ("returned", "exited") for rank in explanation.culprits]
    # Unless the job had stood still, a rank that was ended may have been anywhere.
    is_evidence = (
        (has_left and all(has_left))
        or explanation.kind.startswith("shape")
        or (vague.id in OF_OTHER_RANKS and explanation.kind not in ("together", "failed", "still"))
    )
    if is_evidence:
        return explanation.finding()
    return replace(vague, evidence=(*vague.evidence, *explanation.evidence))


def _ranks(reports: Sequence[RankReport]) -> list[Rank]:
    ranks = [rank for report in reports for rank in report.ranks]
    if any(rank.number is not None and not rank.has_ended for rank in ranks):
        return [rank for rank in ranks if rank.number is not None]
    # Ranks that have all ended belong to an earlier step of a script that has gone on.
    return [rank for rank in ranks if not rank.has_ended] or ranks


def _missing(reports: Sequence[RankReport]) -> set[int]:
    ranks = [rank for rank in _ranks(reports) if rank.number is not None]
    world = max(report.world_size for report in reports) if ranks else 0
    return set(range(world)) - {rank.number for rank in ranks}
