"""What `envfix run` leaves in a log about the ranks. It saw more than the job's output shows.

`run` writes one line of JSON before its report for people, and `diagnose` reads that line. After a
failure it also says how the job ended, since the job's own errors may have gone to another file.
"""

import json
import re
from dataclasses import dataclass, replace

from envfix.base import records
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Cause, Finding
from envfix.knowledge.observations import observed

MARK = "for diagnose: "
FAILED = "the job failed with status "

_IDS = ("job-stalled", "ranks-apart", "job-node-lost")
_LINE = re.compile(rf"envfix: {MARK}(\{{.*\}})")
_FAILED_LINE = re.compile(rf"envfix: {FAILED}-?[0-9]{{1,3}}")
_WENT_ON = 3  # lines of progress

# The report for people, as worded by the releases that wrote no JSON.
_OLD_CAUSE = re.compile(rf"envfix:   cause: ([a-z-]+) \(likely\) \[({'|'.join(_IDS)})\]")
_OLD_LINE = re.compile(r"envfix: (error:|  \||  remedy:) (.*)")
_OLD_ENDING = "envfix: ending the job, because of --kill-on-stall"
_OLD_LONGEST = 20_000  # characters of one report


@dataclass(frozen=True)
class _Record:
    id: str
    cause: Cause
    summary: str
    evidence: tuple[str, ...]
    remedy: str
    ends_job: bool


def as_line(finding: Finding, *, kill_on_stall: bool) -> str | None:
    """The line for the log. None for a finding that the job's own output can show."""
    if finding.id not in _IDS or (finding.severity, finding.confidence) != ("error", "likely"):
        return None
    ends_job = kill_on_stall and finding.id == "job-stalled"
    record = _Record(
        finding.id, finding.cause, finding.summary, finding.evidence, finding.remedy, ends_job
    )
    return MARK + json.dumps(records.plain(record))


def own_report(db: Database, log: str) -> Finding | None:
    """The last report in the log, unless the job went on after it."""
    from envfix.diagnose.logs.lines import quoted

    try:
        data, end = _last_line(log) or _last_old_report(log) or (None, 0)
        record = records.load(_Record, data, ignore_unknown=True)
    except (ValueError, RecursionError):
        return None
    if record.id not in _IDS or _went_on(db, log[end:]):
        return None
    evidence = [quoted(line) for line in record.evidence]
    if record.ends_job:
        evidence.append("`envfix run --kill-on-stall` then ended the job")
    finding = observed(record.id, evidence, "likely")
    remedy = quoted(record.remedy) or finding.remedy
    return replace(finding, cause=record.cause, summary=quoted(record.summary), remedy=remedy)


def reported_failure(db: Database, log: str) -> Finding | None:
    """That `run` saw the job fail, unless the log goes on with another attempt."""
    found = next(reversed(list(_FAILED_LINE.finditer(log))), None)
    if not found or _went_on(db, log[found.end() :]):
        return None
    return observed("job-failed", [found[0]], "possible")


def _went_on(db: Database, rest_of_log: str) -> bool:
    from envfix.diagnose.logs import events  # `run` only writes, and must start quickly

    rest = events.read(db, "", rest_of_log, None)
    return len(rest.progress.between(-1, len(rest.lines))) >= _WENT_ON


def _last_line(log: str) -> tuple[object, int] | None:
    """Its data, and where it ends. A line that the job's output has cut into is passed over."""
    for found in reversed(list(_LINE.finditer(log))):
        try:
            return json.loads(found[1]), found.end()
        except ValueError:
            continue
    return None


def _last_old_report(log: str) -> tuple[object, int] | None:
    found = next(reversed(list(_OLD_CAUSE.finditer(log))), None)
    if not found:
        return None
    before = _OLD_LINE.findall(log[max(0, found.start() - _OLD_LONGEST) : found.start()])
    if not before or before[-1][0] != "error:":
        return None
    after, evidence, remedy = log[found.end() :], [], ""
    for label, text in _OLD_LINE.findall(after[:_OLD_LONGEST]):
        if label != "  |":
            remedy = text if label == "  remedy:" else ""
            break
        evidence.append(text)
    data = {"id": found[2], "cause": found[1], "summary": before[-1][1], "evidence": evidence}
    return data | {"remedy": remedy, "ends_job": _OLD_ENDING in after}, found.end()
