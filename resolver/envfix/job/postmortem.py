"""Why a job failed, from its output and from what was measured."""

import io
import signal

from envfix.advice.actions import Kill
from envfix.advice.causes import Ending, name_cause
from envfix.advice.conditions import Situation
from envfix.advice.database import Database
from envfix.advice.finding import Finding, ranked
from envfix.advice.logs.excerpts import excerpts
from envfix.advice.observations import observed
from envfix.host import sensors
from envfix.host.model import Host
from envfix.job.monitor import Monitor
from envfix.stack.model import Stack
from envfix.text import size

_NEAR_THE_LIMIT = 0.7  # at the last look, which may be some seconds old


def postmortem(
    db: Database,
    host: Host,
    monitor: Monitor,
    code: int,
    output: bytes,
    oom_kills: int | None,
    stack: Stack | None = None,
) -> tuple[Finding, ...]:
    """`code` is negative for a signal. `oom_kills` is by how much the cgroup's count rose."""
    limits = host.limits
    limit = limits.memory_bytes or 0
    measured = (
        f"the job's memory peaked at {size(monitor.peak)} of {size(limit)} ({limits.memory_source})"
    )
    if code < 0:
        ended = f"the job was ended by signal {-code} ({signal.strsignal(-code)})"
        number, variant = -code, "signal"
    else:
        ended = f"the job exited with {code}"
        number = signal.SIGKILL if code == 128 + signal.SIGKILL else 0  # as a shell reports it
        variant = None
    ending = Ending(
        account=observed("job-failed", [ended, measured], "possible", variant),
        killed=observed("job-killed", [ended], "likely"),
        signal=number or None,
        oom_kills=oom_kills,
        near_memory_limit=monitor.memory > _NEAR_THE_LIMIT * limit,
        memory=(measured,),
        stall=monitor.stalled,
    )
    situation = Situation(stack=stack) if stack else None
    diagnosis = name_cause(db, [("output", excerpts(db, io.BytesIO(output)))], situation, ending)
    return ranked([*diagnosis.findings, *_gpu_holders(host, monitor.pids)])


def _gpu_holders(host: Host, pids: set[int]) -> list[Finding]:
    holders = sensors.gpu_holders(pids) if host.gpus else []
    if not holders:
        return []
    finding = observed("job-leftovers", [f"process {pid} holds {gpu}" for pid, gpu in holders])
    return [finding.mended_by(Kill(tuple(dict.fromkeys(pid for pid, _ in holders))))]
