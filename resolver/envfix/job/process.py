"""Starts the job, and passes signals on to it."""

import contextlib
import errno
import functools
import math
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType

from envfix.host import procfs
from envfix.job.streams import FileOutput, RelayedOutput

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGURG,
    signal.SIGXCPU,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
_AWAITED = {*_FORWARDED, signal.SIGCHLD, signal.SIGWINCH}
# The seconds that are left for the output and a diagnosis, once envfix has been told to end.
_AFTER_THE_JOB, _AFTER_A_SIGNAL = 4, 1
_SAMPLE = 80  # bytes by which bash tells a script from a binary


def original_environment() -> dict[str, str]:
    """Python adds to its own, for instance LC_CTYPE."""
    entries = (os.fsdecode(entry) for entry in Path("/proc/self/environ").read_bytes().split(b"\0"))
    return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])


@contextlib.contextmanager
def restoring_signals() -> Iterator[None]:
    """Undoes what `start` and `wait` do to the signal mask and the handlers."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    handlers = {number: signal.getsignal(number) for number in {*_FORWARDED, signal.SIGCHLD}}
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            if handler is not None and handler != signal.getsignal(number):
                signal.signal(number, handler)


def start(
    command: Sequence[str],
    environ: Mapping[str, str],
    outputs: Mapping[int, FileOutput | RelayedOutput],
    heard: set[int],
) -> int:
    """In our process group, with our input, so that terminal and scheduler treat it as ever.

    The job inherits which signals are ignored and blocked, except for SIGPIPE and SIGXFSZ. It gets
    those with their default action, because Python forgets how it found them.
    """
    early: list[int] = []
    ignores_children = signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
    if threading.current_thread() is threading.main_thread():
        # What is ignored must stay so until the job has inherited that.
        for number in _FORWARDED:
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                signal.signal(number, lambda number, _: early.append(number))
        if ignores_children:  # the kernel would drop the job's exit status
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ignore_children = functools.partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
    stdout, stderr = (outputs[each].for_job if each in outputs else None for each in (1, 2))

    def spawn(program: str, arguments: Sequence[str]) -> int:
        job = subprocess.Popen(
            arguments,
            executable=program,
            env=environ,
            stdout=stdout,
            stderr=stderr,
            close_fds=False,
            cwd=".",  # which keeps Python from glibc's posix_spawn, whose child ignores two signals
            preexec_fn=ignore_children if ignores_children else None,
        )
        job.returncode = 0  # or Python would take the real one away from `wait`
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        for number in early:
            heard.add(number)
            os.kill(job.pid, number)
        return job.pid

    try:
        program = _program(command[0], environ.get("PATH", os.defpath))
        try:
            return spawn(program, command)
        except OSError as error:
            if error.errno != errno.ENOEXEC or _is_binary(program):
                raise
        # A script without a #! line, which execvp too hands to the shell.
        return spawn("/bin/sh", ["/bin/sh", "--", program, *command[1:]])
    finally:
        for output in set(outputs.values()):
            output.started()


def _program(name: str, path: str) -> str:
    """Looks on the job's PATH. As in a shell, a file that may not be run counts too."""
    if "/" in name:
        return name
    found = shutil.which(name, path=path) or shutil.which(name, os.F_OK, path)
    if found is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    return found


def _is_binary(program: str) -> bool:
    """Such as a program for another processor, whose bytes a shell must not take for commands."""
    with open(program, "rb") as file:
        start = file.readline(_SAMPLE)
    return start.startswith(b"\x7fELF") or b"\0" in start


def wait(pid: int, outputs: Mapping[int, FileOutput | RelayedOutput], heard: set[int]) -> int:
    """Returns the exit code, or minus the signal that ended the job. `heard` gets our signals."""

    def pass_on(number: int, frame: FrameType | None) -> None:
        heard.add(number)
        os.kill(pid, number)

    if threading.current_thread() is not threading.main_thread():  # then signals are not ours
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    # A handler that Python did not install could not be put back.
    handled = [number for number in _FORWARDED if signal.getsignal(number) is not None]
    for number in handled:  # for a signal that goes to a thread from before the mask was set
        signal.signal(number, pass_on)
    while True:
        received = signal.sigtimedwait(_AWAITED, 1)
        if received:
            heard.add(received.si_signo)
        if received and received.si_signo == signal.SIGWINCH:
            for output in outputs.values():
                output.resize()
        elif received and received.si_signo in _FORWARDED and not _job_got_it_too(received):
            os.kill(pid, received.si_signo)
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            for number in handled:
                # The pid is no longer the job's.
                signal.signal(number, lambda number, _: heard.add(number))
            return os.waitstatus_to_exitcode(status)


def ending_signals() -> set[int]:
    """Those that end envfix. Under nohup SIGHUP does not, nor SIGINT after a script's `&`."""
    usual = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    return {number for number in usual if signal.getsignal(number) != signal.SIG_IGN}


def in_background(work: Callable[[], None]) -> threading.Thread:
    """On a thread that takes none of the job's signals, and does not keep envfix from ending."""

    def masked() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        work()

    thread = threading.Thread(target=masked, daemon=True)
    thread.start()
    return thread


def unless_interrupted(work: Callable[[], None], ending: set[int], heard: set[int]) -> int | None:
    """Does what is left after the job's end. Returns the signal that cut that short, if any.

    The work may block for ever, on a reader that has stopped reading.
    """
    if threading.current_thread() is not threading.main_thread():
        work()
        return None
    earlier = heard & ending
    deadline = time.monotonic() + _AFTER_THE_JOB if earlier else math.inf
    thread = in_background(work)
    while thread.is_alive() and time.monotonic() < deadline:
        thread.join(0.01)
        received = signal.sigtimedwait(_AWAITED, 0)
        if received:
            heard.add(received.si_signo)
        if (received and received.si_signo in ending) or heard & ending != earlier:
            deadline = min(deadline, time.monotonic() + _AFTER_A_SIGNAL)
    return min(heard & ending) if thread.is_alive() else None


def _job_got_it_too(received: signal.struct_siginfo) -> bool:
    """A terminal signals its whole process group, and Slurm every process of a step."""
    from_kernel = received.si_code > 0
    if from_kernel:
        return received.si_signo != signal.SIGHUP or os.getsid(0) != os.getpid()
    return (
        "SLURM_STEP_ID" in os.environ
        and procfs.read(Path(f"/proc/{received.si_pid}/comm")) == "slurmstepd"
    )
