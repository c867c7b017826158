"""A message to send to whoever runs the machine, about what a user cannot change."""

from collections.abc import Iterable, Sequence

from envfix.base.text import join_names, one_line
from envfix.check.machines import describe
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding

_DRIVER = "driver-too-old"
_MOST_LINES = 3  # of evidence


def needs_administrator(db: Database, finding: Finding) -> bool:
    return db.needs_root(finding) and finding.severity != "info"


def message(db: Database, findings: Iterable[Finding], machines: Sequence[Host]) -> str | None:
    """`findings` are those that are left. An old driver is among them if no torch suits it."""
    theirs = [each for each in findings if needs_administrator(db, each) or each.cause == _DRIVER]
    if not theirs:
        return None
    names = join_names(host.hostname for host in machines if host.hostname) or "the GPU nodes"
    lines = [f"Hello, I need help with PyTorch on {names} ({describe(machines)})."]
    for finding in theirs:
        lines += ["", finding.summary]
        lines += [f"  {line}" for line in finding.evidence[:_MOST_LINES]]
        if finding.cause == _DRIVER:
            lines.append("Could you update the NVIDIA driver to that version or a later one?")
        else:
            lines.append(f"The usual remedy: {finding.remedy}")
    lines += ["", "I cannot change this without root. Thank you."]
    return "\n".join(map(one_line, lines))
