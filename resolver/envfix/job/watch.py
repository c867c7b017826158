"""Watches one job, which is one task or several: finds its stalls, and says why it failed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from envfix.job import verdicts
from envfix.job.messages import Instruction, Notice, Outcome, RankReport
from envfix.job.stragglers import stragglers
from envfix.job.tasks import Task
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding

_ANSWER_SECONDS = 30
_GRACE = 3  # seconds after the first failure, in which the other tasks may end too
_LAST_ANSWER_SECONDS = 10
# A job that has made progress for this long has got over a stall, or the loss of a monitor.
_RECOVERED = 30
_STILL_GOING = 5  # seconds of the others' progress, after which a finished coordinator leaves them

Purpose = Literal["stall", "wait", "failure"]


@dataclass(frozen=True)
class Stall:
    """What the job's own tasks show. It may still be waiting for a task outside it."""

    finding: Finding
    needs_no_other_task: bool

    @property
    def is_sure(self) -> bool:
        return self.finding.severity == "error"


class JobWatch:
    """The coordinator sets `tasks` before each `step`, as it learns which belong together."""

    def __init__(
        self, timeout: float, say: Callable[["JobWatch", Notice], None], db: Callable[[], Database]
    ) -> None:
        self._timeout, self._say, self._db = timeout, say, db
        self.tasks: list[Task] = []
        self.stall: Stall | None = None  # until the job moves again
        self.was_ended = False  # by --kill-on-stall
        self._progress = 0.0  # the seconds in which the job has moved
        self._progress_when_gone: dict[int, float] = {}
        self._told: tuple[Finding, float] | None = None  # the latest stall, with the progress then
        self._asking: Purpose | None = None
        self._deadline = 0.0
        self._next_stall = self._next_wait = timeout

    @property
    def running(self) -> list[Task]:
        return [task for task in self.tasks if task.is_running]

    @property
    def quiet(self) -> float:
        return min((task.status.quiet for task in self.running), default=0)

    @property
    def has_failed(self) -> bool:
        return any(task.has_failed for task in self.tasks)

    @property
    def has_told_of_a_stall(self) -> bool:
        return self._told is not None

    @property
    def is_distributed(self) -> bool:
        return any(task.status.is_distributed for task in self.tasks)

    @property
    def awaits_its_report(self) -> bool:
        return any(task.has_failed and not task.outcome for task in self.tasks)

    @property
    def at_work(self) -> list[Task]:
        """The tasks that may still finish something, or are being ended."""
        is_stuck = self.stall and self._told and self._told[0].severity == "error"
        if is_stuck and not self.was_ended:
            return []
        has_failed = self.has_failed
        return [task for task in self.running if not (has_failed and task.status.is_distributed)]

    @property
    def may_hang_without_its_coordinator(self) -> bool:
        """Ranks that have not moved since a peer ended well may be waiting for it."""
        if self.has_failed or not self.running:
            return False
        latest = max(self.tasks, key=lambda task: task.gone_at)
        return self._progress_since_the_end_of(latest) <= _STILL_GOING

    def has_worked_lately(self, now: float) -> bool:
        """What a job left as it ended may not have been noticed by those that wait for it."""
        if self.running:
            return self.stall is None
        return any(now - task.gone_at < self._timeout for task in self.tasks if task.end)

    def _progress_since_the_end_of(self, task: Task) -> float:
        return self._progress - self._progress_when_gone.get(task.number, self._progress)

    def step(self, now: float, seconds: float, *, awaits_tasks: bool) -> None:
        """`awaits_tasks` if some that may belong to this job have not been heard from."""
        for task in self.tasks:
            if not task.is_running:
                self._progress_when_gone.setdefault(task.number, self._progress)
        if self.running and not self.quiet:
            self._progress += seconds
        if self.quiet < self._timeout:  # as it is once all have ended
            self.stall, self._next_stall = None, self._timeout

        if failed := [task for task in self.tasks if task.has_failed and not task.outcome]:
            self._answer(sorted(failed, key=lambda task: task.gone_at), now, awaits_tasks)
        elif self._asking:
            self._judge_the_answers(now)
        elif self.running and not self.was_ended:
            self._look_for_trouble(now)

    def tell_of_stall(self, finding: Finding) -> None:
        before = self._recent_stall
        if not before or verdicts.gist(before) != verdicts.gist(finding):
            self._say(self, Notice("", finding=finding))
        self._told = finding, self._progress

    def end(self) -> None:
        self.was_ended = True
        self._say(self, Notice("", "ending the job, because of --kill-on-stall"))
        for task in self.running:
            task.link.send(Instruction("kill"))

    @property
    def _recent_stall(self) -> Finding | None:
        if self._told and self._progress - self._told[1] < _RECOVERED:
            return self._told[0]
        return None

    @property
    def _rank_reports(self) -> list[RankReport]:
        return [task.report for task in self.tasks if task.report and not task.is_lost]

    def _look_for_trouble(self, now: float) -> None:
        statuses = [task.status for task in self.running]
        longest_wait = max(status.longest_wait for status in statuses)
        if longest_wait < self._timeout:
            self._next_wait = self._timeout
        if self.quiet >= self._next_stall:
            self._next_stall = self.quiet + self._timeout
            self._ask("stall", now + _ANSWER_SECONDS)
        elif longest_wait >= self._next_wait and self.quiet < self._timeout / 4:
            self._next_wait = float("inf")
            self._ask("wait", now + _ANSWER_SECONDS)
        elif slow := stragglers([pace for status in statuses for pace in status.paces]):
            self._say(self, Notice(slow.summary, finding=slow))

    def _ask(self, purpose: Purpose, deadline: float) -> None:
        self._asking, self._deadline = purpose, deadline
        for task in self.running:
            task.report = None
            task.link.send(Instruction("account"))

    def _have_all_answered(self, now: float) -> bool:
        return now > self._deadline or all(task.report for task in self.running)

    def _judge_the_answers(self, now: float) -> None:
        if not self._have_all_answered(now):
            return
        purpose, self._asking = self._asking, None
        quiet = min((task.report.quiet for task in self.running if task.report), default=None)
        if quiet is None:
            return
        reports = self._rank_reports
        if purpose == "wait" and (finding := verdicts.of_a_long_wait(reports)):
            self._say(self, Notice(finding.summary, finding=finding))
        elif purpose == "stall" and quiet >= self._timeout:
            unheard = len(self.tasks) - len(reports)
            finding = verdicts.of_a_stall(reports, quiet, verdicts.no_answer(unheard))
            self.stall = Stall(finding, verdicts.needs_no_other_task(reports))
            if self.stall.is_sure:
                self._next_stall = float("inf")

    def _answer(self, failed: list[Task], now: float, awaits_tasks: bool) -> None:
        # A job has one cause. Its other tasks only fail because the first did.
        outcome = next((task.outcome for task in self.tasks if task.outcome), None)
        if not outcome and not self._has_all_the_evidence(failed, now, awaits_tasks):
            return
        self._asking = None
        outcome = outcome or self._report(failed)
        for task in failed:
            task.outcome = outcome

    def _has_all_the_evidence(self, failed: list[Task], now: float, awaits_tasks: bool) -> bool:
        is_hurried = any(task.end and task.end.was_interrupted for task in failed)
        is_early = now - failed[0].gone_at < (1 if is_hurried else _GRACE)
        if is_early and (self.running or awaits_tasks):
            return False
        if self._asking != "failure":
            self._ask("failure", now + (1 if is_hurried else _LAST_ANSWER_SECONDS))
        return self._have_all_answered(now)

    def _report(self, failed: list[Task]) -> Outcome:
        lost = {
            task.node
            for task in self.tasks
            if task.is_lost and self._progress_since_the_end_of(task) < _RECOVERED
        }
        # If another task of that node is still there, it is only a monitor that has gone.
        lost -= {task.node for task in self.tasks if not task.is_lost}
        stall = self._recent_stall
        outcome = verdicts.of_a_failure(
            self._db(),
            verdicts.TaskFailure(
                ends=[(task.node, task.end) for task in failed if task.end],
                reports=self._rank_reports,
                stall=stall,
                lost_nodes=sorted(lost),
                processes={name for task in self.tasks for name in task.status.lineage},
                nodes={task.node for task in self.tasks},
            ),
        )
        for finding in outcome.findings:
            if finding != stall:
                self._say(self, Notice("", finding=finding))
            elif not self.was_ended:
                text = f"the job had been found stuck before it ended [{finding.id}]"
                self._say(self, Notice("", text))
        return outcome
