"""Lets the job's output through unchanged, while keeping its ends for a diagnosis."""

import contextlib
import fcntl
import os
import select
import stat
import termios
import threading
import tty

_KEPT = 1 << 20


class FileOutput:
    """A file, as under Slurm, is handed to the job itself and read back afterwards.

    Nothing stands in between.
    """

    def __init__(self, descriptor: int) -> None:
        self.for_job = descriptor
        self._start = self.written()

    def written(self) -> int:
        return os.fstat(self.for_job).st_size

    def started(self) -> None:
        pass

    def resize(self) -> None:
        pass

    def finish(self) -> bytes:
        """The end of what the job wrote."""
        with contextlib.suppress(OSError), open(f"/proc/self/fd/{self.for_job}", "rb") as file:
            file.seek(max(self._start, self.written() - _KEPT))
            return file.read(_KEPT)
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
        # What the job left running may write on for ever, so only this much is read after its end.
        allowance = _KEPT
        with contextlib.suppress(OSError):
            while allowance > 0:
                # Read before waiting, so that silence counts only if all of it came after the end.
                ending = self._ending
                readable, _, _ = select.select([self._source], [], [], 0.1)
                if not readable:
                    if ending:
                        break
                    continue
                data = os.read(self._source, 1 << 16)
                if not data:
                    break
                if ending:
                    allowance -= len(data)
                self._keep(data)
                self._pass_on(data)
        # If our own reader has gone, this passes the closed pipe on to the job.
        os.close(self._source)

    def _keep(self, data: bytes) -> None:
        self._count += len(data)
        self._tail += data
        del self._tail[:-_KEPT]

    def _pass_on(self, data: bytes) -> None:
        while data:
            select.select([], [self._real], [])  # it may be non-blocking
            written = os.write(self._real, data)
            data = data[written:]

    def finish(self) -> bytes:
        """Passes on what is left, and returns the end of what the job wrote."""
        self._ending = True
        self._thread.join()
        return bytes(self._tail)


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
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return FileOutput(descriptor)
    return RelayedOutput(descriptor)
