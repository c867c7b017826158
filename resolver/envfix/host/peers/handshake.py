"""How task 0 (the head) and a task that joins it prove to each other that one user runs both.

1. The head sends a hash of the launch's key, and a nonce.
2. The joiner sends its own nonce, and a signature of both made with its key file, if it has one.
3. The head names the source of the secret: "file" if that signature fits its own file, else "munge"
   if it has that, else "none".
4. For munge, the joiner makes up a secret and sends it in a credential that only its user can open.

The session key follows from the secret, the nonces, the launch and the port, so it is of no use on
any other connection. All that follows is signed with it, which is the proof:

5. The head says for how long it has been listening.
6. The joiner says which task it is, and on which node.
7. The head admits it by naming its own node.

A failed handshake raises OSError or ValueError.
"""

import contextlib
import hashlib
import hmac
import ipaddress
import json
import os
import secrets
import socket
import sys
import time
from pathlib import Path

from envfix.host.launcher import Launch
from envfix.host.peers.connection import Connection, Message, Signer, framed, parse, read_frame
from envfix.host.peers.keys import Keys

SECONDS = 20  # for all steps together

_LONGEST = 1024  # bytes in a step
_NONCE_BYTES = _SECRET_BYTES = 32
_FILE, _MUNGE, _NONE = b"file", b"munge", b"none"


class NoProof(ValueError):
    """The peer gave no proof, and a task of this job would have."""


class Handshake:
    """One end of it. `port` is the one on which the head listens."""

    def __init__(self, link: socket.socket, launch: Launch, keys: Keys, port: int) -> None:
        link.setblocking(False)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self._launch, self._keys = link, launch, keys
        self.peer: str = link.getpeername()[0].removeprefix("::ffff:")
        self.is_proven = False
        self.is_own_process = False  # of a peer without proof: it is ours, on this machine
        self.waiting_since: float | None = None  # for the peer's next step
        self._deadline = time.monotonic() + SECONDS
        self._greeting = hashlib.sha256(f"envfix {port} {launch.key}".encode()).digest()

    def as_head(self, listening_since: float) -> tuple[int, str]:
        """Steps 1 to 6. Returns the joiner's task and node."""
        opening = self._greeting + secrets.token_bytes(_NONCE_BYTES)
        self._write(opening)
        answer = self._read()
        nonce, signature = answer[:_NONCE_BYTES], answer[_NONCE_BYTES:]
        if len(nonce) < _NONCE_BYTES:
            raise ValueError("the nonce is too short")
        context = hashlib.sha256(opening + nonce).digest()
        secret = self._keys.from_file()
        if secret and hmac.compare_digest(signature, _derived(secret, b"offer", context)):
            self._write(_FILE)
        elif munge := self._keys.munge():
            self._write(_MUNGE)
            # The context shows that the credential was made for this, and not for Slurm, say.
            payload = munge.decode(self._read().decode("ascii")) or b""
            secret = payload.removeprefix(context)
            if not payload.startswith(context) or len(secret) != _SECRET_BYTES:
                raise NoProof
        else:
            secret = None
            self._write(_NONE)
        self._begin_session(secret, context, b"head", b"joiner")
        self.say({"listening": time.monotonic() - listening_since})
        hello = self.hear()
        if not self.is_proven:
            self.refuse_a_known_stranger()
        task = hello.get("task")
        if type(task) is not int or not 0 < task < self._launch.tasks:
            raise ValueError("the launch has no such task")
        return task, str(hello.get("node"))

    def as_joiner(self, connecting_since: float) -> None:
        """Steps 1 to 5."""
        opening = self._read()
        if opening[:-_NONCE_BYTES] != self._greeting:
            raise ValueError("the port is not this launch's")
        nonce = secrets.token_bytes(_NONCE_BYTES)
        context = hashlib.sha256(opening + nonce).digest()
        secret = self._keys.from_file()
        self._write(nonce + (_derived(secret, b"offer", context) if secret else b""))
        source = self._read()
        if source == _MUNGE and (munge := self._keys.munge()):
            secret = secrets.token_bytes(_SECRET_BYTES)
            self._write(munge.encode(context + secret).encode())
        elif source == _NONE:
            secret = None
        elif source != _FILE or not secret:
            raise NoProof
        self._begin_session(secret, context, b"joiner", b"head")
        listening = self.hear().get("listening")
        # A stranger could accept the connection, leave the port to the head, and then relay. It
        # could alter nothing, but by hanging up it could make a healthy node seem lost.
        if not isinstance(listening, float) or listening < time.monotonic() - connecting_since:
            raise ValueError("the connection is older than the head")

    def refuse_a_known_stranger(self) -> None:
        """For a peer without proof."""
        if self._keys.all_tasks_have_one():
            raise NoProof
        if _is_on_this_machine(self.socket):
            self.is_own_process = _owner_of_other_end(self.socket) == os.geteuid()
            if not self.is_own_process:
                raise NoProof
        elif len(self._launch.node_names) == 1:
            raise NoProof

    def say(self, message: Message) -> None:
        self._write(self._ours.sign(json.dumps(message).encode()))

    def hear(self) -> Message:
        return parse(self._theirs.check(self._read()), is_proven=self.is_proven)

    def connection(self) -> Connection:
        return Connection(
            self.socket, self._ours, self._theirs, self.peer, is_proven=self.is_proven
        )

    def _begin_session(self, secret: bytes | None, context: bytes, we: bytes, they: bytes) -> None:
        key = _derived(secret or b"", b"session", context)
        self._ours, self._theirs = Signer(key, we), Signer(key, they)
        self.is_proven = secret is not None

    def _write(self, data: bytes) -> None:
        # All steps together fit into the socket's buffer.
        self.socket.sendall(framed(data), socket.MSG_NOSIGNAL)

    def _read(self) -> bytes:
        self.waiting_since = time.monotonic()
        try:
            return read_frame(self.socket, _LONGEST, self._deadline)
        finally:
            self.waiting_since = None


def _derived(secret: bytes, purpose: bytes, context: bytes) -> bytes:
    return hmac.digest(secret, purpose + context, "sha256")


def _is_on_this_machine(link: socket.socket) -> bool:
    """A route to one of the machine's own addresses starts at that address."""
    peer = link.getpeername()
    if ipaddress.ip_address(peer[0].removeprefix("::ffff:")).is_loopback:
        return True
    with socket.socket(link.family, socket.SOCK_DGRAM) as probe:
        probe.connect(peer)  # this only looks up the route
        return bool(probe.getsockname()[0] == peer[0])


def _owner_of_other_end(link: socket.socket) -> int | None:
    """Of a connection within this machine. None if that end has been closed."""
    ends = [_as_in_proc(*end[:2]) for end in (link.getpeername(), link.getsockname())]
    # A network namespace belongs to a thread, which only Linux 3.17 and later can name.
    folder = "/proc/thread-self/net" if os.path.isdir("/proc/thread-self/net") else "/proc/net"
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), Path(folder, table).open() as rows:
            for row in rows:
                _, local, remote, _, _, _, _, uid, _, inode, *_ = row.split()
                if local in ends[0] and remote in ends[1] and inode != "0":
                    return int(uid)
    return None


def _as_in_proc(host: str, port: int) -> list[str]:
    """An IPv4 address has two forms there, because an IPv6 socket may have it too."""
    packed = ipaddress.ip_address(host.removeprefix("::ffff:")).packed
    forms = [packed] if len(packed) == 16 else [packed, bytes(10) + b"\xff\xff" + packed]
    spelled = []
    for form in forms:
        words = (int.from_bytes(form[at : at + 4], sys.byteorder) for at in range(0, len(form), 4))
        spelled.append("".join(f"{word:08X}" for word in words) + f":{port:04X}")
    return spelled
