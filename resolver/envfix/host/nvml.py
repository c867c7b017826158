"""Runs the NVML probe for as long as it answers, and makes sense of what it managed to say."""

import contextlib
import itertools
import json
import os
import select
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envfix.base import records
from envfix.base.errors import Unavailable
from envfix.host.model import DriverState, Gpu, GpuFault, Link

# Seconds of silence that are allowed.
DEADLINE = 12.0  # in a call that normally returns at once
START_TIMEOUT = 90.0  # without persistence mode, starting eight GPUs can take half a minute
PROBE_TIMEOUT = 120.0  # outside any call, as while the probe's Python starts

_STARTING_CALLS = frozenset({"init", "handle"})
_PAUSE = 0.1

# NVML's error codes.
_DRIVER_STATES: dict[int, DriverState] = {
    12: "absent",
    9: "not-loaded",
    18: "mismatch",
    4: "denied",
}
LOST = 15
_RESET_REQUIRED = 16
_NO_PERMISSION = 4


class ProbeProcess:
    """A running nvml_probe.py. Given GPU indices it watches those; given none it surveys all."""

    def __init__(self, *arguments: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("nvml_probe.py")), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._rest = b""
        self.ended = False

    def read(self, timeout: float) -> Iterator[tuple[Any, str, str, Any]]:
        """The messages that arrive before the probe ends or the time is up."""
        assert self._process.stdout is not None
        pipe = self._process.stdout.fileno()
        deadline = time.monotonic() + timeout
        while not self.ended:
            time_left = max(0, deadline - time.monotonic())
            readable, _, _ = select.select([pipe], [], [], time_left)
            if not readable:
                return
            data = os.read(pipe, 1 << 16)
            self.ended = not data
            *lines, self._rest = (self._rest + data).split(b"\n")
            for line in lines:
                subject, name, kind, content = json.loads(line)
                if isinstance(subject, list):  # a pair of GPUs, which has to serve as a key
                    subject = tuple(subject)
                yield subject, name, kind, content

    def close(self) -> None:
        assert self._process.stdout is not None
        self._process.stdout.close()
        self._process.kill()
        # Inside a stuck driver, even SIGKILL has to wait.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)


@dataclass
class _Answers:
    """What the probe said of one subject. `pending` is a call that has not returned."""

    values: dict[str, Any] = field(default_factory=dict)
    codes: dict[str, int] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)
    pending: str | None = None

    def note(self, name: str, kind: str, content: Any) -> None:
        self.pending = name if kind == "asked" else None
        if kind == "value":
            self.values[name] = content
        elif kind == "error":
            code, message = content
            self.codes[name] = code
            self.unknown[name] = f"NVML: {message}"


@dataclass(frozen=True)
class GpuInventory:
    """What NVML knows of the driver and of all GPUs, visible or not."""

    state: DriverState
    driver: str | None = None
    cuda: str | None = None
    gpus: tuple[Gpu, ...] = ()
    links: tuple[Link, ...] = ()
    unknown: dict[str, str] = field(default_factory=dict)


def survey(
    timeout: float = DEADLINE,
    *,
    start_timeout: float = START_TIMEOUT,
    probe_timeout: float = PROBE_TIMEOUT,
    deadline: float | None = None,
) -> GpuInventory:
    """Asks NVML about everything, and keeps what it answers.

    Each timeout counts from the probe's last message. `deadline` is the caller's, on the monotonic
    clock. Raises Unavailable if the survey ends early for a reason that says nothing of the driver.
    """
    subjects: dict[object, _Answers] = defaultdict(_Answers)
    silent = 0.0
    with contextlib.closing(ProbeProcess()) as probe:
        while not probe.ended:
            calls = {answers.pending for answers in subjects.values() if answers.pending}
            if not calls:
                patience = probe_timeout
            elif calls & _STARTING_CALLS:
                patience = start_timeout
            else:
                patience = timeout
            if silent >= patience:
                if not calls:
                    raise _not_judged(f"the process that asks it was silent for {patience:.0f} s")
                break
            if deadline is not None and time.monotonic() >= deadline:
                if silent < timeout or calls <= _STARTING_CALLS:
                    raise _not_judged("the time ran out before it had answered")
                _excuse_starting(subjects)
                break
            # Adding up pauses leaves out any time for which the whole job was suspended.
            silent += _PAUSE
            for subject, name, kind, content in probe.read(_PAUSE):
                if kind == "done":
                    return _interpret(subjects, "NVML gave no answer", timed_out=False)
                subjects[subject].note(name, kind, content)
                silent = 0
    if not subjects:
        raise _not_judged("the process that asks it ended before its first call")

    silence = f"NVML gave no answer in {silent:.0f} s"
    if probe.ended:
        silence = "NVML crashed"
    for answers in subjects.values():
        if answers.pending:
            answers.unknown[answers.pending] = f"{silence} (call: {answers.pending})"
    return _interpret(subjects, silence, timed_out=not probe.ended)


def _not_judged(reason: str) -> Unavailable:
    return Unavailable(
        f"the NVIDIA driver could not be judged: {reason}",
        hint="try again; a busy machine, a slow file system or a broken Python can cause this",
    )


def _excuse_starting(subjects: dict[object, _Answers]) -> None:
    """A GPU that was still being started, and had time left for it, is not at fault."""
    for answers in subjects.values():
        if answers.pending == "handle":
            answers.note("handle", "value", None)
            answers.unknown["name"] = "the time ran out while NVML was starting it"


def _interpret(subjects: dict[object, _Answers], silence: str, *, timed_out: bool) -> GpuInventory:
    system = subjects["system"]
    driver = system.values.get("driver")
    cuda = system.values.get("cuda")
    if "count" not in system.values or driver is None:
        call = _first_failed_call(system)
        state = _driver_state(system.codes.get(call), timed_out=timed_out)
        unknown = {"driver": system.unknown.get(call, silence)}
        return GpuInventory(state=state, driver=driver, cuda=cuda, unknown=unknown)

    indices = range(system.values["count"])
    pairs = list(itertools.combinations(indices, 2))
    links = tuple(_link(subjects, first, second) for first, second in pairs)
    gpus = tuple(_gpu(index, subjects[index]) for index in indices)
    state = "ok"
    unknown = system.unknown
    for first, second in pairs:
        if subjects[first, second].pending:
            state = "unresponsive"
            unknown = {"driver": f"{silence} (call: the link between GPUs {first} and {second})"}
            break
    return GpuInventory(
        state=state, driver=driver, cuda=cuda, gpus=gpus, links=links, unknown=unknown
    )


def _first_failed_call(system: _Answers) -> str:
    for call in ("init", "driver", "cuda", "count"):
        if call in system.unknown:
            return call
    return "init"


def _driver_state(code: int | None, *, timed_out: bool) -> DriverState:
    if code in _DRIVER_STATES:
        return _DRIVER_STATES[code]
    if timed_out:
        return "unresponsive"
    return "broken"


def _gpu(index: int, answers: _Answers) -> Gpu:
    fault, call = _fault(answers)
    unknown = {
        name: reason for name, reason in answers.unknown.items() if name in Gpu.__annotations__
    }
    if fault:
        unknown["fault"] = answers.unknown.get(call, "NVML never reached it")
    fields = {**answers.values, "index": index, "fault": fault, "unknown": unknown}
    if "nvlink_peers" in answers.values:
        fields["nvlinks"] = len(answers.values["nvlink_peers"])
        fields["nvswitch"] = "switch" in answers.values["nvlink_peers"]
    elif "nvlink_peers" in answers.unknown:
        unknown["nvlinks"] = answers.unknown["nvlink_peers"]
    return records.load(Gpu, fields, ignore_unknown=True)


def _fault(answers: _Answers) -> tuple[GpuFault | None, str]:
    """What is wrong with a GPU as a whole, and the call that showed it."""
    for call, code in answers.codes.items():
        if code == LOST:
            return "lost", call
        if code == _RESET_REQUIRED:
            return "broken", call
    if answers.pending:
        return "unresponsive", answers.pending
    if "handle" not in answers.values:
        if answers.codes.get("handle") == _NO_PERMISSION:
            return "denied", "handle"
        return "broken", "handle"
    return None, ""


def _link(subjects: dict[object, _Answers], first: int, second: int) -> Link:
    ours = subjects[first].values.get("nvlink_peers")
    theirs = subjects[second].values.get("nvlink_peers")
    nvlinks = None
    if ours is not None and theirs is not None:
        direct = ours.count(subjects[second].values.get("pci_bus_id"))
        nvlinks = direct + min(ours.count("switch"), theirs.count("switch"))
    values = subjects[first, second].values
    return Link(
        first=first,
        second=second,
        peer_access=values.get("peer_access"),
        nvlinks=nvlinks,
        path=values.get("path"),
    )
