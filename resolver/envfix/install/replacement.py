"""Puts a new environment in place so that a failure leaves what was there."""

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from envfix.progress import Progress
from envfix.stack.prefix import UNFINISHED

_HISTORY = Path("conda-meta/history")  # conda takes a folder for an environment by this file


class Replacement:
    """Works in a hidden folder beside the prefix, because a rename cannot cross file systems."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self._work = prefix.with_name(f".{prefix.name}.envfix")
        self.staging = self._work / "new"
        self._old = self._work / "old"

    @contextlib.contextmanager
    def exclusive(self, progress: Progress) -> Iterator[None]:
        """Keeps other installs out. Tidies up after an earlier failure, and after our own."""
        descriptor = self._acquire(progress)
        try:
            self._tidy()
            yield
        finally:
            try:
                self._tidy()
                with contextlib.suppress(OSError):
                    (self._work / "lock").unlink()
            finally:
                os.close(descriptor)
            with contextlib.suppress(OSError):
                self._work.rmdir()

    @contextlib.contextmanager
    def swapped(self) -> Iterator[None]:
        """Inside, the new environment is in place but unfinished, and the old can come back."""
        (self.staging / UNFINISHED).touch()
        (self.staging / _HISTORY).unlink(missing_ok=True)
        if self.prefix.exists():
            shutil.copymode(self.prefix, self.staging)
            self.prefix.rename(self._old)
        self.staging.rename(self.prefix)
        yield
        (self.prefix / _HISTORY).touch()
        (self.prefix / UNFINISHED).unlink()

    def _tidy(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)
        if (self.prefix / UNFINISHED).exists():
            self.prefix.rename(self.staging)
        if self._old.exists():
            # A superseded environment loses its name first, so that half of one is never taken
            # back.
            self._old.rename(
                self._work / f"superseded-{os.getpid()}" if self.prefix.exists() else self.prefix
            )
        for folder in (self.staging, *self._work.glob("superseded-*")):
            shutil.rmtree(folder, ignore_errors=True)

    def _acquire(self, progress: Progress) -> int:
        path = self._work / "lock"
        while True:
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            except FileNotFoundError:
                continue
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress.notice(f"Waiting for another envfix to finish with {self.prefix}")
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:  # Lustre is often mounted without locks
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
            with contextlib.suppress(
                FileNotFoundError
            ):  # the holder before us removes the file as it leaves
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    return descriptor
            os.close(descriptor)
