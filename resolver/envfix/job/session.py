"""One job from its start to the report on its end."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from envfix.base.errors import EnvfixError
from envfix.diagnose.logs import own_reports
from envfix.host.launcher import launch_of, node_name
from envfix.host.model import Host
from envfix.host.sensors import OomCounter
from envfix.job import blind_spots, process, streams
from envfix.job.alarms import Alarms
from envfix.job.hook_client import HookClient
from envfix.job.messages import Outcome, RankReport, SharedLog, TaskEnd
from envfix.job.monitor import Monitor
from envfix.job.requeue import Requeuer
from envfix.job.shared_log import JobOutput, Written
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.packages.stack import Stack

_NEEDS_NO_DIAGNOSIS = (0, -signal.SIGINT, -signal.SIGPIPE)


class CannotRun(Exception):
    def __init__(self, error: OSError) -> None:
        self.error = error


@dataclass
class Check:
    """The check of the environment, which may still be going on when the job starts."""

    is_done: threading.Event = field(default_factory=threading.Event)
    db: Database | None = None
    host: Host | None = None
    stack: Stack | None = None
    is_for_other_gpus: bool = False
    findings: list[Finding] = field(default_factory=list)
    # Has the last word on the diagnosis of a failure, for checks too dear for a healthy job.
    reconsider: Callable[[tuple[Finding, ...]], tuple[Finding, ...]] = lambda findings: findings


@dataclass(frozen=True)
class JobOptions:
    stall_timeout: float
    kill_on_stall: bool
    hook: bool
    requeue: int


@dataclass(frozen=True)
class Ended:
    code: int
    outcome: Outcome = field(default_factory=Outcome)
    speaks_for_the_job: bool = True


class JobSession:
    def __init__(
        self, environ: Mapping[str, str], options: JobOptions, check: Check, alarms: Alarms
    ) -> None:
        def report(finding: Finding) -> None:
            if line := own_reports.as_line(finding, kill_on_stall=options.kill_on_stall):
                alarms.warn(line)
            alarms.report(finding)

        self._environ, self._options, self._check = environ, options, check
        self._alarms = replace(alarms, report=report)
        self._monitor: Monitor | None = None
        self._hook: HookClient | None = None
        self._errors: streams.FileOutput | streams.RelayedOutput | None = None
        self._errors_seen = 0
        self.signals_heard: set[int] = set()

    def has_begun_a_line(self) -> bool:
        """Whether the job has, as a progress bar does, since this was last asked."""
        if not self._errors:
            return False
        before, self._errors_seen = self._errors_seen, self._errors.written()
        return before != self._errors_seen and self._errors.last_byte() not in (b"", b"\n")

    def run(self, command: Sequence[str]) -> Ended:
        ending_signals = process.ending_signals()
        with process.restoring_signals(), contextlib.ExitStack() as cleanup:
            environ = self._environ
            with harmless(self._alarms.warn, "the job runs without the hook"):
                if self._options.hook:
                    self._hook = cleanup.enter_context(contextlib.closing(HookClient()))
                    environ = self._hook.hooked(environ)
            oom_counter, outputs = OomCounter(), streams.outputs()
            self._errors = outputs.get(2)
            output = JobOutput(outputs.values(), node_name(environ), environ)
            try:
                pid = process.start(command, environ, outputs, self.signals_heard)
            except OSError as error:
                self._check.is_done.wait()
                raise CannotRun(error) from None
            output.follow(pid)
            setting_up = process.in_background(lambda: self._watch(pid, command, output))
            code = process.wait(pid, outputs, self.signals_heard)
            was_interrupted = bool(self.signals_heard & ending_signals)

            def finish() -> None:
                output.drain()
                setting_up.join()
                with harmless(self._alarms.warn, "there is no diagnosis"):
                    end = TaskEnd(code, was_interrupted=was_interrupted)
                    self._conclude(end, output, oom_counter.kills())

            cut_short_by = process.unless_interrupted(finish, ending_signals, self.signals_heard)
        monitor = self._monitor
        if code == 0 and monitor and monitor.was_killed:
            code = -signal.SIGTERM  # a job that ends politely has still not finished
        elif code == 0 and cut_short_by:
            code = -cut_short_by
        return Ended(code, monitor.outcome, monitor.speaks_for_the_job) if monitor else Ended(code)

    def _watch(self, pid: int, command: Sequence[str], output: JobOutput) -> None:
        options, check = self._options, self._check
        with harmless(self._alarms.warn, "the job is not watched"):
            launch = launch_of(self._environ)
            output.ignore_earlier_jobs()
            requeuer = None
            if options.requeue:
                requeuer = Requeuer(options.requeue, self._environ, launch, self._alarms.warn)
            self._monitor = Monitor(
                pid=pid,
                output=output,
                requeuer=requeuer,
                alarms=self._alarms,
                stall_timeout=options.stall_timeout,
                kill=options.kill_on_stall,
                hook=self._hook,
                environ=self._environ,
            )
            if requeuer and (not launch or launch.task == 0):
                requeuer.announce()
            check.is_done.wait()
            if check.db and check.host:
                self._monitor.watch_resources(check.db, check.host)
            if not launch or launch.task == 0:
                is_hooked = self._hook is not None
                for text in blind_spots.of(command, check.stack, check.host, is_hooked=is_hooked):
                    self._alarms.warn(text)

    def _conclude(self, end: TaskEnd, output: JobOutput, oom_kills: int | None) -> None:
        monitor = self._monitor
        if not monitor:
            return
        report = monitor.stop(has_failed=end.code not in _NEEDS_NO_DIAGNOSIS)
        if monitor.was_killed:
            end = replace(end, code=end.code or -signal.SIGTERM)
        if end.code in _NEEDS_NO_DIAGNOSIS and not monitor.was_killed:
            end = replace(end, code=0, account=report)
        else:
            written = output.read(monitor.tracebacks)
            end = self._diagnosed(monitor, end, report, written, oom_kills)
        monitor.conclude(end)

    def _diagnosed(
        self,
        monitor: Monitor,
        end: TaskEnd,
        report: RankReport,
        written: Written,
        oom_kills: int | None,
    ) -> TaskEnd:
        from envfix.job.postmortem import postmortem, with_overruns

        check = self._check

        def diagnosis(output: bytes) -> tuple[Finding, ...]:
            if not check.db or not check.host:
                return ()
            stack = check.stack if check.is_for_other_gpus else None
            findings = postmortem(
                check.db, check.host, monitor, end.code, output, oom_kills, stack, check.findings
            )
            return check.reconsider(findings)

        shared = SharedLog(diagnosis(written.whole), written.others) if written.others else None
        report = with_overruns(report, written.whole)
        return replace(end, account=report, findings=diagnosis(written.own), shared_log=shared)


@contextlib.contextmanager
def harmless(warn: Callable[[str], None], consequence: str) -> Iterator[list[str]]:
    """No fault of ours may keep the job from running, or change how it ends.

    Afterwards the list holds the fault, if there was one.
    """
    faults: list[str] = []
    try:
        yield faults
    except EnvfixError as error:
        faults.append(error.message)
    except Exception as error:
        faults.append(repr(error))
    for fault in faults:
        warn(f"{consequence}: {fault}")
