"""Brings the header of a lock that the first release wrote up to today's keys.

The first release recorded some things only in words. Nothing here raises: what cannot be read is
left out, and whoever needs that key reports the lock as damaged.
"""

import json
import re
from collections.abc import Mapping
from typing import Any


def upgraded_header(header: Mapping[str, str], platform: str) -> dict[str, str]:
    """`header`, with the keys that it lacks and that its words can tell."""
    if not header:  # another tool's lock
        return {}
    derived = {"cpu-reason": _cpu_reason(header), "profiles": _profiles(header)}
    if "made-for" not in header:
        derived["made-for"] = _made_for(header, platform)
    if any(key.startswith("note-") and header[key].startswith("Relaxed: ") for key in header):
        derived["relax"] = "true"
    return {key: text for key, text in derived.items() if text} | dict(header)


def _cpu_reason(header: Mapping[str, str]) -> str | None:
    if "needs-driver" in header:
        return None
    if header.get("target", "").startswith("CPU, as the project asks"):
        return "project"
    return "asked" if '"gpus": 0' in header.get("request", "") else "no-gpu"


def _profiles(header: Mapping[str, str]) -> str | None:
    """From the request's "profiles", each as in "A100 with driver 535, glibc 2.28, linux-64"."""
    try:
        described = json.loads(header.get("request", "{}")).get("profiles", [])
        matches = [re.fullmatch(r"(.+), glibc (\S+), (\S+)", words) for words in described]
    except (ValueError, AttributeError, TypeError, RecursionError):
        return None
    hosts = [
        _host(found[1], found[2], found[3], _gpus_per_node(header)) for found in matches if found
    ]
    return json.dumps(hosts) if hosts and len(hosts) == len(matches) else None


def _made_for(header: Mapping[str, str], platform: str) -> str | None:
    """From `target`, as in "2 per node of A100 with driver 535; glibc 2.28; linux-64"."""
    found = re.match(r"(.+); glibc ([0-9]+\.[0-9]+)", header.get("target", ""))
    if not found:
        return None
    devices, glibc = found.groups()
    if count := _gpus_per_node(header):
        kinds = devices.partition(" per node of ")[2].split("; ")
        hosts = [_host(words, glibc, platform, count) for words in kinds]
    else:  # for the CPU, or for --gpus N with no GPU in sight
        hosts = [_host("no GPU", glibc, platform, count=0)]
    return json.dumps(hosts)


def _gpus_per_node(header: Mapping[str, str]) -> int:
    found = re.match("([0-9]{1,4}) per node of ", header.get("target", ""))
    return int(found[1]) if found else 0


def _host(devices: str, glibc: str, platform: str, count: int) -> dict[str, Any]:
    """A host with `count` GPUs, and at least one of each model.

    A model's compute capability was not written down. It stays null, and the reader looks it up.
    """
    names, _, driver = devices.partition(" with driver ")
    gpus: list[list[Any]] = []
    if names not in ("no GPU", "any GPU"):
        for name in names.split(", "):
            nameless = re.fullmatch(r"compute capability ([0-9]+\.[0-9])", name)
            gpus.append([None, nameless[1], 1] if nameless else [name, None, 1])
        gpus[0][2] += max(count - len(gpus), 0)
    host = {"platform": platform, "glibc": glibc, "driver": driver, "gpus": gpus}
    return {key: value for key, value in host.items() if value and value != "None"}
