"""What the coordinator knows of each task, and which tasks make up one job."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from envfix.job.connections import LocalLink, PeerLink
from envfix.job.messages import EndedTask, Notice, Outcome, RankReport, TaskEnd, TaskStatus

# A task's number for a job of that task alone, or the rendezvous of a job of several.
JobKey = int | str
_UNSORTED = ""


@dataclass(eq=False)
class Task:
    number: int
    node: str
    link: PeerLink = field(default_factory=lambda: LocalLink.pair()[0])  # which leads nowhere
    status: TaskStatus = field(default_factory=TaskStatus)
    report: RankReport | None = None
    end: TaskEnd | None = None
    outcome: Outcome | None = None  # the answer to its failure
    is_own: bool = False  # the coordinator's
    has_spoken: bool = False
    is_answered: bool = False
    is_lost: bool = False
    gone_at: float = 0  # when it ended or was lost

    @property
    def is_running(self) -> bool:
        return self.end is None and not self.is_lost

    @property
    def has_failed(self) -> bool:
        return self.end is not None and self.end.code != 0

    @property
    def awaits_its_answer(self) -> bool:
        """And can be given it."""
        is_ready = self.outcome if self.has_failed else self.end
        return bool(is_ready) and not self.is_answered

    def hear(self, now: float) -> list[Notice]:
        """Takes in what it has sent, and returns what is for the log."""
        notices = []
        for message in self.link.received():
            self.has_spoken = True
            if isinstance(message, TaskStatus):
                self.status = message
            elif isinstance(message, RankReport):
                self.report = message
            elif isinstance(message, Notice):
                notices.append(message)
            elif isinstance(message, TaskEnd):
                self.end, self.report, self.gone_at = message, message.account, now
        if self.link.lost and self.is_running:
            self.is_lost, self.gone_at = self.has_spoken, now
            if not self.has_spoken:  # it had ended as it arrived, which says nothing of its node
                self.end, self.report = TaskEnd(code=0), RankReport()
        return notices

    def summary(self) -> EndedTask:
        recovery = self.outcome.recovery if self.outcome else None
        code = self.end.code if self.end else 0
        return EndedTask(self.number, self.node, replace(self.status, paces=()), code, recovery)

    @classmethod
    def from_summary(cls, ended: EndedTask, now: float) -> "Task":
        return cls(
            ended.number,
            ended.node,
            status=ended.status,
            report=RankReport(),
            end=TaskEnd(ended.code),
            outcome=Outcome(recovery=ended.recovery) if ended.code else None,
            is_answered=True,
            gone_at=now,
        )


def jobs_among(tasks: Iterable[Task]) -> dict[JobKey, list[Task]]:
    """Tasks whose ranks share a process group are one job, and any other task is a job by itself.

    While a group lacks ranks, any task that has no group of its own may yet bring them.
    """
    jobs: dict[JobKey, list[Task]] = {}
    for task in tasks:
        key = task.status.world.rendezvous if task.status.is_distributed else task.number
        jobs.setdefault(key, []).append(task)
    lacking = [key for key, job in jobs.items() if isinstance(key, str) and not is_whole(job)]
    if not lacking:
        return jobs
    # One rendezvous may be spelled in several ways.
    unsorted = [task for key in dict.fromkeys([*lacking, _UNSORTED]) for task in jobs.pop(key, ())]
    if not is_whole(unsorted):
        for key in [key for key, job in jobs.items() if not is_whole(job)]:
            unsorted += jobs.pop(key)
    return jobs | {_UNSORTED: unsorted}


def is_whole(tasks: list[Task]) -> bool:
    """Whether they have all the ranks of one process group."""
    worlds = [task.status.world for task in tasks]
    return 0 < max(world.size for world in worlds) == sum(world.here for world in worlds)
