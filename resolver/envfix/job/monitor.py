"""One task's monitor. It looks at the job, tells the coordinator, and does what that orders."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import psutil

from envfix.host import sensors
from envfix.host.launcher import launch_of, node_name
from envfix.host.model import Host
from envfix.job import kept_logs, stall
from envfix.job.alarms import Alarms
from envfix.job.connections import launch_of_ranks
from envfix.job.coordinator import Coordinator
from envfix.job.coordinator_link import CoordinatorLink
from envfix.job.hook_client import HookClient
from envfix.job.messages import (
    Instruction,
    LogFile,
    Notice,
    Outcome,
    RankReport,
    TaskEnd,
    TaskStatus,
)
from envfix.job.peers import Peers
from envfix.job.process_table import ProcessTable
from envfix.job.requeue import Requeuer
from envfix.job.resources import Resources
from envfix.job.shared_log import JobOutput
from envfix.job.stall import StallClock
from envfix.job.writers import lineage
from envfix.knowledge.database import Database, bundled

_SHORTEST_PAUSE = 0.5
_LAST_RANKS = 2  # seconds
_STATUSES_A_SECOND = 100  # that the coordinator has to read, however many tasks there are
_MOST_INNER_LOGS = 32
_NO_HOOK = (
    "a rank runs without envfix's hook: python -E, -I and -S skip it, and so does a new PYTHONPATH."
    " Only py-spy can read its stack, if it may"
)
_SECONDS_TO_END = 10  # as for a handler that saves a checkpoint


class _Chore:
    """Something that is done as often as its cost allows. `duty` is a share of one core's time."""

    def __init__(self, duty: float, longest_pause: float) -> None:
        self._duty, self._longest_pause = duty, longest_pause
        self.due = 0.0

    def do(self, work: Callable[[], None]) -> None:
        started = time.thread_time()
        work()
        affordable = min((time.thread_time() - started) / self._duty, self._longest_pause)
        self.due = time.monotonic() + max(_SHORTEST_PAUSE, affordable)


class Monitor:
    """Memory and GPUs are watched once `db` and `host` are known, through `watch_resources`."""

    def __init__(
        self,
        pid: int,
        output: JobOutput,
        alarms: Alarms,
        stall_timeout: float,
        *,
        kill: bool,
        requeuer: Requeuer | None = None,
        hook: HookClient | None = None,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self._timeout, self._kill, self._environ = stall_timeout, kill, environ
        self._node = node_name(environ)
        self._output, self._requeuer = output, requeuer
        aside = output.aside
        self._alarms = replace(alarms, warn=aside(alarms.warn), report=aside(alarms.report))
        self._processes = ProcessTable(pid, hook)
        self._clock = StallClock(self._processes, stall_timeout)
        self._peers = Peers(environ, stall_timeout, is_hooked=hook is not None)
        self._lineage = lineage(self._node)
        self._db: Database | None = None  # with the site's advisories, once the check has loaded it
        self._idle = 0.0
        self._inner_logs: dict[LogFile, None] = {}  # the latest last
        self._glances = _Chore(duty=0.002, longest_pause=stall_timeout / 6)
        self._surveys = _Chore(duty=0.006, longest_pause=60)
        self._last_look = time.monotonic()
        self._status_due = self._trace_due = 0.0
        self._stopping = threading.Event()
        self._notified: set[str] = set()
        self._link = CoordinatorLink(
            launch_of(environ), self._node, self._new_coordinator, self._obey, self._alarms
        )
        self.resources: Resources | None = None
        self.was_killed = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def pids(self) -> set[int]:
        return set(self._processes.snapshots)

    @property
    def tracebacks(self) -> list[str]:
        return list(self._processes.tracebacks)

    @property
    def raised_before_hanging(self) -> list[str]:
        return self._processes.raised_before_hanging

    @property
    def outcome(self) -> Outcome:
        return self._link.outcome or Outcome()

    @property
    def speaks_for_the_job(self) -> bool:
        """False for one of a distributed job's several tasks, unless it is the coordinator."""
        return self._link.is_coordinator or not self._peers.is_distributed

    def watch_resources(self, db: Database, host: Host) -> None:
        self._db = db
        self.resources = Resources(db, host)

    def stop(self, *, has_failed: bool = False) -> RankReport:
        """To be called when the job has ended."""
        self._stopping.set()
        self._thread.join()
        if self.resources:
            self.resources.close()
        self._processes.glance()
        self._processes.survey()
        # Where rank 0 is the launcher, as under Lightning, the others fail just after it.
        deadline = time.monotonic() + _LAST_RANKS
        while has_failed and self._processes.numbers and time.monotonic() < deadline:
            time.sleep(0.05)
            self._processes.survey()
        self._peers.note_end(self._processes)
        ended = (replace(rank, node=self._node) for rank in self._processes.the_ended())
        return RankReport(tuple(ended), self._processes.world_size)

    def conclude(self, end: TaskEnd) -> None:
        """Waits for the coordinator's answer, which is then `outcome`. Call `stop` first."""
        try:
            last_coordinator = self._link.conclude(self._status(), end)
        finally:
            self._link.close()
        if self._requeuer and last_coordinator and not end.was_interrupted:
            self._requeuer.finish(last_coordinator.logs)

    def _new_coordinator(self, tasks: int) -> Coordinator:
        return Coordinator(
            self._alarms,
            self._timeout,
            kill=self._kill,
            tasks=tasks,
            requeuer=self._requeuer,
            db=lambda: self._db or bundled(),
        )

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                now = time.monotonic()
                if now >= self._surveys.due:
                    self._surveys.do(self._survey)
                if now >= self._glances.due:
                    self._glances.do(self._look)
                self._link.exchange()
                self._stopping.wait(min(_SHORTEST_PAUSE, self._glances.due - time.monotonic()))
        except Exception as error:  # whatever happens here, the job goes on
            self._link.close()
            self._alarms.warn(f"no longer watching the job: {error!r}")

    def _notify(self, topic: str, text: str) -> None:
        if topic not in self._notified:
            self._notified.add(topic)
            self._link.send(Notice(topic, text))

    def _survey(self) -> None:
        self._processes.survey()
        if self._requeuer:
            self._inner_logs |= dict.fromkeys(kept_logs.inner_logs(self.pids, self._node))
            self._inner_logs = dict.fromkeys(list(self._inner_logs)[-_MOST_INNER_LOGS:])
        for cause, text in self.resources.look(self.pids) if self.resources else ():
            self._notify(f"{self._node} {cause}", f"{text} [{cause}]")
        if "no hook" not in self._notified and self._processes.has_rank_without_hook():
            self._notify("no hook", _NO_HOOK)
            self._peers.is_hooked = False

    def _look(self) -> None:
        now = time.monotonic()
        # The time in which envfix itself was suspended, with the job, does not count.
        seconds, self._last_look = min(now - self._last_look, max(1, self._timeout / 3)), now
        if self._clock.wants_a_close_look:
            self._processes.survey()
        self._processes.glance()
        has_output = self._output.is_new()
        if has_output:
            self._processes.forget_traces()
        elif now >= self._trace_due:
            self._processes.trace()
        if has_output or now >= self._trace_due:
            self._trace_due = now + self._timeout / 5
        self._clock.tick(seconds, has_output=has_output)
        self._peers.note(self._processes, seconds)
        has_run = any(self._processes.snapshots[pid].has_run for pid in self._processes.leaders)
        self._idle = 0 if has_output or has_run else self._idle + seconds
        if not self._link.has_peers:
            self._find_the_other_monitors()
        if now >= self._status_due:
            self._link.send(self._status())
            self._status_due = now + self._link.tasks / _STATUSES_A_SECOND

    def _status(self) -> TaskStatus:
        return TaskStatus(
            quiet=self._clock.quiet,
            idle=self._idle,
            longest_wait=self._clock.longest_wait,
            memory=self.resources.memory if self.resources else 0,
            memory_limit=self.resources.memory_limit if self.resources else None,
            paces=self._clock.paces(),
            is_distributed=self._peers.is_distributed,
            world=self._peers.world,
            logs=(*self._output.log_files, *self._inner_logs),
            lineage=self._lineage,
        )

    def _find_the_other_monitors(self) -> None:
        ranks = [self._processes.snapshots[pid] for pid in self._processes.numbers]
        if not ranks:
            return
        # Without LOCAL_WORLD_SIZE, only a group shows that no more ranks will come here.
        if "LOCAL_WORLD_SIZE" in ranks[0].variables or all(rank.group_size for rank in ranks):
            numbers = {*self._processes.numbers.values(), *self._processes.ended}
            if launch := launch_of_ranks(ranks[0].variables, numbers, self._node):
                self._link.connect_to(launch)
                self._peers.is_tied = True
                if self._requeuer and launch.task:
                    self._requeuer.withdraw()

    def _obey(self, order: Instruction) -> None:
        if order.to == "account":
            report = self._clock.report(self._node, self._environ)
            is_deadlocked = stall.is_deadlocked(report.ranks, self._processes.snapshots)
            self._link.send(replace(report, is_deadlocked=is_deadlocked))
        elif order.to == "kill" and self._kill:
            self.was_killed = True
            _end_processes(self.pids)


def _end_processes(pids: Collection[int]) -> None:
    """Ends a stuck job with SIGTERM, and then SIGKILL for those that are left."""
    processes = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            processes.append(psutil.Process(pid))  # which notices if the pid is used again
    _signal_all(processes, signal.SIGTERM)
    _signal_all(processes, signal.SIGCONT)
    deadline = time.monotonic() + _SECONDS_TO_END
    while time.monotonic() < deadline and any(sensors.Process.read(each.pid) for each in processes):
        time.sleep(0.05)
    _signal_all(processes, signal.SIGKILL)


def _signal_all(processes: Collection[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
