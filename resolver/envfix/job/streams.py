"""Lets the job's output through unchanged, while keeping its ends for a diagnosis."""

import contextlib
import fcntl
import os
import select
import stat
import subprocess
import termios
import threading
import tty

KEPT = 1 << 20


class FileOutput:
    """A file, as under Slurm, is handed to the job itself and read back afterwards.

    Nothing stands in between. The same goes for what cannot be written to, so that the job finds
    that out itself.
    """

    is_held_up = False

    def __init__(self, descriptor: int) -> None:
        self.for_job = descriptor
        self.is_regular = stat.S_ISREG(os.fstat(descriptor).st_mode)

    def written(self) -> int:
        return os.fstat(self.for_job).st_size

    def started(self) -> None:
        pass

    def resize(self) -> None:
        pass

    def last_byte(self) -> bytes:
        with contextlib.suppress(OSError):
            if self.written():  # which only a regular file has
                with open(f"/proc/self/fd/{self.for_job}", "rb") as file:
                    file.seek(-1, os.SEEK_END)
                    return file.read(1)
        return b""

    def read(self, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        with contextlib.suppress(OSError), open(f"/proc/self/fd/{self.for_job}", "rb") as file:
            file.seek(start)
            return file.read(end - start)
        return b""


class RelayedOutput:
    """Output that we pass on.

    A pty stands in for a terminal, so that progress bars still work; a pipe for anything else.
    """

    def __init__(self, descriptor: int) -> None:
        self._real = descriptor
        self._is_terminal = os.isatty(descriptor)
        if self._is_terminal:
            self._source, self.for_job = os.openpty()
            tty.setraw(self.for_job)  # the real terminal does its own line-end translation
        else:
            self._source, self.for_job = os.pipe()
        self.resize()
        self.is_held_up = False  # by a reader that does not read, such as a pager
        self._standby = _Standby(self._source, self._real)
        self._count = 0
        self._tail = bytearray()
        self._ending = False
        self._thread = threading.Thread(target=self._relay, daemon=True)

    def written(self) -> int:
        return self._count

    def started(self) -> None:
        """To be called once the job holds its own copy of `for_job`."""
        os.close(self.for_job)
        self._thread.start()

    def resize(self) -> None:
        """Gives the pty the size of the real terminal."""
        if not self._is_terminal:
            return
        with contextlib.suppress(OSError):
            window_size = fcntl.ioctl(self._real, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._source, termios.TIOCSWINSZ, window_size)

    def _relay(self) -> None:
        has_more = False
        with contextlib.suppress(OSError):
            has_more = self._relay_until_the_end()
        self._standby.release(to_take_over=has_more)
        # If our own reader has gone, this passes the closed pipe on to the job.
        os.close(self._source)

    def _relay_until_the_end(self) -> bool:
        """Whether something that the job left running may still write."""
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        poll.register(self._real, 0)  # only to hear that its reader has gone
        allowance = KEPT
        while allowance > 0:
            # Read before waiting, so that silence counts only if all of it came after the end.
            ending = self._ending
            ready = dict(poll.poll(100))
            if self._real in ready:
                return False
            if not ready:
                if ending:
                    break
                continue
            data = os.read(self._source, 1 << 16)
            if not data:
                return False
            if ending:
                allowance -= max(len(data), KEPT // 64)
            self._keep(data)
            self._pass_on(data)
        return True

    def last_byte(self) -> bytes:
        return bytes(self._tail[-1:])

    def _keep(self, data: bytes) -> None:
        self._count += len(data)
        self._tail += data
        del self._tail[:-KEPT]

    def _pass_on(self, data: bytes) -> None:
        self.is_held_up = True
        try:
            while data:
                select.select([], [self._real], [])  # it may be non-blocking
                written = os.write(self._real, data)
                data = data[written:]
        finally:
            self.is_held_up = False

    def finish(self) -> bytes:
        """Passes on what is left, and returns the end of what the job wrote."""
        self._ending = True
        self._thread.join()
        return bytes(self._tail)


class _Standby:
    """A `cat` that goes on relaying when envfix has ended or was killed, so that no writer is."""

    # Its lifeline comes as standard error. A line on it means "go away", and its end "take over".
    _SCRIPT = "exec 3<&2 4<&0 2>/dev/null; { read -r _ <&3 || exec cat <&4; } &"

    def __init__(self, source: int, destination: int) -> None:
        theirs, self._lifeline = os.pipe()
        with contextlib.suppress(OSError):  # an image may have no shell
            subprocess.run(
                ["/bin/sh", "-c", self._SCRIPT],
                stdin=source,
                stdout=destination,
                stderr=theirs,
                cwd="/",
                env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
                start_new_session=True,  # beyond the reach of Ctrl-C
            )
        os.close(theirs)

    def release(self, *, to_take_over: bool) -> None:
        if not to_take_over:
            with contextlib.suppress(OSError):
                os.write(self._lifeline, b"\n")
        os.close(self._lifeline)


def outputs() -> dict[int, FileOutput | RelayedOutput]:
    """For descriptors 1 and 2, but not for one that is closed: that stays closed for the job.

    Where they lead to one place they share one relay, which keeps the order of the lines.
    """
    inherited = [descriptor for descriptor in (1, 2) if _is_inherited(descriptor)]
    if len(inherited) < 2:
        return {descriptor: _output(descriptor) for descriptor in inherited}
    stdout = _output(1)
    if isinstance(stdout, RelayedOutput) and os.path.samestat(os.fstat(1), os.fstat(2)):
        return {1: stdout, 2: stdout}
    return {1: stdout, 2: _output(2)}


def _is_inherited(descriptor: int) -> bool:
    """False also where the stream was closed, and a file of this process has taken its number."""
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False


def _output(descriptor: int) -> FileOutput | RelayedOutput:
    status = os.fstat(descriptor)
    is_null = os.path.samestat(status, os.stat(os.devnull))
    is_device = stat.S_ISCHR(status.st_mode) and not is_null and not os.isatty(descriptor)
    if stat.S_ISREG(status.st_mode) or is_device or _has_no_reader(descriptor):
        return FileOutput(descriptor)
    return RelayedOutput(descriptor)


def _has_no_reader(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, 0)
    return bool(poll.poll(0))
