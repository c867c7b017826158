"""One job from its start to the report on its end."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from envfix.advice.database import Database
from envfix.advice.finding import Finding
from envfix.errors import EnvfixError
from envfix.host.launcher import launch_of
from envfix.host.model import Host
from envfix.host.sensors import OomCounter
from envfix.job import blind_spots, process, requeue, streams
from envfix.job.head import Alarms
from envfix.job.messages import Account, End, Outcome
from envfix.job.monitor import Monitor
from envfix.job.witnesses import Witnesses
from envfix.stack.model import Stack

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


@dataclass(frozen=True)
class Options:
    stall_timeout: float
    kill_on_stall: bool
    hook: bool
    requeue: int


@dataclass(frozen=True)
class Ended:
    code: int
    outcome: Outcome = field(default_factory=Outcome)
    speaks_for_the_job: bool = True


class Session:
    def __init__(
        self, environ: Mapping[str, str], options: Options, check: Check, alarms: Alarms
    ) -> None:
        self._environ, self._options, self._check, self._alarms = environ, options, check, alarms
        if options.requeue:
            self._alarms = replace(
                alarms,
                recover=lambda how: requeue.requeue(how, options.requeue, environ, alarms.warn),
            )
        self._monitor: Monitor | None = None
        self._witnesses: Witnesses | None = None
        self._outcome = Outcome()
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
                    self._witnesses = cleanup.enter_context(contextlib.closing(Witnesses()))
                    environ = self._witnesses.hooked(environ)
            oom_counter, outputs = OomCounter(), streams.outputs()
            self._errors = outputs.get(2)
            written = streams.counter(outputs.values())
            try:
                pid = process.start(command, environ, outputs, self.signals_heard)
            except OSError as error:
                self._check.is_done.wait()
                raise CannotRun(error) from None
            setting_up = process.in_background(lambda: self._watch(pid, command, written))
            code = process.wait(pid, outputs, self.signals_heard)
            was_interrupted = bool(self.signals_heard & ending_signals)

            def finish() -> None:
                tails = [stream.finish() for stream in dict.fromkeys(outputs.values())]
                output = b"\n".join(dict.fromkeys(tails))  # both streams may go to one file
                setting_up.join()
                with harmless(self._alarms.warn, "there is no diagnosis"):
                    end = End(code, was_interrupted=was_interrupted)
                    self._conclude(end, output, oom_counter.kills())

            cut_short_by = process.unless_interrupted(finish, ending_signals, self.signals_heard)
        monitor = self._monitor
        if code == 0 and monitor and monitor.was_killed:
            code = -signal.SIGTERM  # a job that ends politely has still not finished
        elif code == 0 and cut_short_by:
            code = -cut_short_by
        return Ended(code, self._outcome, not monitor or monitor.speaks_for_the_job)

    def _watch(self, pid: int, command: Sequence[str], written: Callable[[], int]) -> None:
        options, check = self._options, self._check
        with harmless(self._alarms.warn, "the job is not watched"):
            launch = launch_of(self._environ)
            self._monitor = Monitor(
                db=None,
                host=None,
                pid=pid,
                written=written,
                alarms=self._alarms,
                stall_timeout=options.stall_timeout,
                kill=options.kill_on_stall,
                witnesses=self._witnesses,
                environ=self._environ,
            )
            check.is_done.wait()
            if check.db and check.host:
                self._monitor.watch_resources(check.db, check.host)
            if not launch or launch.task == 0:
                is_hooked = self._witnesses is not None
                for text in blind_spots.of(command, check.stack, check.host, is_hooked=is_hooked):
                    self._alarms.warn(text)
                if options.requeue:
                    requeue.warn_if_impossible(self._environ, self._alarms.warn)

    def _conclude(self, end: End, output: bytes, oom_kills: int | None) -> None:
        monitor = self._monitor
        if not monitor:
            return
        account = monitor.stop(has_failed=end.code not in _NEEDS_NO_DIAGNOSIS)
        if monitor.was_killed:
            end = replace(end, code=end.code or -signal.SIGTERM)
        if end.code in _NEEDS_NO_DIAGNOSIS and not monitor.was_killed:
            end = replace(end, code=0, account=account)
        else:
            end = self._diagnosed(monitor, end, account, output, oom_kills)
        self._outcome = monitor.conclude(end)

    def _diagnosed(
        self, monitor: Monitor, end: End, account: Account, output: bytes, oom_kills: int | None
    ) -> End:
        from envfix.job.postmortem import postmortem, with_overruns

        check = self._check
        findings: tuple[Finding, ...] = ()
        if check.db and check.host:
            stack = check.stack if check.is_for_other_gpus else None
            findings = postmortem(
                check.db, check.host, monitor, end.code, output, oom_kills, stack, check.findings
            )
        return replace(end, account=with_overruns(account, output), findings=findings)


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
