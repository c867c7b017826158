"""Host profiles: what `detect --json` writes and `--host` reads."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, TypeVar

from envfix import records
from envfix.errors import BadInput
from envfix.host import hostlist
from envfix.host.model import Host

T = TypeVar("T")

SCHEMA = 1

_START = re.compile(r"[ \t]*(?=\{)")
_LABELLED = re.compile(r" *([0-9]+): ([^\r]*)")
_SHAPE_A_LOCK = ("schema", "platform", "glibc", "kernel", "driver", "cuda", "driver_state")


def to_profile(host: Host) -> dict[str, Any]:
    return {"schema": SCHEMA, **asdict(host)}


def parse_profiles(text: str, source: str) -> list[Host]:
    """Every profile in `text`. Lines between them, such as a prompt or Slurm's notices, are passed over."""
    return _read_each(text, source, _host)


def kinds_of_host(text: str, source: str) -> list[Host]:
    """One profile for all that are alike to a lock, under their joint names. Only that one is read in full."""
    kinds: dict[str, tuple[Host, list[str]]] = {}

    def add(data: dict[str, Any]) -> None:
        kind, name = _kind(data), data.get("hostname")
        if kind not in kinds:
            kinds[kind] = _host(data), []
        kinds[kind][1].extend([name] if name and isinstance(name, str) else [])

    _read_each(text, source, add)
    return [replace(host, hostname=hostlist.compress(names) or None) for host, names in kinds.values()]


def _kind(data: dict[str, Any]) -> str:
    try:
        gpus = [(gpu.get("name"), gpu.get("compute_capability"), not gpu.get("uuid")) for gpu in data["gpus"]]
    except (KeyError, TypeError, AttributeError):
        return repr(data)
    return repr([gpus, not data.get("hostname"), *map(data.get, _SHAPE_A_LOCK)])


def _read_each(text: str, source: str, read: Callable[[dict[str, Any]], T]) -> list[T]:
    text = _without_labels(text)
    found = []
    decoder = json.JSONDecoder()
    at = 0
    while at < len(text):
        if start := _START.match(text, at):
            try:
                data, at = decoder.raw_decode(text, start.end())
                found.append(read(data))
            except (ValueError, RecursionError) as error:
                line = text.count("\n", 0, start.end()) + 1
                problem = f"the JSON is damaged: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
                raise BadInput(f"{source}, profile at line {line}: {problem}") from None
        else:
            end = text.find("\n", at) + 1 or len(text)
            if '"schema"' in text[at:end]:  # passing over it would lock for fewer nodes than the user thinks
                raise BadInput(f"{source}, line {text.count(chr(10), 0, at) + 1}: text stands before the profile")
            at = end
    if not found:
        raise BadInput(f"{source} holds no host profile", hint="write one with: envfix detect --json > node.json")
    return found


def _without_labels(text: str) -> str:
    """`srun --label` cuts long lines into pieces, and starts each with its task's number."""
    pieces: dict[str, list[str]] = {}
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if labelled := _LABELLED.match(line):
            pieces.setdefault(labelled[1], []).append(labelled[2])
            lines[number] = ""
    return "\n".join([*lines, *map("".join, pieces.values())]) if pieces else text


def _host(data: dict[str, Any]) -> Host:
    if data.get("schema") != SCHEMA:
        newer = isinstance(data.get("schema"), int) and data["schema"] > SCHEMA
        raise ValueError("a newer envfix wrote it; upgrade" if newer else "schema: expected 1")
    if "gpus" not in data:
        raise ValueError("gpus: missing")
    host = records.load(Host, data, ignore_unknown=True)
    return replace(host, driver_state="absent") if host.driver is None and "driver_state" not in data else host
