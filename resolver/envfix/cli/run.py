"""envfix run"""

import contextlib
import os
import resource
import signal
from collections.abc import Iterator, Sequence
from typing import Annotated, NoReturn

import typer

from envfix.advice import database
from envfix.advice.assess import check
from envfix.advice.finding import Finding, verdict
from envfix.burnin.plan import Options
from envfix.cli import options
from envfix.cli.burnin import burnt_in
from envfix.cli.report import show_finding
from envfix.cli.terminal import show
from envfix.errors import EnvfixError
from envfix.host import cgroup
from envfix.host.detect import detect
from envfix.stack.activation import activated
from envfix.stack.prefix import active_prefix, python_of, read_prefix


def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND...", help="The job, after `--`.")],
    prefix: options.Prefix = None,
    gpus: options.Gpus = None,
    burnin: Annotated[
        bool, typer.Option("--burnin", help="Burn in first, and start the job only if that passes.")
    ] = False,
    stall_timeout: Annotated[
        float, typer.Option(min=1, metavar="S", help="Silence after which stacks are read.")
    ] = 300,
    kill_on_stall: Annotated[bool, typer.Option("--kill-on-stall", help="End a job that is found stuck.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Do not start the job if the check finds an error.")] = False,
) -> None:
    """Run a job unchanged, warn of trouble, and say why it failed.

    Example: envfix run -p ./env -- torchrun --nproc-per-node 2 train.py
    """
    from envfix.job import process, streams

    environ = process.original_environment()
    if prefix:
        python_of(prefix)
        environ = activated(prefix.resolve(), environ)
    db = host = monitor = None
    with _harmless("the environment was not checked"):
        db, host = database.current(), detect()
        findings = check(db, read_prefix(prefix or active_prefix(environ)), [host], gpus, environ).findings
        _report([finding for finding in findings if finding.severity != "info"])
        if strict and verdict(findings) == "fail":
            raise typer.Exit(1)
    if burnin:
        with burnt_in(prefix or active_prefix(environ), Options(gpus=gpus)) as result:
            outcome = result if isinstance(result, str) else verdict(result.findings, result.skipped)
            if not isinstance(result, str):
                _report(result.findings)
                _say(
                    f"burn-in: {outcome}"
                    + (f"; leave out the bad nodes with --exclude={result.exclude}" if result.exclude else "")
                )
        if outcome == "fail":
            raise typer.Exit(1)
    oom_kills, outputs = cgroup.oom_kills(), streams.outputs()
    try:
        pid = process.start(command, environ, outputs)
    except OSError as error:
        _say(f"cannot run {command[0]}: {error.strerror}")
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
    with _harmless("the job is not watched"):
        from envfix.job.monitor import Alarms, Monitor

        def written() -> int:
            return sum(output.written() for output in outputs.values())

        if db and host:
            alarms = Alarms(_say, lambda finding: _report([finding]))
            monitor = Monitor(db, host, pid, written, alarms, stall_timeout, kill=kill_on_stall)
    code = process.wait(pid, outputs)
    with _harmless("there is no diagnosis"):
        output = b"\n".join(one.finish() for one in dict.fromkeys(outputs.values()))
        if monitor and db and host:
            monitor.stop()
            if code not in (0, -signal.SIGINT, -signal.SIGPIPE):
                from envfix.job.postmortem import postmortem

                risen = None if oom_kills is None else (cgroup.oom_kills() or 0) - oom_kills
                _report(postmortem(db, host, monitor, code, output, risen))
    _exit_as(code)


@contextlib.contextmanager
def _harmless(consequence: str) -> Iterator[None]:
    """No fault of ours may keep the job from running, or change how it ends."""
    try:
        yield
    except typer.Exit:
        raise
    except Exception as error:
        _say(f"{consequence}: {error.message if isinstance(error, EnvfixError) else repr(error)}")


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        show(text, label="envfix: ", style="warning", wrap=False, err=True)


def _report(findings: Sequence[Finding]) -> None:
    with contextlib.suppress(OSError):
        for finding in findings:
            show_finding(finding, err=True, lead="envfix: ")


def _exit_as(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    raise typer.Exit(code if code >= 0 else 128 - code)
