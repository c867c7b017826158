"""Messages between two tasks, each signed, with heartbeats so that silence is always noticed."""

import contextlib
import hmac
import json
import select
import socket
import threading
import time
from collections import deque
from typing import Any

from envfix.base.text import one_line

Message = dict[str, Any]

_HEARTBEAT = 2
_SILENCE = 30
_LAST_WORDS = 2  # seconds for which closing waits for a proven peer to take what is left
_LENGTH_BYTES, _SIGNATURE_BYTES = 4, 32
_LONGEST, _LONGEST_UNPROVEN = 4 << 20, 1 << 20  # bytes in a message
_UNREAD, _UNREAD_UNPROVEN = 4 << 20, 64 << 10  # bytes in the inbox at which reading pauses
_UNSENT_MESSAGES = 2  # of the longest, before a peer that does not read is dropped
_DEEPEST = 20
_LONGEST_TEXT = 2000
_LARGEST_NUMBER = 1 << 63

# All unproven peers together get this much of a process's attention.
_UNPROVEN_BYTES_A_SECOND, _UNPROVEN_MESSAGES_A_SECOND = 1 << 20, 1000
_unproven_turn = threading.Lock()


class Signer:
    """Signs or checks the messages of one direction. They are numbered, so none can be repeated."""

    def __init__(self, session_key: bytes, sender: bytes) -> None:
        self._key = hmac.digest(session_key, b"from " + sender, "sha256")
        self._count = 0

    def sign(self, body: bytes) -> bytes:
        self._count += 1
        return hmac.digest(self._key, self._count.to_bytes(8, "big") + body, "sha256") + body

    def check(self, signed: bytes) -> bytes:
        body = signed[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(self.sign(body), signed):
            raise ValueError("a message has a wrong signature")
        return body


def framed(data: bytes) -> bytes:
    return len(data).to_bytes(_LENGTH_BYTES, "big") + data


def read_frame(source: socket.socket, longest: int, deadline: float) -> bytes:
    """The deadline is for the whole frame, so that a trickle of bytes does not put it off."""
    length = int.from_bytes(_read(source, _LENGTH_BYTES, deadline), "big")
    if length > longest:
        raise ValueError("a message is too long")
    return _read(source, length, deadline)


def _read(source: socket.socket, count: int, deadline: float) -> bytes:
    data = bytearray()
    while len(data) < count:
        try:
            piece = source.recv(min(count - len(data), 1 << 16))
        except BlockingIOError:
            if not _is_ready(source, select.POLLIN, deadline - time.monotonic()):
                raise TimeoutError from None
            continue
        if not piece:
            raise ConnectionError("the other end has closed the connection")
        data += piece
    return bytes(data)


def _is_ready(which: socket.socket, event: int, seconds: float) -> bool:
    poll = select.poll()
    poll.register(which, event)
    return seconds > 0 and bool(poll.poll(seconds * 1000))


def parse(body: bytes, *, is_proven: bool) -> Message:
    """Raises ValueError for anything but a JSON object."""
    try:
        message = json.loads(body)
    except RecursionError:
        raise ValueError("a message is nested too deeply") from None
    if not isinstance(message, dict):
        raise ValueError("a message is not an object")
    return message if is_proven else dict(_harmless(message, _DEEPEST))


def _harmless(value: Any, depth: int) -> Any:
    """With text that is safe to print, and numbers that are safe to compute with."""
    if depth < 0:
        raise ValueError("a message is nested too deeply")
    if isinstance(value, dict):
        return {_harmless(key, depth): _harmless(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_harmless(item, depth - 1) for item in value]
    if isinstance(value, str):
        return one_line(value[:_LONGEST_TEXT])
    if isinstance(value, int | float) and not abs(value) < _LARGEST_NUMBER:  # or is NaN
        return None
    return value


class Connection:
    """To one other task, after the handshake. An empty message is a heartbeat.

    Without proof, anybody could have made the signatures.
    """

    def __init__(
        self, link: socket.socket, ours: Signer, theirs: Signer, peer: str, *, is_proven: bool
    ) -> None:
        link.setblocking(False)
        self._socket, self._ours, self._theirs = link, ours, theirs
        self.peer, self.is_proven = peer, is_proven
        self.lost = False
        self._is_closed = False
        self._longest = _LONGEST if is_proven else _LONGEST_UNPROVEN
        self._inbox: deque[bytes] = deque()
        self._unread = 0
        self._outbox = bytearray()
        self._receiving, self._sending = threading.Condition(), threading.Condition()
        for work in (self._read_all, self._write_all):
            threading.Thread(target=work, daemon=True).start()

    @classmethod
    def pair(cls) -> tuple["Connection", "Connection"]:
        """Both ends in this process, where nobody can come between them."""
        first, second = (
            cls(end, Signer(b"", b""), Signer(b"", b""), "localhost", is_proven=True)
            for end in socket.socketpair()
        )
        return first, second

    @property
    def waiting(self) -> int:
        """How many messages have come and not been received."""
        return len(self._inbox)

    def send(self, message: Message) -> None:
        """Never blocks. A broken connection shows on the receiving side."""
        body = json.dumps(message, default=str).encode()
        with self._sending:
            if len(self._outbox) > _UNSENT_MESSAGES * self._longest:
                self._shut_down()
            elif not self._is_closed:
                self._outbox += framed(self._ours.sign(body))
                self._flush()
                if self._outbox:
                    self._sending.notify_all()

    def receive(self, timeout: float | None = None) -> Message | None:
        """None once the other end has gone or fallen silent, or after `timeout`."""
        with self._receiving:
            self._receiving.wait_for(lambda: self._inbox or self.lost, timeout)
            if not self._inbox:
                return None
            body = self._inbox.popleft()
            self._unread -= len(body)
            self._receiving.notify_all()
        try:
            return parse(body, is_proven=self.is_proven)
        except ValueError:
            self.close()
            return None

    def close(self) -> None:
        with self._sending:
            if self.is_proven:
                self._sending.wait_for(lambda: not self._outbox, _LAST_WORDS)
            self._shut_down()
        with self._receiving:
            self._receiving.notify_all()

    def _shut_down(self) -> None:
        self._is_closed = True
        self._outbox.clear()
        self._sending.notify_all()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _flush(self) -> None:
        try:
            del self._outbox[: self._socket.send(self._outbox, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._outbox.clear()

    def _write_all(self) -> None:
        while not self._is_closed:
            with self._sending:
                if not self._sending.wait_for(lambda: self._outbox or self._is_closed, _HEARTBEAT):
                    self.send({})
                    continue
            with contextlib.suppress(ValueError):  # the socket has just been closed
                _is_ready(self._socket, select.POLLOUT, _HEARTBEAT)
            with self._sending:
                self._flush()
                self._sending.notify_all()

    def _read_all(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            while not self._is_closed:
                self._read_one()
        with self._sending:
            self._shut_down()
            self._socket.close()
        with self._receiving:
            self.lost = True
            self._receiving.notify_all()

    def _read_one(self) -> None:
        signed = read_frame(self._socket, self._longest, time.monotonic() + _SILENCE)
        body = self._theirs.check(signed)
        if not self.is_proven:
            with _unproven_turn:
                time.sleep(1 / _UNPROVEN_MESSAGES_A_SECOND + len(body) / _UNPROVEN_BYTES_A_SECOND)
        if body == b"{}":
            return
        most = _UNREAD if self.is_proven else _UNREAD_UNPROVEN
        with self._receiving:
            self._inbox.append(body)
            self._unread += len(body)
            self._receiving.notify_all()
            while self._unread > most and not self._is_closed:
                self._receiving.wait(_HEARTBEAT)
