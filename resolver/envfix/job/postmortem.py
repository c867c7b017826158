"""Why a job failed, from its output and from what was measured."""

import io
import signal
from collections.abc import Sequence
from dataclasses import replace

from envfix.base.text import size
from envfix.diagnose.causes import Ending, name_cause
from envfix.diagnose.logs.excerpts import excerpts
from envfix.diagnose.ranks.explain import OVERRUN
from envfix.diagnose.ranks.model import Rank
from envfix.host import sensors
from envfix.host.model import Host
from envfix.job.messages import RankReport
from envfix.job.monitor import Monitor
from envfix.knowledge.actions import Kill
from envfix.knowledge.conditions import Situation
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, errors_among, ranked
from envfix.knowledge.observations import observed
from envfix.packages.stack import Stack

_OWN_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_GLOO_OVERRUN = b"op.preamble.length <= op.nbytes"
_NEAR_THE_LIMIT = 0.7  # at the last look, which may be some seconds old


def postmortem(
    db: Database,
    host: Host,
    monitor: Monitor,
    code: int,
    output: bytes,
    oom_kills: int | None,
    stack: Stack | None = None,
    checked: Sequence[Finding] = (),
) -> tuple[Finding, ...]:
    """`code` is negative for a signal. `oom_kills` is by how much the cgroup's count rose.

    `checked` is what the check found before the start.
    """
    resources = monitor.resources
    seen = [*(resources.gpu_findings() if resources else ()), *checked]
    node_faults = [finding for finding in errors_among(seen) if db.retry(finding) == "elsewhere"]
    if monitor.was_killed:  # the output shows only how the job took our own signal
        output = "".join(monitor.raised_before_hanging).encode(errors="replace")
        if not output:
            return ranked([*node_faults, *_gpu_holders(host, monitor.pids)])
        code = 1  # as it would have ended

    peak, recent_peak = (resources.peak, resources.recent_peak) if resources else (0, 0)
    limits = host.limits
    limit = limits.memory_bytes or 0
    measured = f"the job's memory peaked at {size(peak)} of {size(limit)} ({limits.memory_source})"
    if code < 0:
        ended = f"the job was ended by signal {-code} ({signal.strsignal(-code)})"
        number, variant = -code, None if -code in _OWN_CRASHES else "signal"
    else:
        ended = f"the job exited with {code}"
        number = signal.SIGKILL if code == 128 + signal.SIGKILL else 0  # as a shell reports it
        variant = None
    ending = Ending(
        account=observed("job-failed", [ended, measured], "possible", variant),
        killed=observed("job-killed", [ended], "likely"),
        signal=number or None,
        oom_kills=oom_kills,
        near_memory_limit=recent_peak > _NEAR_THE_LIMIT * limit,
        memory=(measured,),
    )
    situation = Situation(stack=stack) if stack else None
    diagnosis = name_cause(db, [("output", excerpts(db, io.BytesIO(output)))], situation, ending)
    findings = list(diagnosis.findings)
    # A GPU that fails makes errors of all kinds, but none in the user's own code.
    if diagnosis.finding.cause in db.causes.also_from_a_bad_gpu:
        findings[:0] = node_faults
    return ranked([*findings, *_gpu_holders(host, monitor.pids)])


def with_overruns(report: RankReport, output: bytes) -> RankReport:
    """Marks the ranks that gloo aborted because a peer passed a larger tensor.

    They leave no word, and nor do those that the launcher then ends. So the counts must agree.
    """
    silent = [rank for rank in report.ranks if rank.state in ("gone", "terminated")]
    unseen = set(range(report.world_size)) - {rank.number for rank in report.ranks}
    aborts = output.count(_GLOO_OVERRUN)
    if len(silent) + len(unseen) == aborts:  # a rank may have been too short-lived to be seen
        silent += [
            Rank(number, "gone", node=rank.node) for number in unseen for rank in report.ranks[:1]
        ]
    if not aborts or len(silent) != aborts:
        return report
    aborted = [
        # Its last stack holds only if it was waiting there.
        replace(
            rank, state="crashed", error=OVERRUN, stack=() if rank.state == "gone" else rank.stack
        )
        for rank in silent
    ]
    return replace(report, ranks=(*(r for r in report.ranks if r not in silent), *aborted))


def _gpu_holders(host: Host, pids: set[int]) -> list[Finding]:
    holders = sensors.gpu_holders(pids) if host.gpus else []
    if not holders:
        return []
    finding = observed("job-leftovers", [f"process {pid} holds {gpu}" for pid, gpu in holders])
    return [finding.mended_by(Kill(tuple(dict.fromkeys(pid for pid, _ in holders))))]
