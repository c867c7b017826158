"""run"""

import contextlib
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envfix.advice import database
from envfix.advice.assess import assess, not_nvidia
from envfix.advice.finding import Finding, Skipped, Verdict, errors_among, ranked
from envfix.advice.fit import build_in
from envfix.api import _arguments as arguments
from envfix.api._arguments import PathLike
from envfix.api._events import Callback, Reporter
from envfix.api._results import Result, workflow
from envfix.errors import BadInput, EnvfixError
from envfix.host.detect import detect
from envfix.host.model import Host
from envfix.host.sensors import OomCounter
from envfix.job import process, streams
from envfix.job.monitor import Alarms, Monitor
from envfix.stack.accelerator import Unsupported
from envfix.stack.activation import activated
from envfix.stack.model import Stack
from envfix.stack.prefix import active_prefix, python_of, read_prefix

_NEEDS_NO_DIAGNOSIS = (0, -signal.SIGINT, -signal.SIGPIPE)
_NOT_STARTED = 1
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # as a shell has them


@dataclass(frozen=True)
class RunResult(Result):
    """The findings are the cause of a failure, if there was one, and those of the check."""

    returncode: int  # the job's exit status, or minus the signal that ended it
    started: bool  # False if `strict` or `burnin` held it back, or the command could not be run
    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...] = ()
    why_not_started: str | None = None  # if the command could not be run

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.returncode else super().verdict


@workflow
def run(
    *command: PathLike | Sequence[PathLike],
    prefix: PathLike | None = None,
    gpus: int | None = None,
    burnin: bool = False,
    stall_timeout: float = 300,
    kill_on_stall: bool = False,
    strict: bool = False,
    env: Mapping[str, str] | None = None,
    progress: Callback | None = None,
) -> RunResult:
    """Runs a job unchanged, warns of trouble through `progress`, and says why it failed.

    `command` is the program and its arguments; no shell reads it. The job gets this process's
    standard input, output and error, and the variables `env`, by default `os.environ`. Called from
    the main thread, `run` passes signals on to the job until it ends. After Ctrl-C it then raises
    KeyboardInterrupt.
    """
    arguments.check_gpus(gpus)
    arguments.check_number("stall_timeout", stall_timeout, 1)
    words = _words(command)
    reporter = Reporter(progress)
    environ = dict(os.environ if env is None else env)
    if prefix:
        python_of(Path(prefix))
        environ = activated(Path(prefix).resolve(), environ)

    watched_as = None
    findings: list[Finding] = []
    not_judged: list[Skipped] = []
    with _harmless(reporter, "the environment was not checked") as faults:
        watched_as = db, host = database.current(), detect()
        stack = read_prefix(Path(prefix or active_prefix(environ)))
        checked = assess(db, stack, [host], gpus, environ)
        findings += [finding for finding in checked.findings if finding.severity != "info"]
        build = build_in(db, stack, host.platform)
        if build and isinstance(build.accelerator, Unsupported):
            not_judged.append(not_nvidia(build))
            reporter.warning(f"not judged: {not_judged[0].what}: {not_judged[0].reason}")
        _report(reporter, findings)
    skipped = (*not_judged, *(Skipped("the check", fault) for fault in faults))
    if strict and (faults or errors_among(findings)):
        reporter.warning("the job was not started, because of --strict")
        return RunResult(_NOT_STARTED, started=False, findings=ranked(findings), skipped=skipped)
    if burnin:
        passed, found = _burn_in(prefix or active_prefix(environ), gpus, progress)
        findings += found
        if not passed:
            return RunResult(
                _NOT_STARTED, started=False, findings=ranked(findings), skipped=skipped
            )

    job = _Job(
        words, environ, reporter, stall_timeout, kill_on_stall, stack if not_judged else None
    )
    with process.restoring_signals():
        result = job.run(watched_as)
    raises_on_ctrl_c = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if raises_on_ctrl_c and signal.SIGINT in job.signals_heard:
        raise KeyboardInterrupt  # or a loop over jobs would go on to the next
    return replace(result, findings=ranked([*result.findings, *findings]), skipped=skipped)


def _words(command: Sequence[PathLike | Sequence[PathLike]]) -> list[str]:
    words: list[str] = []
    for part in command:
        for word in part if isinstance(part, list | tuple) else [part]:
            words.append(
                os.fspath(word)
                if isinstance(word, os.PathLike)
                else arguments.text("a command", word)
            )
    if not words:
        raise BadInput("no command was given")
    return words


def _burn_in(
    prefix: PathLike, gpus: int | None, progress: Callback | None
) -> tuple[bool, Sequence[Finding]]:
    """Whether the job may start, and what was found."""
    from envfix.api._burnin import BurninResult, burnin

    def report(result: BurninResult) -> None:
        reporter = Reporter(progress)
        _report(reporter, result.findings)
        advice = (
            f"; leave out the bad nodes with --exclude={result.exclude}" if result.exclude else ""
        )
        reporter.notice(f"burn-in: {result.verdict}{advice}")

    result = burnin(prefix, gpus=gpus, progress=progress, on_report=report)
    return result.verdict != "fail", result.findings


@dataclass(frozen=True)
class _Job:
    command: Sequence[str]
    environ: Mapping[str, str]
    reporter: Reporter
    stall_timeout: float
    kill_on_stall: bool
    unjudged_stack: Stack | None  # the environment's, if its torch is for another maker's GPUs
    signals_heard: set[int] = field(default_factory=set)

    def run(self, watched_as: tuple[database.Database, Host] | None) -> RunResult:
        """Without a database and a host, the job is run but not watched."""
        oom_counter, outputs = OomCounter(), streams.outputs()
        try:
            pid = process.start(self.command, self.environ, outputs)
        except OSError as error:
            problem = f"cannot run {self.command[0]}: {error.strerror}"
            self.reporter.warning(problem)
            code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
            return RunResult(code, started=False, findings=(), why_not_started=problem)

        def written() -> int:
            return sum(output.written() for output in outputs.values())

        monitor = None
        with _harmless(self.reporter, "the job is not watched"):
            if watched_as:
                alarms = Alarms(self.reporter.warning, self.reporter.finding)
                monitor = Monitor(
                    *watched_as, pid, written, alarms, self.stall_timeout, kill=self.kill_on_stall
                )
        code = process.wait(pid, outputs, self.signals_heard)

        findings: tuple[Finding, ...] = ()
        with _harmless(self.reporter, "there is no diagnosis"):
            tails = [output.finish() for output in dict.fromkeys(outputs.values())]
            if monitor:
                monitor.stop()
            if monitor and watched_as and code not in _NEEDS_NO_DIAGNOSIS:
                from envfix.job.postmortem import postmortem

                findings = postmortem(
                    *watched_as,
                    monitor,
                    code,
                    b"\n".join(tails),
                    oom_counter.kills(),
                    self.unjudged_stack,
                )
                _report(self.reporter, findings)
        return RunResult(code, started=True, findings=findings)


def _report(reporter: Reporter, findings: Sequence[Finding]) -> None:
    for finding in findings:
        reporter.finding(finding)


@contextlib.contextmanager
def _harmless(reporter: Reporter, consequence: str) -> Iterator[list[str]]:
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
        reporter.warning(f"{consequence}: {fault}")
