"""One report from those of many nodes. Its size does not grow with their number."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from envfix.burnin.report import StageReport
from envfix.host import hostlist
from envfix.knowledge.finding import Finding

_WORST_FIRST = ("fail", "warn", "pass", "not run")


def merge_findings(nodes: Mapping[str, Sequence[Finding]]) -> list[Finding]:
    """Each finding once, with the nodes that have it and the evidence of the first."""
    having: dict[tuple[str, str], dict[str, Finding]] = {}
    for node, findings in nodes.items():
        for finding in findings:
            having.setdefault((finding.id, finding.severity), {}).setdefault(node, finding)
    merged = []
    for found in having.values():
        node, finding = next(iter(found.items()))
        where = (
            f"on {hostlist.compress(found)}; as seen on {node}:"
            if len(found) > 1
            else f"on {node}:"
        )
        merged.append(replace(finding, evidence=(where, *finding.evidence)))
    return merged


def merge_stages(reports: Sequence[Sequence[StageReport]]) -> list[StageReport]:
    """Of each stage, the worst result, and of those the slowest."""
    named: dict[str, list[StageReport]] = {}
    for stage in (stage for stages in reports for stage in stages):
        named.setdefault(stage.name, []).append(stage)
    return [min(stages, key=_worst_and_slowest_first) for stages in named.values()]


def _worst_and_slowest_first(stage: StageReport) -> tuple[int, float]:
    return _WORST_FIRST.index(stage.status), -(stage.seconds or 0)
