"""Host profiles: what `detect --json` writes and `--host` reads."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from envfix.base import records
from envfix.base.errors import BadInput
from envfix.host import hostlist
from envfix.host.model import Host

T = TypeVar("T")

SCHEMA = 1

_START = re.compile(r"[ \t]*(?=\{)")
_LABELLED = re.compile(r" *([0-9]+): ([^\r]*)")
_SHAPE_A_LOCK = ("schema", "platform", "glibc", "kernel", "driver", "cuda", "driver_state")


def parse_profiles(text: str, source: str) -> list[Host]:
    """Every profile in `text`. Other lines, such as a prompt or Slurm's notices, are skipped."""
    return _read_each(text, source, _host)


def kinds_of_host(text: str, source: str) -> list[Host]:
    """One profile for all that are alike to a lock, under their joint names.

    Only the first of each kind is read in full.
    """
    hosts: dict[str, Host] = {}
    names: dict[str, list[str]] = {}

    def add(data: dict[str, Any]) -> None:
        kind = _kind(data)
        if kind not in hosts:
            hosts[kind] = _host(data)
            names[kind] = []
        name = data.get("hostname")
        if name and isinstance(name, str):
            names[kind].append(name)

    _read_each(text, source, add)
    return [
        replace(host, hostname=hostlist.compress(names[kind]) or None)
        for kind, host in hosts.items()
    ]


def _kind(data: dict[str, Any]) -> str:
    """A key that is equal for profiles that would get the same lock."""
    try:
        gpus = [
            (gpu.get("name"), gpu.get("compute_capability"), not gpu.get("uuid"))
            for gpu in data["gpus"]
        ]
    except (KeyError, TypeError, AttributeError):
        return repr(data)
    is_nameless = not data.get("hostname")
    facts = [data.get(name) for name in _SHAPE_A_LOCK]
    return repr([gpus, is_nameless, *facts])


def _read_each(text: str, source: str, read: Callable[[dict[str, Any]], T]) -> list[T]:
    text = _without_labels(text)
    found = []
    decoder = json.JSONDecoder()
    position = 0
    while position < len(text):
        if start := _START.match(text, position):
            try:
                data, position = decoder.raw_decode(text, start.end())
                found.append(read(data))
            except (ValueError, RecursionError) as error:
                problem = str(error)
                if isinstance(error, json.JSONDecodeError):
                    problem = f"the JSON is damaged: {error.msg}"
                line = _line_number(text, start.end())
                raise BadInput(f"{source}, profile at line {line}: {problem}") from None
        else:
            end = _end_of_line(text, position)
            if '"schema"' in text[position:end]:
                # Passing over it would lock for fewer nodes than the user thinks.
                line = _line_number(text, position)
                raise BadInput(f"{source}, line {line}: text stands before the profile")
            position = end
    if not found:
        raise BadInput(
            f"{source} holds no host profile",
            hint="write one with: envfix detect --json > node.json",
        )
    return found


def _line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _end_of_line(text: str, position: int) -> int:
    newline = text.find("\n", position)
    if newline == -1:
        return len(text)
    return newline + 1


def _without_labels(text: str) -> str:
    """`srun --label` cuts long lines into pieces, and starts each with its task's number."""
    pieces: dict[str, list[str]] = {}
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if labelled := _LABELLED.match(line):
            pieces.setdefault(labelled[1], []).append(labelled[2])
            lines[number] = ""
    if not pieces:
        return text
    rejoined = ["".join(task_pieces) for task_pieces in pieces.values()]
    return "\n".join(lines + rejoined)


def _host(data: dict[str, Any]) -> Host:
    schema = data.get("schema")
    if isinstance(schema, int) and schema > SCHEMA:
        raise ValueError("a newer envfix wrote it; upgrade")
    if schema != SCHEMA:
        raise ValueError("schema: expected 1")
    if "gpus" not in data:
        raise ValueError("gpus: missing")
    host = records.load(Host, data, ignore_unknown=True)
    if host.driver is None and "driver_state" not in data:
        return replace(host, driver_state="absent")
    return host
