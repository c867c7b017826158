"""What `envfix run` wrote into a log about the ranks. It saw more than the job's output shows."""

import re
from dataclasses import replace
from typing import get_args

from envfix.diagnose.logs import events
from envfix.diagnose.logs.lines import quoted
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Cause, Finding
from envfix.knowledge.observations import observed

_CAUSE = re.compile(
    r"envfix:   cause: ([a-z-]+) \(likely\) \[(job-stalled|ranks-apart|job-node-lost)\]"
)
_OURS = re.compile(r"envfix: (error:|  \||  remedy:) (.*)")
_ENDED_BY_US = "envfix: ending the job, because of --kill-on-stall"
_LONGEST = 20_000  # characters of one report
_WENT_ON = 3  # lines of progress


def own_report(db: Database, log: str) -> Finding | None:
    """The last one, unless the job went on after it."""
    found = next(reversed(list(_CAUSE.finditer(log))), None)
    if not found or found[1] not in get_args(Cause):
        return None
    after = log[found.end() :]
    rest = events.read(db, "", after, None)
    if len(rest.progress.between(-1, len(rest.lines))) >= _WENT_ON:
        return None
    before = _OURS.findall(log[max(0, found.start() - _LONGEST) : found.start()])
    if not before or before[-1][0] != "error:":
        return None

    evidence, remedy = [], None
    for label, text in _OURS.findall(after[:_LONGEST]):
        if label != "  |":
            remedy = quoted(text) if label == "  remedy:" else None
            break
        evidence.append(quoted(text))
    if _ENDED_BY_US in after:
        evidence.append("`envfix run --kill-on-stall` then ended the job")
    finding = observed(found[2], evidence, "likely")
    cause = next(each for each in get_args(Cause) if each == found[1])
    summary = quoted(before[-1][1])
    return replace(finding, cause=cause, summary=summary, remedy=remedy or finding.remedy)
