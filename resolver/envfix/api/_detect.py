"""detect"""

import os
from dataclasses import dataclass

from envfix.api._results import Result, workflow
from envfix.check.assess import assess
from envfix.host.detect import detect as detect_host
from envfix.host.model import Host
from envfix.knowledge import database
from envfix.knowledge.finding import Finding, Skipped
from envfix.packages.stack import Stack


@dataclass(frozen=True)
class DetectResult(Host, Result):
    """A host profile, and what is wrong with the machine. It can be passed on as `host=`."""

    findings: tuple[Finding, ...] = ()
    skipped: tuple[Skipped, ...] = ()


@workflow
def detect() -> DetectResult:
    """Reads this machine's driver, GPUs and limits. A broken driver is a finding, not an error."""
    host = detect_host()
    assessment = assess(database.current(), Stack(), [host], gpus=None, environ=os.environ)
    return DetectResult(**vars(host), findings=assessment.findings)
