"""run"""

import contextlib
import json
import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.api import _arguments as arguments
from envfix.api._arguments import PathLike
from envfix.api._events import Callback, Event, Reporter
from envfix.api._results import Result, workflow
from envfix.base.errors import BadInput
from envfix.base.files import write_atomically
from envfix.check import commands
from envfix.check.assess import not_nvidia
from envfix.check.damage import with_damage
from envfix.check.examination import Examination
from envfix.check.extension_fit import incompleteness
from envfix.diagnose.logs import own_reports
from envfix.diagnose.recovery import Recovery
from envfix.environment.activation import activated
from envfix.environment.prefix import active_prefix, python_of
from envfix.environment.reader import Environment
from envfix.environment.survey import survey
from envfix.host.detect import detect
from envfix.job import process
from envfix.job.alarms import Alarms
from envfix.job.session import CannotRun, Check, JobOptions, JobSession, harmless
from envfix.knowledge import database
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped, Verdict, errors_among, ranked
from envfix.packages.accelerator import Unsupported

_CHECK_SECONDS = 0.4  # after that the job starts, and the check goes on beside it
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
    recovery: Recovery | None = None  # after a failure: whether to run it again, and where not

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
    no_hook: bool = False,
    requeue: int = 0,
    report: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    progress: Callback | None = None,
) -> RunResult:
    """Runs a job unchanged, warns of trouble through `progress`, and says why it failed.

    `command` is the program and its arguments; no shell reads it. The job gets this process's
    standard input, output and error, and the variables `env`, by default `os.environ`. Called from
    the main thread, `run` passes signals on to the job until it ends. After Ctrl-C it then raises
    KeyboardInterrupt. `report` is a file for the result as JSON.
    """
    arguments.check_gpus(gpus)
    arguments.check_number("stall_timeout", stall_timeout, 1)
    arguments.check_number("requeue", requeue, 0)
    words = _words(command)
    report_file = _report_file(report) if report else None
    earlier_report = _version_of(report_file)
    reporter = Reporter(progress)
    environ = dict(os.environ if env is None else env)
    if not prefix:
        with harmless(reporter.warning, "the project's environment is not used"):
            prefix = arguments.of_project(environ, reporter)
    if prefix:
        python_of(Path(prefix))
        environ = activated(Path(prefix).resolve(), environ)

    check, skipped, faults = Check(), list[Skipped](), list[str]()

    def make_the_check() -> None:
        with harmless(reporter.warning, "the environment was not checked") as found:
            _check(check, prefix, gpus, environ, reporter, skipped, with_files=strict)
        faults.extend(found)
        skipped.extend(Skipped("the check", fault) for fault in faults)
        check.is_done.set()

    process.in_background(make_the_check).join(None if strict or burnin else _CHECK_SECONDS)
    may_start = not (strict and (faults or errors_among(check.findings)))
    burnt_in: Sequence[Finding] = ()
    if not may_start:
        reporter.warning("the job was not started, because of --strict")
    elif burnin:
        may_start, burnt_in = _burn_in(prefix or active_prefix(environ), gpus, progress)

    options = JobOptions(stall_timeout, kill_on_stall, hook=not no_hook, requeue=requeue)

    def tell(event: Event) -> None:
        if progress:
            progress(replace(event, mid_line=session.has_begun_a_line()))

    during_the_job = Reporter(tell)
    alarms = Alarms(during_the_job.warning, during_the_job.finding)
    session: JobSession = JobSession(environ, options, check, alarms)
    result, is_for_the_job = RunResult(_NOT_STARTED, started=False, findings=()), True
    if may_start:
        result, is_for_the_job = _run_job(session, words, reporter)
    findings = ranked([*result.findings, *check.findings, *burnt_in])
    result = replace(result, findings=findings, skipped=tuple(skipped))
    # Tasks may be given one file. A success must not hide what another has just written there.
    is_taken = not result.returncode and _version_of(report_file) != earlier_report
    if report_file and is_for_the_job and not is_taken:
        with harmless(reporter.warning, "there is no report"):
            write_atomically(report_file, json.dumps(result.to_json(), indent=2) + "\n")
    raises_on_ctrl_c = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if raises_on_ctrl_c and signal.SIGINT in session.signals_heard:
        raise KeyboardInterrupt  # or a loop over jobs would go on to the next
    return result


def _check(
    check: Check,
    prefix: PathLike | None,
    gpus: int | None,
    environ: Mapping[str, str],
    reporter: Reporter,
    skipped: list[Skipped],
    *,
    with_files: bool,
) -> None:
    """Fills `check` as far as it gets.

    Unless asked, it does not look at every file: all nodes of a job would do so at once.
    """
    check.db, check.host = db, host = database.current(), detect()
    folder = Path(prefix or active_prefix(environ))
    python_of(folder)
    examination = Examination(db, survey(folder, environ), [host], gpus, environ)
    check.stack, build = examination.survey.stack, examination.build
    found = [*examination.from_outside, *examination.assessment.findings, *incompleteness(folder)]
    found += arguments.behind_its_project(db, folder)
    if with_files:
        found += examination.of_damage
    found = [finding for finding in found if finding.severity != "info"]
    check.findings = commands.for_prefix(db, found, folder, ())
    check.reconsider = lambda findings: _with_lost_files(db, folder, findings)
    if build and isinstance(build.accelerator, Unsupported):
        check.is_for_other_gpus = True
        skipped.append(not_nvidia(build))
        reporter.warning(f"not judged: {skipped[-1].what}: {skipped[-1].reason}")
    _report(reporter, check.findings)


def _with_lost_files(
    db: Database, prefix: Path, failure: tuple[Finding, ...]
) -> tuple[Finding, ...]:
    try:
        findings = with_damage(db, Environment.read(prefix), failure)
    except (OSError, BadInput):  # the environment is being changed, or has gone
        return failure
    if findings == failure:
        return failure
    return *commands.for_prefix(db, findings[:1], prefix, ()), *findings[1:]


def _run_job(session: JobSession, words: list[str], reporter: Reporter) -> tuple[RunResult, bool]:
    """Also whether the result is the whole job's, and not that of one task that ended well."""
    try:
        ended = session.run(words)
    except CannotRun as refusal:
        problem = f"cannot run {words[0]}: {refusal.error.strerror}"
        reporter.warning(problem)
        code = _NOT_FOUND if isinstance(refusal.error, FileNotFoundError) else _NOT_EXECUTABLE
        return RunResult(code, started=False, findings=(), why_not_started=problem), True
    outcome = ended.outcome
    if ended.code and ended.speaks_for_the_job and errors_among(outcome.findings):
        reporter.warning(f"{own_reports.FAILED}{ended.code}")
    result = RunResult(ended.code, True, outcome.findings, recovery=outcome.recovery)
    return result, ended.speaks_for_the_job or ended.code != 0


def _report_file(report: PathLike) -> Path:
    """Checked now, and not after days of work. Only an earlier report may be replaced."""
    file = arguments.path("report", report).absolute()
    if not os.access(file.parent, os.W_OK) or file.is_dir():
        raise BadInput(f"cannot write the report {file}")
    if file.is_file():
        with file.open("rb") as stream:
            start = stream.read(100)
        if start and b'"returncode":' not in start:
            raise BadInput(f"{file} holds something other than a report", hint="name a new file")
    return file


def _version_of(file: Path | None) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        if file and file.is_file():
            return file.stat().st_ino, file.stat().st_mtime_ns
    return None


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


def _report(reporter: Reporter, findings: Sequence[Finding]) -> None:
    for finding in findings:
        reporter.finding(finding)
