"""Lets one envfix at a time change an environment, and sets a guardian over its change."""

import contextlib
import errno
import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from envfix.base.progress import Progress
from envfix.host import procfs
from envfix.install import journal

# Seconds without a heartbeat after which a holder on another machine counts as dead.
_SILENCE = 30 * journal.HEARTBEAT
_POLL = 0.2  # seconds


@contextlib.contextmanager
def exclusive(prefix: Path, progress: Progress) -> Iterator[None]:
    """On leaving, even by SIGKILL, whatever the journal still lists is taken back."""
    is_new = not prefix.exists()
    descriptor, token = _acquire(prefix, progress)
    guardian = None
    try:
        # It shares the lock and envfix's output, so whoever waits for either waits for it too.
        program = [sys.executable, "-I", "-S", journal.__file__]
        guardian = subprocess.Popen(
            [*program, prefix, token, "new" if is_new else "old"],
            stdin=subprocess.PIPE,
            pass_fds=[descriptor],
            start_new_session=True,
        )
        if token:
            journal.Places(prefix).holder.write_text(_holder_text(token, guardian.pid))
        yield
    finally:
        try:
            if guardian:
                guardian.communicate()  # it does the tidying, so a second Ctrl-C cannot stop that
            if guardian is None or guardian.returncode:
                journal.leave(prefix, token, remove_prefix=is_new)
        finally:
            os.close(descriptor)


def _acquire(prefix: Path, progress: Progress) -> tuple[int, str]:
    """Returns the lock file's descriptor, and a token if that file cannot be locked."""
    path = journal.Places(prefix).busy
    waiting = f"Waiting for another envfix to finish with {prefix}"
    while True:
        # The holder before us removes the file, and perhaps its folder, as it leaves.
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.notice(waiting)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError as error:  # Lustre is often mounted without locks
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            os.close(descriptor)
            token = _become_holder(journal.Places(prefix).holder, progress, waiting)
            return os.open(os.devnull, os.O_RDONLY), token
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor, ""
        os.close(descriptor)


def _become_holder(path: Path, progress: Progress, waiting: str) -> str:
    """It is the turn of whoever creates the file. The guardian touches it for as long as it lives.

    No two clocks are compared: the file's date only has to change.
    """
    token = os.urandom(16).hex()
    last_seen, since = None, 0.0
    while True:
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x") as file:
                file.write(_holder_text(token))
            return token
        seen = _look_at(path)
        if seen is None:
            continue
        is_alive = _is_alive(seen[0])
        if last_seen is None and is_alive is not False:
            progress.notice(f"{waiting}, which {path} names")
        if seen != last_seen:
            last_seen, since = seen, time.monotonic()
        if is_alive is None:
            is_alive = time.monotonic() - since < _SILENCE
        if not is_alive:
            _remove_dead_holder(path, seen)
        time.sleep(_POLL)


def _look_at(path: Path) -> tuple[str, int] | None:
    """Its text and date. NFS asks the server for them only when the file is opened."""
    try:
        with path.open() as file:
            return file.read(), os.fstat(file.fileno()).st_mtime_ns
    except FileNotFoundError:
        return None


def _remove_dead_holder(path: Path, seen: tuple[str, int]) -> None:
    """Of several who wait, one alone does it, or a second would remove the first one's file."""
    claim = path.with_name(f"{path.name}-{seen[1]}")
    try:
        claim.touch(exist_ok=False)
    except (FileExistsError, FileNotFoundError):
        return
    try:
        if _look_at(path) == seen:
            path.unlink()
    finally:
        claim.unlink()


def _holder_text(token: str, *guardian: int) -> str:
    processes = {pid: _start_of(pid) for pid in (os.getpid(), *guardian)}
    facts = {"host": socket.gethostname(), "processes": processes, "pid space": _pid_space()}
    return json.dumps(facts | {"token": token})


def _is_alive(holder_text: str) -> bool | None:
    """None where its processes cannot be seen from here."""
    with contextlib.suppress(ValueError, KeyError, OSError):
        holder = json.loads(holder_text)
        if holder["pid space"] == _pid_space():
            return any(_start_of(int(pid)) == start for pid, start in holder["processes"].items())
    return None


def _pid_space() -> str:
    """Names the processes that this one sees. /proc may hide those of other users."""
    boot = procfs.read(Path("/proc/sys/kernel/random/boot_id")).strip()
    return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.geteuid()}"


def _start_of(pid: int) -> str | None:
    """Tells a process from a later one with its id. None once it has ended."""
    fields = procfs.read(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
    return fields[19] if fields and fields[0] != "Z" else None
