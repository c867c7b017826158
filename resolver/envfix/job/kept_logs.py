"""Keeps the logs of a run that is about to be requeued.

Unless it is told to append, Slurm empties the batch script's files and those of `srun -o` as the
next run opens them. The script's own `>` and `tee` do so in any case.
"""

import contextlib
import glob
import itertools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import psutil

from envfix.base.errors import Unavailable
from envfix.host import procfs
from envfix.host.launcher import node_name
from envfix.host.slurm_requeue import BatchJob
from envfix.job.messages import LogFile

_LAST_LINES = 1  # seconds in which srun writes out what it has been sent
_WRITE_LOGS = ("srun", "tee")  # on descriptors other than 1 and 2
_SRUN_LOG = re.compile(r"\0(?:--output[=\0]|--error[=\0]|-[oe]\0?)([^\0]+)")
_LIKE_A_LOG = re.compile(r"(\.(log|out|err)|log[^/]*\.txt)$", re.IGNORECASE)
_FIELDS = {
    "j": "SLURM_JOB_ID",
    "A": "SLURM_ARRAY_JOB_ID",
    "a": "SLURM_ARRAY_TASK_ID",
}
_MOST_NAMED = 4


@contextlib.contextmanager
def keeping(
    job: BatchJob,
    environ: Mapping[str, str],
    logs: Iterable[LogFile],
    say: Callable[[str], None],
    announcement: str,
) -> Iterator[None]:
    """Raises Unavailable if a log cannot be kept. On any such error, all is left as it was.

    The batch script's files are renamed, and so also get what is written until the run has ended.
    The others are copied, because the next run may append to them after all.
    """
    renamed, copied = _endangered(job, environ, logs)
    kept: dict[Path, Path] = {}
    try:
        try:
            for log in (*renamed, *copied):
                kept[log] = _reserve(log, job.restarts + 1)
            if kept:
                more = f" and {len(kept) - _MOST_NAMED} more" if len(kept) > _MOST_NAMED else ""
                names = ", ".join(map(str, list(kept.values())[:_MOST_NAMED]))
                say(f"this run's output is kept as {names}{more}")
            say(announcement)
            time.sleep(_LAST_LINES if kept else 0)
            for log in copied:
                shutil.copyfile(log, kept[log])
            for log in renamed:
                log.replace(kept[log])
        except OSError as error:
            raise Unavailable(f"the log {log} cannot be kept: {error.strerror}") from None
        yield
    except Unavailable:
        for log, place in kept.items():
            with contextlib.suppress(OSError):
                if not log.exists():
                    place.replace(log)
                elif log in copied or not place.stat().st_size:
                    place.unlink()
        raise


def _endangered(
    job: BatchJob, environ: Mapping[str, str], noted: Iterable[LogFile]
) -> tuple[list[Path], list[Path]]:
    """The batch script's files, and the others."""
    appends, here = job.appends_to_logs(), node_name(environ)
    batch: set[Path] = set()
    for pattern in () if appends else job.log_patterns - {os.devnull}:
        if not (found := _matches(pattern, environ)):
            raise Unavailable(f"the log {pattern} cannot be found on {here}, and would be emptied")
        batch |= found
    others: set[Path] = set()
    for log in {*noted, *open_logs(environ)}:
        if appends and log.is_appended_to:
            continue
        if log.node != here and not log.is_inner and not os.path.exists(log.path):
            raise Unavailable(f"the log {log.path} is only on {log.node}, and would be emptied")
        others.add(Path(log.path))
    others = {path.resolve() for path in others if _is_ours(path)}
    # A pattern with a node's name in it may also match the log of another job.
    renamed = batch & others
    return sorted(renamed), sorted(log for log in (batch | others) - renamed if log.stat().st_size)


def open_logs(environ: Mapping[str, str]) -> set[LogFile]:
    """Those of the job's processes on this node."""
    logs = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            for path, appends in (
                _logs_of(process, environ) if _is_of_the_job(process, environ) else ()
            ):
                logs.add(LogFile(node_name(environ), path, appends))
    return logs


def inner_logs(pids: Iterable[int], node: str) -> Iterator[LogFile]:
    """What a job writes anew at each start: by `>`, by `tee`, or to a file with a log's name.

    They are closed by the time of a requeue, so this is for while the job runs.
    """
    for pid in pids:
        folder = Path(f"/proc/{pid}")
        is_tee = procfs.read(folder / "comm") == "tee"
        with contextlib.suppress(OSError):
            for number in os.listdir(folder / "fd"):
                with contextlib.suppress(OSError, IndexError):
                    path = os.readlink(f"{folder}/fd/{number}")
                    is_log = is_tee or number in ("1", "2") or _LIKE_A_LOG.search(path)
                    if is_log and path.startswith("/") and not path.startswith("/dev/"):
                        flags = int(procfs.read(folder / "fdinfo" / number).split()[3], 8)
                        if flags & os.O_ACCMODE and not flags & os.O_APPEND:
                            yield LogFile(node, path, is_appended_to=False, is_inner=True)


def _is_of_the_job(process: psutil.Process, environ: Mapping[str, str]) -> bool:
    if process.uids().real != os.getuid() or process.status() == psutil.STATUS_DISK_SLEEP:
        return False
    return process.environ().get("SLURM_JOB_ID") == environ.get("SLURM_JOB_ID")


def _logs_of(process: psutil.Process, environ: Mapping[str, str]) -> Iterator[tuple[str, bool]]:
    """Each with whether it is appended to, in a job whose logs Slurm appends to."""
    name, may_append = process.name(), True
    if name == "srun":
        words = "\0".join(process.cmdline())
        may_append = not re.search(r"\0--open-mode[=\0]t", words)
        # Such a file may be opened on the task's node, and not by srun.
        for pattern in _SRUN_LOG.findall(words):
            for path in _matches(os.path.join(process.cwd(), pattern), environ):
                yield str(path), may_append
    for file in process.open_files():
        if file.mode != "r" and (file.fd in (1, 2) or name in _WRITE_LOGS):
            yield file.path, may_append and bool(file.flags & os.O_APPEND)


def _matches(pattern: str, environ: Mapping[str, str]) -> set[Path]:
    """The files of this job that a name such as log-%j-%t.out stands for.

    scontrol fills in some of the fields, and not always as the node did.
    """

    def expanded(field: re.Match[str]) -> str:
        value = environ.get(_FIELDS.get(field[2], ""))
        return value.zfill(int(field[1] or 0)) if value else "%" if field[2] == "%" else "*"

    names = glob.glob(re.sub(r"%([0-9]?)([A-Za-z%])", expanded, glob.escape(pattern)))
    paths = {Path(name).resolve() for name in names if not re.search(r"\.run[0-9]+\b", name)}
    return set(filter(_is_ours, paths))


def _is_ours(path: Path) -> bool:
    return path.is_file() and os.access(path, os.W_OK)


def _reserve(log: Path, run: int) -> Path:
    """A new, empty file beside the log, as slurm-4711.run1.out."""
    for attempt in itertools.count(1):
        mark = f".run{run}" if attempt == 1 else f".run{run}-{attempt}"
        place = log.with_name(f"{log.stem}{mark}{log.suffix}")
        with contextlib.suppress(FileExistsError):
            place.touch(log.stat().st_mode & 0o666, exist_ok=False)
            break
    return place
