"""The hook's thread and its socket, made so that the job meets neither.

It calls the C library, because gevent, eventlet and mocks replace what is in `os`, `socket`,
`select` and `time`. And the thread's loop makes no object that the garbage collector counts, or
the collector might finalize the job's objects on this thread, at which Tk, for one, aborts.
"""

import _socket
import contextlib
import ctypes
import posix
from typing import Any, Callable, Optional

_waiting = ctypes.CDLL(None)  # lets the job's threads run during a call
_libc = ctypes.PyDLL(None)  # does not
_F_DUPFD_CLOEXEC = 1030
_POLLIN, _POLLOUT = 1, 4
_SIG_SETMASK = 2
_SIGSET_BYTES = 128
_LONGEST_WAIT = 1 << 30  # ms; to convert -1, ctypes would make an exception
_LONGEST_STOP = 2000  # ms for which an answer that is under way may hold up the job


class _Poll(ctypes.Structure):
    _fields_ = (("fd", ctypes.c_int), ("events", ctypes.c_short), ("revents", ctypes.c_short))


class _Socket:
    """A job may close every descriptor, as a daemon does, and get our number for a file of its own.

    So each use first proves that the number still leads to this socket. No call blocks.
    """

    def __init__(self, kind: int, address: Optional[str] = None) -> None:
        """Without an address, it sends to itself."""
        made = _socket.socket(_socket.AF_UNIX, kind)
        try:
            made.setblocking(False)
            if not address:
                made.bind("")
            made.connect(address or made.getsockname())
            self._identity = b"socket:[%d]" % posix.fstat(made.fileno()).st_ino
            # Far up, so that the job's own files get the numbers that they would without us.
            lowest = min(posix.sysconf("SC_OPEN_MAX"), 1024) - 8
            self._number: int = _libc.fcntl(made.fileno(), _F_DUPFD_CLOEXEC, lowest)
        finally:
            made.close()
        self._link = b"/proc/self/fd/%d" % self._number
        self._buffer = ctypes.create_string_buffer(64)
        self._into = ctypes.byref(self._buffer)  # ctypes would make one for each call

    def fileno(self) -> int:
        length = _libc.readlink(self._link, self._into, len(self._buffer))
        if length < 0 or self._buffer.raw[:length] != self._identity:
            raise OSError("the descriptor is the job's now")
        return self._number

    def send(self, data: bytes) -> int:
        sent: int = _libc.send(self.fileno(), data, len(data), _socket.MSG_NOSIGNAL)
        if sent <= 0:
            raise OSError("envfix has gone")
        return sent

    def receive(self) -> bytes:
        if _libc.recv(self.fileno(), self._into, 1, 0) <= 0:
            raise OSError("envfix has gone")
        return self._buffer.raw[:1]

    def close(self) -> None:
        with contextlib.suppress(OSError):
            _libc.close(self.fileno())


class Responder:
    """Answers envfix's questions on a thread. Whatever goes wrong ends that, and nothing else.

    Its methods are for the job's own threads, so that no descriptor is opened behind their back.
    """

    def __init__(
        self,
        address: str,
        greeting: bytes,
        answer: Callable[[bytes], bytes],
        start_new_thread: Callable[..., Any],
    ) -> None:
        self._answer, self._start_new_thread = answer, start_new_thread
        self._pid = posix.getpid()
        self._stop_request = _Socket(_socket.SOCK_DGRAM)
        try:
            self._line = _Socket(_socket.SOCK_STREAM, address)
            self._line.send(greeting)
        except OSError:
            self._stop_request.close()
            raise
        self._stop_poll, self._line_poll = polls = (_Poll * 2)()
        self._polls = ctypes.byref(polls)
        self._unsent = b""
        self._is_running = False
        self._task = ""  # the thread's folder in /proc

    def start(self) -> None:
        if self._is_running or posix.getpid() != self._pid:
            return
        before, everything = (ctypes.create_string_buffer(_SIGSET_BYTES) for _ in range(2))
        _libc.sigfillset(everything)
        _libc.pthread_sigmask(_SIG_SETMASK, None, before)
        try:
            # The thread inherits this mask, so that it takes none of the job's signals.
            _libc.pthread_sigmask(_SIG_SETMASK, everything, None)
            self._is_running = True
            self._start_new_thread(self._serve, ())
        except RuntimeError:
            self._is_running = False
            self.close()
        finally:
            _libc.pthread_sigmask(_SIG_SETMASK, before, None)

    def stop(self) -> None:
        """Returns once the kernel no longer counts the thread. Questions wait for `start`."""
        if not self._is_running or posix.getpid() != self._pid:
            return
        with contextlib.suppress(OSError):
            self._stop_request.send(b"!")
            for _ in range(10 * _LONGEST_STOP):
                if not self._is_running and not posix.access(self._task, posix.F_OK):
                    return
                _waiting.usleep(100)
            self.close()  # the thread ends when it finds that

    def close(self) -> None:
        self._line.close()
        self._stop_request.close()

    def _serve(self) -> None:
        try:
            self._task = "/proc/" + posix.readlink("/proc/thread-self")
            while self._wait():
                if self._unsent:
                    self._unsent = self._unsent[self._line.send(self._unsent) :]
                else:
                    self._unsent = self._answer(self._line.receive())
            self._stop_request.receive()
        except BaseException:
            self.close()
        self._is_running = False

    def _wait(self) -> bool:
        """Until the line is ready. False if the thread is to stop instead."""
        self._stop_poll.events = _POLLIN
        self._line_poll.events = _POLLOUT if self._unsent else _POLLIN
        while True:
            self._stop_poll.fd = self._stop_request.fileno()
            self._line_poll.fd = self._line.fileno()
            # It may also be interrupted, as glibc does to every thread for setuid.
            if _waiting.poll(self._polls, 2, _LONGEST_WAIT) > 0:
                return not self._stop_poll.revents
