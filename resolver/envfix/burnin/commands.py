"""Runs other people's code under watch: the imports of requirements, and a project's own proof."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from envfix.burnin import processes
from envfix.burnin.keeper import keeper
from envfix.burnin.workload.beacon import FOLDER_VARIABLE

_POLL = 0.02
_LOOK_EVERY = 0.5
_WORK = 0.2  # seconds on a core that count as work. A loop that only polls takes minutes for it.
_TAIL_BYTES = 1 << 14


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    cwd: Path
    log: Path
    pulse: Path  # a file that grows as the command gets on
    idle_timeout: float  # for when `pulse` stands still, and nothing computes or waits for a disk
    busy_timeout: float | None = None  # for when `pulse` stands still
    stack_signal: int | None = None  # makes it write its stack to the log
    environ: Mapping[str, str] | None = None  # in place of what the others get


@dataclass(frozen=True)
class Exit:
    code: int | None  # negative for a signal; None if it was ended for making no progress
    seconds: float
    tail: str  # of its output

    def __str__(self) -> str:
        if self.code is None:
            return f"made no progress, and was ended after {self.seconds:.0f} s"
        if self.code < 0:
            return f"died of signal {-self.code} ({signal.strsignal(-self.code)})"
        return f"exited with status {self.code}"


@contextlib.contextmanager
def guarded_folder(log_dir: Path | None) -> Iterator[Path]:
    """A new folder for logs. No command that was run for it outlives the block, or envfix."""
    if log_dir:
        log_dir.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="envfix-burnin-", dir=log_dir)).resolve()
    with keeper(folder, keep_logs=log_dir is not None):
        try:
            yield folder
        finally:
            processes.sweep(folder)


def run_all(
    commands: Sequence[Command],
    folder: Path,
    environ: Mapping[str, str],
    at_once: int = 1,
    advance: Callable[[int], None] = lambda amount: None,
) -> list[Exit]:
    """`folder` is from `guarded_folder`. The exits are in the order of the commands."""
    mark = {FOLDER_VARIABLE: str(folder)}
    waiting = list(enumerate(commands))
    running: dict[int, _Running] = {}
    exits: dict[int, Exit] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                number, command = waiting.pop(0)
                running[number] = _Running(command, {**(command.environ or environ), **mark})
            time.sleep(_POLL)
            for number in [number for number, each in running.items() if each.is_over()]:
                exits[number] = running.pop(number).end()
                advance(1)
    finally:
        for each in running.values():
            each.kill()
    return [exits[number] for number in range(len(commands))]


class _Running:
    def __init__(self, command: Command, environ: Mapping[str, str]) -> None:
        self._command = command
        with command.log.open("ab") as log:
            self._process = subprocess.Popen(
                command.arguments,
                cwd=command.cwd,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started = self._looked = self._pulsed = self._worked = time.monotonic()
        self._pulse_size = 0
        self._core_seconds = 0.0

    def is_over(self) -> bool:
        if self._process.poll() is not None:
            return True
        now, command = time.monotonic(), self._command
        if now - self._looked < _LOOK_EVERY:
            return False
        self._looked = now
        size = command.pulse.stat().st_size if command.pulse.exists() else 0
        if size != self._pulse_size:
            self._pulse_size, self._pulsed, self._worked = size, now, now
        elif self._is_working():
            self._worked = now
        if command.busy_timeout and now - self._pulsed > command.busy_timeout:
            return True
        return now - self._worked > command.idle_timeout

    def _is_working(self) -> bool:
        """An import may compile for minutes, in itself or in a child."""
        total = 0.0
        try:
            leader = psutil.Process(self._process.pid)
            for process in (leader, *leader.children(recursive=True)):
                if process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
                    return True
                total += sum(process.cpu_times()[:4])
        except psutil.NoSuchProcess:  # children come and go
            return True
        except psutil.AccessDenied:
            return False
        if abs(total - self._core_seconds) < _WORK:
            return False
        self._core_seconds = total
        return True

    def end(self) -> Exit:
        code, seconds = self._process.poll(), time.monotonic() - self._started
        if code is None and self._command.stack_signal:
            self._process.send_signal(self._command.stack_signal)
            time.sleep(0.2)
        self.kill()
        with self._command.log.open("rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _TAIL_BYTES))
            return Exit(code, seconds, log.read().decode(errors="replace"))

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # it is stuck in the kernel
            self._process.wait(2)
