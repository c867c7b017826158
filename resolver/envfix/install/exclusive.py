"""Lets one envfix at a time change an environment, and leaves no change half made."""

import contextlib
import errno
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from envfix.base.progress import Progress
from envfix.install import journal


@contextlib.contextmanager
def exclusive(prefix: Path, progress: Progress) -> Iterator[bool]:
    """Gives whether an interrupted change had to be taken back first.

    On leaving, even by SIGKILL, whatever the journal still lists is taken back.
    """
    _recover_first_release(prefix)
    is_new = not prefix.exists()
    descriptor = _acquire(prefix, progress)
    guardian = None
    try:
        guardian = _start_guardian(prefix, descriptor, is_new=is_new)
        if was_interrupted := journal.Places(prefix).journal.exists():
            progress.notice(f"Taking back an interrupted change to {prefix}")
            journal.roll_back(prefix)
        shutil.rmtree(journal.Places(prefix).work, ignore_errors=True)
        journal.Places(prefix).work.mkdir(exist_ok=True)
        yield was_interrupted
    finally:
        try:
            if guardian:
                guardian.communicate()  # it does the tidying, so a second Ctrl-C cannot stop that
            if guardian is None or guardian.returncode:
                journal.leave(prefix, remove_prefix=is_new)
        finally:
            os.close(descriptor)


def recover(prefix: Path, progress: Progress) -> bool:
    """Waits for a change that is under way, or takes back one that a crash cut short.

    Returns whether it took one back.
    """
    _recover_first_release(prefix)
    if not journal.Places(prefix).journal.exists():
        return False
    with exclusive(prefix, progress) as was_interrupted:
        return was_interrupted


def _start_guardian(prefix: Path, descriptor: int, *, is_new: bool) -> "subprocess.Popen[bytes]":
    """It shares the lock and envfix's output, so whoever waits for either waits for it too."""
    program = [sys.executable, "-I", "-S", journal.__file__]
    return subprocess.Popen(
        [*program, prefix, "new" if is_new else "old"],
        stdin=subprocess.PIPE,
        pass_fds=[descriptor],
        start_new_session=True,
    )


def _acquire(prefix: Path, progress: Progress) -> int:
    path = journal.Places(prefix).busy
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
            progress.notice(f"Waiting for another envfix to finish with {prefix}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError as error:  # Lustre is often mounted without locks
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


def _recover_first_release(prefix: Path) -> None:
    """That release swapped whole folders. Killed in the middle, it left the old one aside."""
    old = prefix.with_name(f".{prefix.name}.envfix") / "old"
    if not old.is_dir() or (prefix.exists() and not journal.Places(prefix).unfinished.exists()):
        return
    if prefix.exists():
        aside = old / journal.new_saved_folder(old)
        aside.parent.mkdir(exist_ok=True)
        prefix.rename(aside)  # the user may have saved files in it since
    old.rename(prefix)
