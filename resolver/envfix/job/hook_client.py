"""envfix's end of the hook: a private folder, and a line to each process that has torch."""

import contextlib
import json
import os
import select
import shutil
import socket
import struct
import tempfile
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from envfix.host import procfs
from envfix.job.hook.protocol import SOCKET_NAME

Answer = dict[str, Any]
Question = Literal[b"g", b"d", b"r"]  # hook/protocol.py says what they ask

_PREFIX = "envfix-run-"
_LONGEST_FOLDER = 80  # a socket's whole path may have 107 bytes


@dataclass
class _Line:
    connection: socket.socket
    received: bytes = b""
    question: Question | None = b"g"  # not yet answered; its greeting is the first answer
    greeting: Answer = field(default_factory=dict)


class HookClient:
    def __init__(self) -> None:
        is_short = len(os.fsencode(tempfile.gettempdir())) + len(_PREFIX) + 9 <= _LONGEST_FOLDER
        parent = None if is_short and ":" not in tempfile.gettempdir() else "/tmp"
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        self._lines: dict[int, _Line] = {}
        self._server = socket.socket(socket.AF_UNIX)
        try:
            # A copy, because a container that the job starts has /tmp, and not envfix.
            for file in Path(__file__).with_name("hook").glob("*.py"):
                shutil.copyfile(file, self.folder / file.name)
            # No bytecode: what the job writes is compared with the growth of a shared log.
            (self.folder / "__pycache__").touch()
            self._server.bind(str(self.folder / SOCKET_NAME))
            self._server.listen(4096)
            self._server.setblocking(False)
        except OSError:
            self.close()
            raise

    def hooked(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The job's variables. The hook of an envfix further out would only be in the way."""
        entries = environ["PYTHONPATH"].split(":") if environ.get("PYTHONPATH") else []
        others = [entry for entry in entries if not Path(entry).name.startswith(_PREFIX)]
        return {**environ, "PYTHONPATH": ":".join([str(self.folder), *others])}

    def close(self) -> None:
        for line in self._lines.values():
            line.connection.close()
        self._server.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def pids(self) -> set[int]:
        return set(self._lines)

    def admit(self) -> dict[int, Answer]:
        """The greetings of the processes that have arrived, even if they have ended since."""
        arrived = []
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._server.accept()
                # The kernel's word: in a container, the process has another pid for itself.
                credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                pid = struct.unpack("3i", credentials)[0]
                self._hang_up(pid)
                self._lines[pid] = _Line(connection)
                arrived.append(pid)
        lines = {pid: self._lines[pid] for pid in arrived}
        self._answers(arrived, patience=0.05)
        return {pid: line.greeting for pid, line in lines.items() if line.greeting}

    def ask(self, pids: Collection[int], question: Question, patience: float) -> dict[int, Answer]:
        """No answer comes from a process whose GIL is held. It comes when that ends."""
        for pid in pids:
            line = self._lines.get(pid)
            if line and not line.question:
                line.question = question
                with contextlib.suppress(OSError):
                    line.connection.send(question, socket.MSG_NOSIGNAL)
        return self._answers(pids, patience)

    def open_question(self, pid: int) -> Question | None:
        return self._lines[pid].question if pid in self._lines else None

    def _answers(self, pids: Collection[int], patience: float) -> dict[int, Answer]:
        waiting = {self._lines[pid].connection.fileno(): pid for pid in pids if pid in self._lines}
        poll = select.poll()
        for descriptor in waiting:
            poll.register(descriptor, select.POLLIN)
        answers = {}
        deadline = time.monotonic() + patience
        while waiting and (ready := poll.poll(max(0, deadline - time.monotonic()) * 1000)):
            for descriptor, _ in ready:
                pid = waiting[descriptor]
                if answer := self._receive(pid):
                    answers[pid] = answer
                if answer or pid not in self._lines:
                    poll.unregister(descriptor)
                    del waiting[descriptor]
        return answers

    def _receive(self, pid: int) -> Answer | None:
        line, data = self._lines[pid], b""
        with contextlib.suppress(OSError):
            data = line.connection.recv(1 << 20)
        if not data:
            self._hang_up(pid)
            return None
        line.received += data
        if not data.endswith(b"\n"):
            return None
        answer: Answer = json.loads(line.received)
        line.received, line.question = b"", None
        line.greeting = line.greeting or answer
        return answer

    def _hang_up(self, pid: int) -> None:
        if line := self._lines.pop(pid, None):
            line.connection.close()

    def last_words(self, own_pid: int) -> Answer:
        """What an ended process has said of its end."""
        words: Answer = {}
        for line in procfs.read(self._last_file(own_pid)).splitlines():
            with contextlib.suppress(ValueError):  # it was ended as it wrote
                words |= json.loads(line)
        return words

    def forget(self, pid: int, own_pid: int) -> None:
        self._hang_up(pid)
        self._last_file(own_pid).unlink(missing_ok=True)

    def _last_file(self, own_pid: int) -> Path:
        return self.folder / f"{own_pid}.last"
