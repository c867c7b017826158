"""Findings from what happened to the GPUs during a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envfix.host.model import Gpu, Host
from envfix.host.watch import GpuEvents
from envfix.knowledge.conditions import Situation, match_of, standing_findings
from envfix.knowledge.database import Database
from envfix.knowledge.facts import facts_of
from envfix.knowledge.finding import Finding, ranked
from envfix.knowledge.interconnect import pcie_links
from envfix.knowledge.observations import observed

_LASTING = 3  # samples; fewer are a blip


def event_findings(
    db: Database, host: Host, gpus: Sequence[Gpu], events: GpuEvents
) -> list[Finding]:
    """The advisories that hold now and did not before, and those for each Xid."""
    host = replace(host, gpus=tuple(gpus))
    before = {finding.id for finding in standing_findings(db, Situation(facts_of(host)))}
    facts = facts_of(replace(host, gpus=tuple(_after(gpu, events) for gpu in gpus)))
    facts["xid"] = {f"GPU {index}: Xid {number}": str(number) for index, number in events.xids}
    facts["pcie_link"] = pcie_links(host, _busy_widths(events))
    now = Situation(facts)
    found = [finding for finding in standing_findings(db, now) if finding.id not in before]
    found += _xid_findings(db, now)
    explained = {line for finding in found for line in finding.evidence}
    if others := tuple(line for line in facts["xid"] if line not in explained):
        found.append(observed("xid-during-run", others, "possible"))
    return list(ranked(found))


def _xid_findings(db: Database, now: Situation) -> Iterator[Finding]:
    """A match shows only the first condition that holds, which may be another sign of the fault."""
    for advisory in db.advisories.values():
        for condition in advisory.when:
            if advisory.needs_evidence or "xid" not in condition.host:
                continue
            if match := match_of(db, replace(advisory, when=(condition,)), now):
                yield match.finding()


def _busy_widths(events: GpuEvents) -> dict[int, int]:
    return {
        index: events.busy_pcie_width[index]
        for index, samples in events.busy_samples.copy().items()
        if samples >= _LASTING
    }


def _after(gpu: Gpu, events: GpuEvents) -> Gpu:
    index = -1 if gpu.index is None else gpu.index
    streaks = events.throttling.get(index, {})
    return replace(
        gpu,
        throttling=tuple(reason for reason, samples in streaks.items() if samples >= _LASTING),
        ecc_uncorrected=events.ecc_uncorrected.get(index, gpu.ecc_uncorrected),
        fault="lost" if index in events.lost else gpu.fault,
    )
