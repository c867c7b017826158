"""Joins the monitors of a job's tasks, over the connection that the burn-in uses too."""

import contextlib
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Protocol, get_args

from envfix.base import records
from envfix.base.errors import Unavailable
from envfix.host.launcher import Launch
from envfix.host.peers import wire
from envfix.host.peers.connection import Connection
from envfix.job.messages import Instruction, Message
from envfix.job.snapshot import number_in

_KINDS = {kind.__name__: kind for kind in get_args(Message)}
_JOIN_SECONDS = 600  # the coordinator's task may be slow to start


class PeerLink(Protocol):
    @property
    def lost(self) -> bool: ...

    @property
    def is_proven(self) -> bool:
        """Whether the other end has shown that it runs as this job's user."""

    def send(self, message: Message) -> None: ...

    def received(self) -> Iterator[Message]: ...

    def close(self) -> None: ...


class LocalLink:
    """Between a monitor and the coordinator in its own process."""

    lost = False
    is_proven = True

    def __init__(self, inbox: deque[Message], outbox: deque[Message]) -> None:
        self._inbox, self._outbox = inbox, outbox

    @classmethod
    def pair(cls) -> tuple["LocalLink", "LocalLink"]:
        up: deque[Message] = deque()
        down: deque[Message] = deque()
        return cls(down, up), cls(up, down)

    def send(self, message: Message) -> None:
        self._outbox.append(message)

    def received(self) -> Iterator[Message]:
        while self._inbox:
            yield self._inbox.popleft()

    def close(self) -> None:
        pass


class RemoteLink:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.is_proven = connection.is_proven
        self.lost = False  # only once all that came before has been received

    def send(self, message: Message) -> None:
        self._connection.send({type(message).__name__: records.plain(message)})

    def received(self) -> Iterator[Message]:
        was_lost = self._connection.lost
        # Only what has come so far, or a peer that never stops would hold the monitor here.
        for _ in range(self._connection.waiting):
            message = self._connection.receive(timeout=0) or {}
            # Another release of envfix may say things that this one does not know.
            with contextlib.suppress(ValueError, KeyError):
                ((name, body),) = message.items()
                yield records.load(_KINDS[name], body, ignore_unknown=True)
        self.lost = was_lost

    def close(self) -> None:
        self._connection.close()


def launch_of_ranks(variables: Mapping[str, str], numbers: set[int], node: str) -> Launch | None:
    """For monitors that no launcher started together, as around torchrun on each node.

    Their ranks know where rank 0 is. A monitor goes by the number of its first rank.
    """
    world = number_in(variables, "WORLD_SIZE") or 0
    here = number_in(variables, "LOCAL_WORLD_SIZE") or len(numbers)
    address, port = variables.get("MASTER_ADDR"), variables.get("MASTER_PORT")
    if not address or not port or len(numbers) < here or here >= world:
        return None
    return Launch(
        task=min(numbers),
        tasks=world,
        node=node,
        node_index=0,
        node_names=(),
        head=address,
        key=f"{port} {world}",
    )


class PeerConnections:
    """Task 0 takes the others in, and they look for it, in the background."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._peers: wire.Listener | wire.CoordinatorSearch | None = None
        with contextlib.suppress(Unavailable):
            is_coordinator = launch.task == 0
            self._peers = (
                wire.Listener(launch)
                if is_coordinator
                else wire.CoordinatorSearch(launch, _JOIN_SECONDS)
            )

    def arrivals(self) -> Iterator[tuple[int, str, RemoteLink]]:
        """Each with its task and its node.

        For any task but 0, that is the coordinator alone. A proven one may follow an unproven one.
        """
        while self._peers and (peer := self._peers.next_peer()):
            yield peer.task, peer.node, RemoteLink(peer.line)

    def close(self) -> None:
        if self._peers:
            self._peers.close()
        for _, _, link in self.arrivals():
            link.send(Instruction("leave"))
