"""Connections between the tasks: JSON lines, with heartbeats so that silence is always noticed."""

import contextlib
import hashlib
import json
import queue
import random
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from envfix.errors import Unavailable
from envfix.host.launcher import Launch

Message = dict[str, Any]

_HEARTBEAT = 2
_SILENCE = 30
_LONGEST = 4 << 20
_PORTS = range(20000, 29400)  # below torch's usual ports, and below those that the kernel hands out
_PORTS_TRIED = 8


class Connection:
    """Messages to and from one other task. An empty message is a heartbeat."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_SILENCE)
        self._socket = connection
        self._sending = threading.Lock()
        self._inbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self.peer: str = connection.getpeername()[0].removeprefix("::ffff:")
        self.lost = False
        self.is_proven = True
        for work in (self._listen, self._beat):
            threading.Thread(target=work, daemon=True).start()

    def _listen(self) -> None:
        with contextlib.suppress(OSError, ValueError), self._socket.makefile("rb") as lines:
            while True:
                message = json.loads(lines.readline(_LONGEST))
                if not isinstance(message, dict):
                    break
                if message:
                    self._inbox.put(message)
        self.lost = True
        self._inbox.put(None)

    def _beat(self) -> None:
        while not self.lost:
            self.send({})
            time.sleep(_HEARTBEAT)

    def send(self, message: Message) -> None:
        # A broken connection shows on the receiving side.
        with self._sending, contextlib.suppress(OSError):
            self._socket.sendall(json.dumps(message, default=str).encode() + b"\n")

    def receive(self, timeout: float | None = None) -> Message | None:
        """None once the other end has gone or fallen silent, or after `timeout`."""
        if self.lost and self._inbox.empty():
            return None
        try:
            return self._inbox.get(timeout=timeout)
        except queue.Empty:
            return None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


def _ports(launch: Launch) -> list[int]:
    """Task 0 takes the first that is free, and the others try each. The key keeps jobs apart."""
    return random.Random(launch.key).sample(_PORTS, _PORTS_TRIED)


def _greeting(launch: Launch) -> Message:
    return {"envfix": hashlib.sha256(launch.key.encode()).hexdigest()}


def listen(launch: Launch) -> socket.socket:
    """Task 0's server, on the first free one of the launch's ports."""
    dualstack = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dualstack else socket.AF_INET
    for port in _ports(launch):
        with contextlib.suppress(OSError):
            return socket.create_server(
                ("", port), family=family, backlog=4096, dualstack_ipv6=dualstack
            )
    raise Unavailable(f"none of the ports {_ports(launch)} is free on {launch.node}")


def admit(
    server: socket.socket, launch: Launch, timeout: float, count: int
) -> dict[int, tuple[Connection, Message]]:
    """The tasks that arrive in time, each with its first message."""
    arrived: dict[int, tuple[Connection, Message]] = {}

    def welcome(connection: Connection, hello: Message) -> None:
        arrived[hello["task"]] = connection, hello

    deadline = time.monotonic() + timeout
    server.settimeout(0.05)
    with server:
        while len(arrived) < count and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                accept(server, launch, welcome)
    # A copy, because a late greeting may still add to it.
    return dict(sorted(arrived.copy().items()))


def accept(
    server: socket.socket, launch: Launch, welcome: Callable[[Connection, Message], object]
) -> None:
    """Takes one connection. If it is a task of this launch, another thread calls `welcome`."""

    def greet(connection: Connection) -> None:
        connection.send(_greeting(launch))
        hello = connection.receive(_SILENCE)
        if hello and _belongs_to(launch, hello):
            welcome(connection, hello)
        else:
            connection.close()

    accepted, _ = server.accept()
    threading.Thread(target=greet, args=(Connection(accepted),), daemon=True).start()


def _belongs_to(launch: Launch, hello: Message) -> bool:
    repeats_greeting = hello.items() >= _greeting(launch).items()
    return repeats_greeting and hello.get("task") in range(launch.tasks)


def join(launch: Launch, hello: Message, timeout: float) -> Connection | None:
    """Connects to task 0 and sends `hello`. None if it is not found in time."""
    address = "127.0.0.1" if launch.task == 0 else launch.head
    deadline = time.monotonic() + timeout
    while True:
        for port in _ports(launch):
            if time.monotonic() > deadline:
                return None
            with contextlib.suppress(OSError):
                connection = Connection(socket.create_connection((address, port), timeout=2))
                if connection.receive(timeout=5) == _greeting(launch):
                    connection.send(_greeting(launch) | hello | {"task": launch.task})
                    return connection
                connection.close()
        time.sleep(0.2)
