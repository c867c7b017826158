"""--requeue: acts on the cause of a failure, through Slurm.

A batch script may start several `envfix run --requeue` side by side, and a requeue ends them all.
So each leaves a note in the user's cache, and the last one to finish requeues the job for all.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envfix.base import cache_folders, records
from envfix.base.errors import Unavailable
from envfix.base.files import write_atomically
from envfix.diagnose.recovery import Recovery, combined
from envfix.host import hostlist, sensors
from envfix.host.launcher import Launch, node_name
from envfix.host.slurm_requeue import BatchJob
from envfix.job import kept_logs
from envfix.job.messages import LogFile

_ASK_AGAIN = 60  # seconds
_START_SECONDS = 15  # in which a step that was started together with this one leaves its note


@dataclass(frozen=True)
class _Note:
    """Of one launch, or of one `envfix run` that is on its own."""

    step: str
    pids: str  # the node and namespace in which `pid` holds
    pid: int | None  # None for a launch, whose coordinator changes
    is_finished: bool = False
    wanted: Recovery | None = None
    logs: tuple[LogFile, ...] = ()


class Requeuer:
    def __init__(
        self,
        most: int,
        environ: Mapping[str, str],
        launch: Launch | None,
        say: Callable[[str], None],
    ) -> None:
        self._most, self._environ, self._say = most, environ, say
        pids = f"{node_name(environ)} {os.readlink('/proc/self/ns/pid')}"
        step = environ.get("SLURM_STEP_ID", "batch")
        self._note = _Note(step, pids, None if launch else os.getpid())
        self._started = self._asked = time.monotonic()
        self._known: BatchJob | Unavailable | None = None
        self._name = _digest(launch.key if launch else f"{pids} {os.getpid()}")

    @property
    def is_possible(self) -> bool:
        return isinstance(self._job, BatchJob) and self._job.restarts < self._most

    def announce(self) -> None:
        """Better at the start than after the failure."""
        if isinstance(self._job, Unavailable):
            self._say(f"--requeue will not work: {self._job.message}")
        else:
            self._write_note()

    def withdraw(self) -> None:
        """For a run that turns out to be a part of another, whose coordinator speaks for both."""
        self._note = replace(self._note, is_finished=True)
        self._write_note()

    def recover(self, recovery: Recovery, logs: Iterable[LogFile]) -> None:
        """To be called when no task of this launch is at work any more, unless it is a `stop`."""
        if recovery.action == "stop":
            self._say(f"not requeued: {recovery.reason}")
        elif isinstance(self._job, Unavailable):
            self._say(f"not requeued: {self._job.message}")
        elif not self.is_possible:
            runs = self._job.restarts + 1
            self._say(f"not requeued: --requeue is {self._most}, and this was run {runs}")
        else:
            self._note = replace(self._note, wanted=recovery)
            self._finish(logs)

    def finish(self, logs: Iterable[LogFile]) -> None:
        """When all of this launch is over. Another may have left its requeue to this one."""
        if self.is_possible and not self._note.wanted:
            self._finish(logs)

    @property
    def _job(self) -> BatchJob | Unavailable:
        """A controller that did not answer at the start may do so by the time of a failure."""
        is_due = time.monotonic() > self._asked + _ASK_AGAIN
        if self._known is None or (is_due and isinstance(self._known, Unavailable)):
            try:
                self._known = BatchJob(self._environ)
            except Unavailable as error:
                self._known = error
            self._asked = time.monotonic()
        return self._known

    def _finish(self, logs: Iterable[LogFile]) -> None:
        # Once its step has ended, nothing shows where its output went.
        logs = {*logs, *kept_logs.open_logs(self._environ)}
        self._note = replace(self._note, is_finished=True, logs=tuple(logs))
        if self._note.wanted:
            self._wait_for_new_steps()
        # First the own note, so that of two runs that finish together at least one is the last.
        is_noted = self._write_note()
        notes = [self._note, *self._other_notes()]
        if not (wanted := [note.wanted for note in notes if note.wanted]):
            return
        try:
            job = BatchJob(self._environ)
            if not job.is_running:
                return  # another task has requeued it, or somebody has cancelled it
            if not any(self._is_at_work(note, job) for note in notes):
                self._requeue(job, combined(wanted), {log for note in notes for log in note.logs})
            elif not is_noted:
                self._say("not requeued: the job has other runs at work")
            elif self._note.wanted:
                self._say("the job will be requeued when its other runs have finished")
        except Unavailable as error:
            self._say(f"not requeued: {error.message}")

    def _requeue(self, job: BatchJob, recovery: Recovery, logs: set[LogFile]) -> None:
        """Everything is said first, because Slurm may end this process as soon as it is asked."""
        job.check_exclusion(recovery.exclude)
        without = f" without {hostlist.compress(recovery.exclude)}" if recovery.exclude else ""
        count = f"{job.restarts + 1} of {self._most}"
        announcement = f"requeuing job {job.id}{without} ({count}): {recovery.reason}"
        with kept_logs.keeping(job, self._environ, logs, self._say, announcement):
            job.requeue(recovery.exclude)

    def _wait_for_new_steps(self) -> None:
        with contextlib.suppress(Unavailable):
            while (
                isinstance(self._job, BatchJob)
                and time.monotonic() < self._started + _START_SECONDS
            ):
                noted = {note.step for note in (self._note, *self._other_notes())}
                if not any(step.isdecimal() for step in self._job.steps() - noted):
                    return
                time.sleep(1)

    def _is_at_work(self, note: _Note, job: BatchJob) -> bool:
        if note.is_finished:
            return False
        if note.pid and note.pids == self._note.pids:
            return sensors.Process.read(note.pid) is not None
        return note.step in job.steps()

    @property
    def _folder(self) -> Path:
        """One for each run of the job. Clusters that share a home may have the same job numbers."""
        if isinstance(self._job, Unavailable):
            raise self._job
        name = _digest(f"{self._job.id} {self._job.restarts} {self._job.start_time}")
        return cache_folders.short_lived("requeues") / name

    def _write_note(self) -> bool:
        with contextlib.suppress(Unavailable, OSError):
            self._folder.mkdir(exist_ok=True)
            write_atomically(self._folder / self._name, json.dumps(records.plain(self._note)))
            return True
        return False

    def _other_notes(self) -> list[_Note]:
        notes = []
        with contextlib.suppress(Unavailable, OSError):
            for file in self._folder.glob("[!.]*"):
                with contextlib.suppress(OSError, ValueError):
                    if file.name != self._name:
                        notes.append(records.load(_Note, json.loads(file.read_text())))
        return notes


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
