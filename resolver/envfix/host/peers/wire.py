"""How the tasks of a launch find task 0, and how it takes them in."""

import contextlib
import queue
import random
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from envfix.base.errors import Unavailable
from envfix.host.launcher import Launch
from envfix.host.peers.connection import Connection, Message
from envfix.host.peers.handshake import Handshake, NoProof
from envfix.host.peers.keys import Keys

_PORTS = range(20000, 29400)  # below torch's usual ports, and below those that the kernel hands out
_PORTS_TRIED = 8
_POLL = 0.05
_HANG_UP_SECONDS = 5
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 10  # between two tries of a port

# What strangers can cost task 0.
_CONNECTIONS_A_SECOND = 1000
_MOST_HANDSHAKES = 128
_SLOW_STEP = 0.25  # seconds after which a handshake may have to make room for another
_MOST_UNPROVEN, _MOST_UNPROVEN_OF_A_HOST = 256, 32  # from other machines, in all its life


@dataclass(frozen=True)
class Peer:
    task: int
    node: str
    line: Connection
    may_be_a_stranger: bool  # so a proven task may yet come in its place


def ports(launch: Launch) -> list[int]:
    """Task 0 takes the first that is free, and the others try each. The key keeps jobs apart."""
    return random.Random(launch.key).sample(_PORTS, _PORTS_TRIED)


class _Meeting:
    """Work in the background that brings peers."""

    def __init__(self, launch: Launch, keys: Keys | None) -> None:
        self._launch, self.keys = launch, keys or Keys()
        self._arrivals: queue.SimpleQueue[Peer] = queue.SimpleQueue()
        self._closed = threading.Event()

    def next_peer(self, timeout: float = 0) -> Peer | None:
        try:
            return self._arrivals.get(timeout=max(timeout, 0))
        except queue.Empty:
            return None

    def close(self) -> None:
        """The connections that have been made stay open."""
        self._closed.set()

    def _arrive(self, task: int, node: str, handshake: Handshake) -> Connection:
        line, is_known = handshake.connection(), handshake.is_proven or handshake.is_own_process
        self._arrivals.put(Peer(task, node, line, may_be_a_stranger=not is_known))
        return line


class Listener(_Meeting):
    """Task 0's side. Raises Unavailable if it gets no port."""

    def __init__(self, launch: Launch, keys: Keys | None = None) -> None:
        super().__init__(launch, keys)
        self._server = _listen(launch)
        self._since = time.monotonic()
        self._port = self._server.getsockname()[1]
        self._lock = threading.Lock()
        self._handshakes: set[Handshake] = set()
        self._unproven: Counter[str] = Counter()
        threading.Thread(target=self._accept_all, daemon=True).start()

    def close(self) -> None:
        super().close()
        with self._lock:
            for link in (self._server, *(handshake.socket for handshake in self._handshakes)):
                _shut_down(link)

    def _accept_all(self) -> None:
        with self._server:
            while not self._closed.wait(1 / _CONNECTIONS_A_SECOND):
                if not self._make_room():
                    continue
                try:
                    link, _ = self._server.accept()
                except OSError:  # such as too many open files
                    self._closed.wait(1)
                    continue
                self._begin(link)

    def _make_room(self) -> bool:
        """Whether there is room. The host that holds the most handshakes gives up its slowest."""
        with self._lock:
            if len(self._handshakes) < _MOST_HANDSHAKES:
                return True
            ((host, _),) = Counter(each.peer for each in self._handshakes).most_common(1)
            now = time.monotonic()
            slowest = min(
                (each for each in self._handshakes if each.peer == host),
                key=lambda each: each.waiting_since or now,
            )
            if now - (slowest.waiting_since or now) > _SLOW_STEP:
                _shut_down(slowest.socket)
            return False

    def _begin(self, link: socket.socket) -> None:
        with self._lock:
            try:
                handshake = Handshake(link, self._launch, self.keys, self._port)
                threading.Thread(target=self._greet, args=(handshake,), daemon=True).start()
                self._handshakes.add(handshake)
            except (OSError, RuntimeError):  # it has hung up, or there are no more threads
                link.close()

    def _greet(self, handshake: Handshake) -> None:
        joiner = None
        with contextlib.suppress(OSError, ValueError):
            joiner = handshake.as_head(self._since)
        with self._lock:
            self._handshakes.discard(handshake)
            with contextlib.suppress(OSError, RuntimeError):
                if joiner and not self._closed.is_set() and self._has_place_for(handshake):
                    handshake.say({"node": self._launch.node})
                    self._arrive(*joiner, handshake)
                    return
            handshake.socket.close()

    def _has_place_for(self, handshake: Handshake) -> bool:
        if handshake.is_proven or handshake.is_own_process:
            return True
        if self._unproven.total() >= _MOST_UNPROVEN:
            return False
        if self._unproven[handshake.peer] >= _MOST_UNPROVEN_OF_A_HOST:
            return False
        self._unproven[handshake.peer] += 1
        return True


def _listen(launch: Launch) -> socket.socket:
    dualstack = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dualstack else socket.AF_INET
    for port in ports(launch):
        with contextlib.suppress(OSError):
            return socket.create_server(
                ("", port), family=family, backlog=4096, dualstack_ipv6=dualstack
            )
    raise Unavailable(f"none of the ports {ports(launch)} is free on {launch.node}")


def _shut_down(link: socket.socket) -> None:
    """Unlike closing, this wakes a thread that waits on the socket."""
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


class CoordinatorSearch(_Meeting):
    """The side of any other task. It brings at most one unproven head, and ends at a proven one.

    Each port has its own thread, so that a stranger who holds one does not delay the others.
    `hello` is the first message to a head.
    """

    def __init__(
        self, launch: Launch, seconds: float, hello: Message | None = None, keys: Keys | None = None
    ) -> None:
        super().__init__(launch, keys)
        self._seconds, self._hello = seconds, hello
        self.met_no_proof = False  # a head was refused, or could not be satisfied, for that reason
        self._has_unproven = False
        self._turns = {True: threading.Lock(), False: threading.Lock()}  # by `is_proven`
        for position, port in enumerate(ports(launch)):
            threading.Thread(target=self._try, args=(port, position * _POLL), daemon=True).start()

    def best_peer(self) -> Peer | None:
        """Takes a head that may be a stranger only when the time for a proven one is up."""
        deadline = time.monotonic() + self._seconds
        best = None
        with contextlib.closing(self):
            while peer := self.next_peer(deadline - time.monotonic()):
                if best:
                    best.line.close()
                best = peer
                if not peer.may_be_a_stranger:
                    break
        return best

    def _try(self, port: int, pause: float) -> None:
        started = time.monotonic()
        while not self._closed.wait(pause):
            try:
                self._join(port)
            except NoProof:
                self.met_no_proof = True
            except (OSError, ValueError, RuntimeError):
                pass
            spent = time.monotonic() - started
            if spent > self._seconds:
                return
            pause = min(max(_SHORTEST_PAUSE, spent / 20), _LONGEST_PAUSE)

    def _join(self, port: int) -> None:
        since = time.monotonic()
        with contextlib.ExitStack() as unless_joined:
            link = socket.create_connection((self._launch.head, port), timeout=2)
            unless_joined.enter_context(link)
            handshake = Handshake(link, self._launch, self.keys, port)
            handshake.as_joiner(since)
            with self._turns[handshake.is_proven]:
                if self._closed.is_set() or (self._has_unproven and not handshake.is_proven):
                    return
                if not handshake.is_proven:
                    handshake.refuse_a_known_stranger()
                handshake.say({"task": self._launch.task, "node": self._launch.node})
                node = str(handshake.hear().get("node"))
                if handshake.is_proven:
                    self.close()
                elif self._closed.is_set():
                    return
                else:
                    self._has_unproven = True
                line = self._arrive(0, node, handshake)
                unless_joined.pop_all()
                if self._hello:
                    line.send(self._hello)


def admit(listener: Listener, count: int, seconds: float) -> dict[int, tuple[Peer, Message]]:
    """The tasks that arrive in time, each with its first message.

    One that may be a stranger keeps its number only if no proven task has come for it by the end.
    It counts even without a first message, because it may have kept the real task out.
    """
    peers: dict[int, Peer] = {}
    hellos: dict[int, Message] = {}
    deadline = time.monotonic() + seconds
    with contextlib.closing(listener):
        while time.monotonic() < deadline:
            while peer := listener.next_peer():
                earlier = peers.get(peer.task)
                if earlier and _standing(earlier) >= _standing(peer):
                    peer.line.close()
                    continue
                if earlier:
                    earlier.line.close()
                peers[peer.task] = peer
                hellos.pop(peer.task, None)
            for task in peers.keys() - hellos.keys():
                if hello := peers[task].line.receive(0):
                    hellos[task] = hello
            if len(hellos) == count and not any(peer.may_be_a_stranger for peer in peers.values()):
                break
            time.sleep(_POLL)
    while late := listener.next_peer():
        late.line.close()
    return {
        task: (peer, hellos.get(task, {}))
        for task, peer in sorted(peers.items())
        if task in hellos or not peer.line.is_proven
    }


def await_hang_ups(lines: Iterable[Connection]) -> None:
    """Closes them after their other ends. Closing first could discard what was just sent."""
    deadline = time.monotonic() + _HANG_UP_SECONDS
    for line in lines:
        line.receive(max(deadline - time.monotonic(), 0))
        line.close()


def _standing(peer: Peer) -> tuple[bool, bool, bool]:
    """Of two that claim one number, the higher stays."""
    return peer.line.is_proven, not peer.may_be_a_stranger, not peer.line.lost
