"""One monitor, at first that of task 0, hears from all tasks and decides for them.

The tasks may be one distributed job, or independent jobs as in a sweep. Each job has its own Watch.
The coordinator decides what concerns them all: whether a quiet job may be waiting for another, and
when a task may exit. It never blocks and reads no clock: `step` is called with the time.
"""

from collections.abc import Callable
from dataclasses import replace

from envfix.job import verdicts
from envfix.job.alarms import Alarms, Announcer
from envfix.job.connections import PeerLink
from envfix.job.memory import NodeMemory
from envfix.job.messages import Handover, Instruction, LogFile, Notice, Outcome
from envfix.job.pending_requeue import PendingRequeue, Requeues
from envfix.job.tasks import JobKey, Task, is_whole, jobs_among
from envfix.job.unproven import UnprovenPeers
from envfix.job.watch import JobWatch, Stall
from envfix.knowledge.database import Database, bundled

_JOIN_SECONDS = 3


class Coordinator:
    """`tasks` is how many there should be. The first that is admitted is the coordinator's own."""

    def __init__(
        self,
        alarms: Alarms,
        timeout: float,
        *,
        kill: bool,
        tasks: int = 1,
        requeuer: Requeues | None = None,
        db: Callable[[], Database] = bundled,
    ) -> None:
        self._db = db  # it is still being loaded when the job starts
        self._timeout, self._kill, self._expected = timeout, kill, tasks
        self._tasks: dict[int, Task] = {}  # the proven ones, on whose word all decisions rest
        self._unproven = UnprovenPeers(alarms)
        self._jobs: dict[JobKey, JobWatch] = {}
        self._announcer = Announcer(alarms, tasks)
        self._requeue = PendingRequeue(requeuer, timeout, self._announcer)
        self._memory = NodeMemory()
        self._now = self._age = 0.0
        self._is_holding = False  # the tasks that have ended, for a requeue
        # Tasks that find no coordinator to join know too little of each other to act.
        self._waits_for_all = kill or requeuer is not None

    def admit(self, number: int, node: str, link: PeerLink) -> None:
        if not link.is_proven:
            self._unproven.admit(number, node, link)
        elif number in self._tasks:  # its script has gone on to another `envfix run`
            link.send(Instruction("leave"))
        else:
            self._unproven.dismiss(number)
            self._tasks[number] = Task(number, node, link, is_own=not self._tasks)
            if self._is_holding:
                link.send(Instruction("stay"))

    def note_lost(self, number: int, node: str) -> None:
        """For a monitor that goes on alone: the coordinator that it has lost."""
        self._tasks[number] = Task(number, node, is_lost=True)

    def step(self, now: float) -> None:
        seconds, self._now = now - (self._now or now), now
        self._age += seconds
        self._unproven.step(now)
        self._listen()
        self._sort_into_jobs()
        for job in self._jobs.values():
            before = job.stall
            job.step(now, seconds, awaits_tasks=self.unheard > 0 and not is_whole(job.tasks))
            if job.stall and job.stall is not before:
                self._unproven.ask_where_they_are(now)
        for job in self._jobs.values():
            if job.stall and not job.was_ended:
                self._act_on_stall(job, job.stall)
        self._answer_those_that_ended()

    @property
    def may_leave(self) -> bool:
        """Whether the coordinator may exit, given that its own task has ended."""
        if self._is_holding or any(job.awaits_its_report for job in self._jobs.values()):
            return False
        if self.unheard and self._waits_for_all and self._age < _JOIN_SECONDS:
            return False
        (own,) = (job for job in self._jobs.values() if any(task.is_own for task in job.tasks))
        return not own.may_hang_without_its_coordinator or (
            own.has_told_of_a_stall and not self._kill
        )

    @property
    def is_needed(self) -> bool:
        """Whether tasks are at work that will outlive the coordinator's own."""
        return not self._requeue.is_done and any(job.at_work for job in self._jobs.values())

    @property
    def unheard(self) -> int:
        """How many tasks have not joined."""
        return max(0, self._expected - len(self._tasks))

    @property
    def logs(self) -> set[LogFile]:
        return {log for task in self._tasks.values() for log in task.status.logs}

    def hand_over(self) -> None:
        """Makes a running task the coordinator. Those that end meanwhile tell that one again."""
        *others, heir = sorted(self._running, key=lambda task: task.number)
        ended = tuple(task.summary() for task in self._tasks.values() if task.end)
        heir.link.send(Handover(heir.number, heir.node, ended))
        for task in others:
            task.link.send(Handover(heir.number, heir.node))

    def take_over(self, handover: Handover, now: float) -> None:
        self._waits_for_all = True
        for ended in handover.ended:
            self._tasks[ended.number] = Task.from_summary(ended, now)
            if ended.recovery:
                self._requeue.add(ended.recovery, quietly=True)

    def close(self) -> None:
        self._unproven.close()
        for task in self._tasks.values():
            task.link.send(Instruction("leave"))
            task.link.close()

    @property
    def _running(self) -> list[Task]:
        return [task for task in self._tasks.values() if task.is_running]

    def _listen(self) -> None:
        notices = [(t.node, notice) for t in self._tasks.values() for notice in t.hear(self._now)]
        statuses = [(task.node, task.status) for task in self._running]
        for node, text in self._memory.warnings(self._now, statuses):
            notices.append((node, Notice("", f"{text} [host-oom]")))
        has_several_nodes = len({task.node for task in self._tasks.values()}) > 1
        for node, notice in notices:
            text = f"{node}: {notice.text}" if has_several_nodes else notice.text
            self._announcer.say(replace(notice, text=text))
        for node in {task.node for task in self._tasks.values() if task.is_lost}:
            text = (
                f"the monitor on {node} is lost. The job goes on, and will not be ended for a stall"
            )
            self._announcer.say(Notice(f"lost {node}", text))

    def _sort_into_jobs(self) -> None:
        before, self._jobs = self._jobs, {}
        for key, tasks in jobs_among(self._tasks.values()).items():
            self._jobs[key] = before.get(key) or JobWatch(self._timeout, self._say_of, self._db)
            self._jobs[key].tasks = tasks

    def _say_of(self, job: JobWatch, notice: Notice) -> None:
        first = min(job.tasks, key=lambda task: (not task.is_own, task.number))
        has_others = len(self._jobs) > 1 or (self.unheard > 0 and not job.is_distributed)
        self._announcer.say_of(first, notice, is_one_of_several=has_others)

    def _act_on_stall(self, job: JobWatch, stall: Stall) -> None:
        """Tasks can wait for each other in ways that cannot be seen, as through files or MPI."""
        finding = stall.finding
        if not (stall.is_sure and stall.needs_no_other_task):
            others = [other for other in self._jobs.values() if other is not job]
            if any(other.has_worked_lately(self._now) for other in others):
                self._say_of(job, Notice("waiting", verdicts.may_be_waiting(finding, job.quiet)))
                return
            lost = sum(task.is_lost for other in others for task in other.tasks)
            doubts = verdicts.no_answer(self.unheard + lost)
            if any(other.stall and not other.stall.is_sure for other in others):
                doubts.append("it may be waiting for another task, which may be working")
            finding = verdicts.in_doubt(finding, doubts)
        job.tell_of_stall(finding)
        if self._kill and finding.severity == "error":
            job.end()

    def _answer_those_that_ended(self) -> None:
        """A task exits once it has its answer, unless it has been told to stay."""
        ended = [task for task in self._tasks.values() if task.awaits_its_answer]
        for task in ended:
            if task.outcome and task.outcome.recovery:
                self._requeue.add(task.outcome.recovery)
        is_holding = self._requeue.step(self._jobs.values(), self.unheard, self._age)
        if is_holding != self._is_holding:
            self._is_holding = is_holding
            for task in self._tasks.values():
                task.link.send(Instruction("stay" if is_holding else "go"))
        for task in ended:
            task.is_answered = True
            task.link.send(self._unproven.added_to(task.outcome) if task.outcome else Outcome())
