"""Puts off a requeue, which ends all tasks, until none of them can finish anything any more."""

from collections.abc import Collection, Iterable
from typing import Protocol

from envfix.diagnose.recovery import Recovery, combined
from envfix.job.alarms import Announcer
from envfix.job.messages import LogFile, Notice
from envfix.job.tasks import is_whole
from envfix.job.watch import JobWatch

_JOIN_SECONDS = 20  # for which it waits for tasks that have not been heard from
_TO_BE_ENDED = 60  # seconds beyond the stall time-out, in which a stuck task is found and ended


class Requeues(Protocol):
    @property
    def is_possible(self) -> bool: ...

    def recover(self, recovery: Recovery, logs: Iterable[LogFile]) -> None: ...


class PendingRequeue:
    """Without a `requeuer`, nothing is ever pending."""

    def __init__(self, requeuer: Requeues | None, timeout: float, announcer: Announcer) -> None:
        self._requeuer, self._timeout, self._announcer = requeuer, timeout, announcer
        self._wanted: list[Recovery] = []
        self.is_done = False

    def add(self, recovery: Recovery, *, quietly: bool = False) -> None:
        if not self._requeuer:
            return
        if recovery.action != "stop" and self._requeuer.is_possible:
            self._wanted.append(recovery)
        elif not quietly and not self._wanted and self._announcer.is_news(recovery.reason):
            self._requeuer.recover(recovery, ())  # which says why it does not requeue

    def step(self, jobs: Collection[JobWatch], unheard: int, age: float) -> bool:
        """Returns whether tasks that have ended must not exit yet.

        Under --kill-on-bad-exit or --wait, srun would then end the others, the coordinator too.
        """
        if not self._requeuer or not self._wanted or self.is_done:
            return False
        if at_work := [task for job in jobs for task in job.at_work]:
            text = "the job will be requeued when its other tasks have finished"
            self._announcer.say(Notice("requeue later", text))
            # Tasks that only spin may be waiting in MPI for the one that failed, until it exits.
            return any(task.status.idle < self._timeout + _TO_BE_ENDED for task in at_work)
        if any(job.awaits_its_report for job in jobs):
            return True
        recovery = combined(self._wanted)
        if unknown := _unaccounted_for(jobs, unheard):
            if unheard and age < _JOIN_SECONDS:
                return True
            reason = f"nothing is known of {unknown} of the job's tasks, which may still be working"
            recovery = Recovery("stop", reason)
        self.is_done = True
        logs = {log for job in jobs for task in job.tasks for log in task.status.logs}
        self._requeuer.recover(recovery, logs)
        return False


def _unaccounted_for(jobs: Collection[JobWatch], unheard: int) -> int:
    """How many tasks are lost or unheard, unless they are ranks of a job that has failed."""
    failed = [job for job in jobs if job.has_failed and job.is_distributed]
    lost = sum(task.is_lost for job in jobs if job not in failed for task in job.tasks)
    return lost + (unheard if all(is_whole(job.tasks) for job in failed) else 0)
