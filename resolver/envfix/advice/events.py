"""Findings from what happened to the GPUs during a run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from envfix.advice.conditions import Situation, standing_findings
from envfix.advice.database import Database
from envfix.advice.facts import facts_of
from envfix.advice.finding import Finding
from envfix.advice.observations import observed
from envfix.host.model import Gpu, Host
from envfix.host.watch import GpuEvents

_LASTING = 3  # samples; a single throttled one is a blip


def event_findings(
    db: Database, host: Host, gpus: Sequence[Gpu], events: GpuEvents
) -> list[Finding]:
    """The advisories that hold now and did not before."""
    before = {
        finding.id
        for finding in standing_findings(db, Situation(facts_of(replace(host, gpus=tuple(gpus)))))
    }
    facts = facts_of(replace(host, gpus=tuple(_after(gpu, events) for gpu in gpus)))
    facts["xid"] = {f"GPU {index}: Xid {number}": str(number) for index, number in events.xids}
    found = [
        finding for finding in standing_findings(db, Situation(facts)) if finding.id not in before
    ]
    explained = {line for finding in found for line in finding.evidence}
    if others := tuple(line for line in facts["xid"] if line not in explained):
        found.append(observed("xid-during-run", others, "possible"))
    return found


def _after(gpu: Gpu, events: GpuEvents) -> Gpu:
    index = -1 if gpu.index is None else gpu.index
    reasons = Counter(reason for sample in events.throttling.get(index, ()) for reason in sample)
    return replace(
        gpu,
        throttling=tuple(reason for reason, count in reasons.items() if count >= _LASTING),
        ecc_uncorrected=events.ecc_uncorrected.get(index, gpu.ecc_uncorrected),
        fault="lost" if index in events.lost else gpu.fault,
    )
