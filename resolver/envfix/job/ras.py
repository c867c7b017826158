"""Asks NCCL's RAS service, which since 2.24 knows the state of every process of the job."""

import contextlib
import re
import socket
import time
from collections.abc import Collection, Mapping
from typing import Any

import psutil

_DEFAULT_ADDRESS = "localhost:28028"
_PATIENCE = 7  # seconds; RAS itself waits five for a process that does not answer
_ATTEMPTS = 6
_ACCEPT_SECONDS = 0.5
_MOST_BYTES = 1 << 20
_MOST_LINES = 12
_TROUBLE = re.compile(r"^Errors\n=+\n(.*)", re.MULTILINE | re.DOTALL)
_HEADINGS = re.compile(r"Warnings|=+|")


def troubles(pids: Collection[int], environ: Mapping[str, str]) -> tuple[str, ...]:
    """Its errors and warnings, if one of `pids` gives them.

    All NCCL processes of a user share the port, those of other jobs too, and the kernel picks one
    for each connection. So the question is put only once one of ours has accepted.
    """
    port = environ.get("NCCL_RAS_ADDR", _DEFAULT_ADDRESS).rpartition(":")[2]
    listeners = {
        pid: each.laddr
        for pid in pids
        for each in _sockets(pid)
        if each.status == psutil.CONN_LISTEN and str(each.laddr.port) == port
    }
    for _ in range(_ATTEMPTS if listeners else 0):
        address = next(iter(listeners.values()))
        try:
            with socket.create_connection(address, _PATIENCE) as connection:
                if _is_accepted_by(listeners, connection):
                    return _ask(connection)
        except OSError:
            break
    return ()


def _is_accepted_by(pids: Collection[int], connection: socket.socket) -> bool:
    ends = connection.getpeername()[:2], connection.getsockname()[:2]
    deadline = time.monotonic() + _ACCEPT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_ACCEPT_SECONDS / 10)
        if any((each.laddr, each.raddr) == ends for pid in pids for each in _sockets(pid)):
            return True
    return False


def _ask(connection: socket.socket) -> tuple[str, ...]:
    connection.sendall(b"VERBOSE STATUS\n")
    with connection.makefile("r", errors="replace") as answer:
        found = _TROUBLE.search(answer.read(_MOST_BYTES))
    lines = [line.strip() for line in found[1].splitlines()] if found else []
    told = [line for line in lines if not _HEADINGS.fullmatch(line)]
    return tuple(f"NCCL's RAS: {line}" for line in told[:_MOST_LINES])


def _sockets(pid: int) -> list[Any]:
    with contextlib.suppress(psutil.Error, OSError):
        return psutil.Process(pid).net_connections("tcp")
    return []
