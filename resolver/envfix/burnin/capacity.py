"""Whether the job fits the limits on /dev/shm and memory, from what the loader stage measured."""

from collections.abc import Iterator
from dataclasses import replace

from envfix.base.text import duration, plural, size
from envfix.burnin.plan import Setup
from envfix.burnin.ranks import StepResult
from envfix.host.model import Limits
from envfix.host.sensors import NEARLY_FULL
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed

_SOON = 24 * 3600


def shm_needed(setup: Setup, batch_bytes: int) -> int:
    """A rank holds the batches that are ready, the one in use, and the one that replaces it."""
    workers = setup.options.workers
    return setup.ranks * (workers * setup.options.prefetch + 2) * batch_bytes if workers else 0


def shm_evidence(setup: Setup, limits: Limits, batch_bytes: int) -> str:
    job = f"{plural(setup.ranks, 'rank')} with {plural(setup.options.workers, 'worker')} each"
    free = "" if limits.shm_free_bytes is None else f", and {size(limits.shm_free_bytes)} is free"
    needed = size(shm_needed(setup, batch_bytes))
    return f"{job} and batches of {size(batch_bytes)} need {needed} of /dev/shm{free}"


def capacity_findings(
    db: Database, setup: Setup, limits: Limits, result: StepResult
) -> Iterator[Finding]:
    batch, free = result.usage.batch_bytes, limits.shm_free_bytes
    if batch and free is not None and shm_needed(setup, batch) > free:
        evidence = [
            shm_evidence(setup, limits, batch),
            "in this run the queues were never all full at once",
        ]
        finding = db.advisories["dataloader-shm-exhausted"].finding(evidence, "likely")
        yield replace(
            finding, severity="warning", summary="/dev/shm is too small for full DataLoader queues."
        )
    if finding_of_memory := _memory_finding(db, limits, result):
        yield finding_of_memory


def _memory_finding(db: Database, limits: Limits, result: StepResult) -> Finding | None:
    used, limit = result.usage.memory_bytes, limits.memory_bytes
    if used is None or limit is None:
        return None
    out_of_memory = replace(db.advisories["host-oom-sigkill"], folklore=())
    in_use = f"ranks and workers use {size(used)} of {size(limit)} ({limits.memory_source})"
    if rate := sum(
        rank["growth_per_sample"] * rank["samples_per_second"] for rank in result.figures
    ):
        left = max(0, limit - used) / rate
        per_sample = max(rank["growth_per_sample"] for rank in result.figures)
        evidence = [
            f"memory grows {size(rate * 60)}/min:"
            f" killed in about {duration(left)} at this rate of loading",
            f"it grows {size(per_sample)} per sample,"
            " though the same samples are read in every epoch",
            in_use,
        ]
        leak = observed("burnin-leak", evidence, "likely")
        if limits.memory_source == "physical" or left >= _SOON:
            return leak
        summary = "Memory leaks, and will reach the job's limit."
        return replace(
            out_of_memory.finding(evidence, "likely"), summary=summary, remedy=leak.remedy
        )
    if used <= NEARLY_FULL * limit:
        return None
    finding = replace(
        out_of_memory.finding([in_use], "likely"),
        remedy="Request more memory, or use fewer workers or smaller batches.",
    )
    # PSS counts file pages that the kernel can drop, so a run that survived a cgroup does fit it.
    if used > limit and limits.memory_source == "slurm":
        return replace(finding, summary="Loading data alone takes more than the job's memory.")
    return replace(
        finding, severity="warning", summary="Loading data alone takes nearly all the job's memory."
    )
