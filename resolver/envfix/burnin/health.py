"""The burn-in as a node's health check: short, and failing only for a fault of the node."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from envfix.base.errors import EnvfixError
from envfix.base.progress import Progress
from envfix.burnin.plan import BurninOptions, OutOfTime
from envfix.burnin.report import Report
from envfix.burnin.session import burn_in
from envfix.check.assess import assess
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped, errors_among, ranked
from envfix.packages.stack import Stack

SECONDS = 50  # Slurm kills a health check at 60, and ending the ranks takes a few


def node_faults(db: Database, findings: Iterable[Finding]) -> list[Finding]:
    return [each for each in errors_among(findings) if db.causes[each.cause].retry == "elsewhere"]


def check_node(
    db: Database,
    host: Host,
    prefix: Path | None,
    options: BurninOptions,
    environ: Mapping[str, str],
    progress: Progress,
    seconds: float,
) -> Report:
    findings = assess(db, Stack(), [host], gpus=None, environ=None).findings
    listed = host.listed_gpus
    if options.gpus and listed < options.gpus:
        evidence = [f"the node should have {options.gpus} GPUs, and NVML lists {listed}"]
        findings = (db.advisories["gpu-unusable"].finding(evidence), *findings)
    if node_faults(db, findings):
        return Report.without_stages("nccl", findings)

    reason = "no environment was given with -p"
    if prefix:
        short = replace(
            options,
            workers=0,
            sample_shape=(8,),
            dataset=None,
            scan=False,
            compile=False,
            brief=True,
            duration=0,
            stall_timeout=15,
            triage=False,
            deadline=time.monotonic() + max(1, seconds),
        )
        try:
            return burn_in(db, host, prefix, short, environ, progress)
        except OutOfTime as late:
            findings = ranked([*late.findings, *findings])
            reason = f"they did not finish within {SECONDS} s"
        except EnvfixError as error:
            reason = error.message
    report = Report.without_stages("nccl" if host.gpus else "gloo", findings)
    return replace(report, skipped=(Skipped("the burn-in's stages", reason),))
