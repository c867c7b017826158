"""A set of running ranks: starts them, has them run one step at a time, and says how it ended."""

import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envfix.burnin import processes, transports
from envfix.burnin.plan import OutOfTime, Setup, Step
from envfix.burnin.transports import Transports
from envfix.burnin.watchdog import ProcessStatus, Watchdog
from envfix.burnin.workload.beacon import FOLDER_VARIABLE, STACK_SIGNAL
from envfix.host import procfs, sensors
from envfix.host.sensors import OomCounter, Process
from envfix.host.stacks import innermost, py_spy
from envfix.knowledge.advisory import Outcome

_MEMORY_INTERVAL = 0.5  # adding up PSS walks every page of every process
_POLL = 0.04
_LEAVING = 10  # seconds in which idle ranks may leave by themselves
_LOG_BYTES = 1 << 20
_DOOMED_TIMEOUT = 4  # once a log shows a fatal error, the silence that follows need not be sat out

# The workload is copied beside this script under a name of its own, so that it neither hides a
# module of the user's nor brings envfix's packages onto the path.
# Workers that are not forked run the script again, by another name.
_SCRIPT = """\
from envfix_workload import rank

if __name__ == "__main__":
    rank.main()
else:
    rank.prepare_worker()
"""


@dataclass(frozen=True)
class PeakUsage:
    """The peaks of one step, over all ranks and workers."""

    memory_bytes: int | None = None
    shm_bytes: int | None = None
    batch_bytes: int | None = None


class _UsageMeter:
    def __init__(self, folder: Path, sessions: Sequence[int]) -> None:
        self._folder, self._sessions = folder, sessions
        self._shm_before = sensors.shm_usage()
        self._gauge = sensors.MemoryGauge()
        self._measured = 0.0
        self.usage = PeakUsage()

    def sample(self, now: float, events: list[list[dict[str, Any]]], *, thorough: bool) -> None:
        """`events` are those of each rank. Memory is measured only if `thorough`."""
        sizes = [event["bytes"] for found in events for event in found if event["kind"] == "batch"]
        usage = replace(self.usage, batch_bytes=max(sizes, default=None))
        if self._shm_before and (shm := sensors.shm_usage()):
            used = shm.used - self._shm_before.used
            usage = replace(usage, shm_bytes=max(usage.shm_bytes or 0, used))
        if thorough and sizes and now - self._measured > _MEMORY_INTERVAL:
            self._measured = now
            memory = self._gauge.read(processes.members(self._folder, self._sessions))
            usage = replace(usage, memory_bytes=max(usage.memory_bytes or 0, memory))
        self.usage = usage


@dataclass(frozen=True)
class StepFailure:
    outcome: Outcome
    evidence: tuple[str, ...]
    log: str = ""
    signal: int | None = None
    oom_kill: bool = False  # the kernel's counter rose meanwhile
    stopped: bool = False  # by a signal from outside
    user_code: bool = False
    doing: str = ""  # the last word of the process that stalled


@dataclass(frozen=True)
class StepResult:
    step: Step
    seconds: float
    figures: tuple[dict[str, Any], ...] = ()  # one for each rank, if the step passed
    usage: PeakUsage = field(default_factory=PeakUsage)
    failure: StepFailure | None = None
    sought: frozenset[str] = frozenset()  # the modules that the ranks have looked for so far
    transports: Transports = field(default_factory=dict)  # of the collectives


class Ranks:
    def __init__(
        self, setup: Setup, count: int, folder: Path, is_fatal: Callable[[str], bool]
    ) -> None:
        self.setup, self.count, self.folder, self._is_fatal = setup, count, folder, is_fatal
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(
            Path(__file__).with_name("workload"), folder / "envfix_workload", ignore=ignore
        )
        (folder / "rank.py").write_text(_SCRIPT)
        self._processes = [self._start(rank) for rank in range(count)]
        self.pids = [process.pid for process in self._processes]
        self._watchdog = Watchdog(folder, self.pids, setup.options.import_timeout)
        self._events_read = [0] * count
        self.rendezvous: tuple[str, int] | None = None  # for ranks that meet those of other nodes

    def _start(self, rank: int) -> subprocess.Popen[bytes]:
        places = {
            "RANK": self.setup.first_rank + rank,
            "LOCAL_RANK": rank,
            "WORLD_SIZE": self.setup.world or self.count,
            "LOCAL_WORLD_SIZE": self.count,
        }
        variables = {name: str(value) for name, value in places.items()}
        variables[FOLDER_VARIABLE] = str(self.folder)
        if self.setup.gpus:
            variables |= transports.logging_into(self.folder, rank)
        with (self.folder / f"rank{rank}.log").open("ab") as log:
            process = subprocess.Popen(
                [self.setup.python, "-u", self.folder / "rank.py"],
                env=self.setup.environ | variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        if self.setup.open_files:
            resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (self.setup.open_files,) * 2)
        return process

    def run(self, step: Step) -> StepResult:
        started, oom_counter = time.monotonic(), OomCounter()
        meter = _UsageMeter(self.folder, self.pids)
        events: list[list[dict[str, Any]]] = [[] for _ in self.pids]
        leaving = step.stage == "teardown"
        is_measured = step.stage == "dataloader" and not step.optional and not step.task
        self._send(step)
        self._watchdog.restart(started)
        while self.setup.options.within_deadline(_POLL):
            time.sleep(_POLL)
            now = time.monotonic()
            # A rank writes its last event before it exits, so the events are read second.
            codes = [process.poll() for process in self._processes]
            self._read_events(events)
            self._watchdog.look(now)
            meter.sample(now, events, thorough=is_measured)
            done = {rank: event["figures"] for rank, event in _of_kind("done", events)}
            exited = {rank for rank, code in enumerate(codes) if code is not None}
            left_in_order = {rank for rank in done if leaving and codes[rank] == 0}
            finished = left_in_order if leaving else done.keys()
            busy = [rank for rank in range(self.count) if rank not in finished]
            if exited - left_in_order or _of_kind("failed", events):
                failure = self._failure(events, oom_counter)
            elif not busy:
                lists = (event["sought"] for _, event in _of_kind("done", events))
                sought = frozenset().union(*lists)
                figures = tuple(done.values())
                ways = transports.read(self.folder) if step.stage == "collectives" else {}
                return StepResult(step, now - started, figures, meter.usage, None, sought, ways)
            elif culprits := self._stalled(now, busy):
                failure = self._stall(step, culprits)
            else:
                continue
            return StepResult(step, now - started, usage=meter.usage, failure=failure)
        raise OutOfTime

    def _send(self, step: Step) -> None:
        options = self.setup.options
        address, port = self.rendezvous or ("127.0.0.1", free_port())
        shared = (
            "workers",
            "batch_size",
            "sample_shape",
            "dataset",
            "sharing_strategy",
            "duration",
            "prefetch",
            "brief",
        )
        message = {name: getattr(options, name) for name in shared} | {
            "stage": step.stage,
            "start_method": step.start_method,
            "thorough": not step.optional,
            "task": step.task,
            "gpus": self.setup.gpus,
            "shared_gpus": self.setup.shared_gpus,
            "address": address,
            "port": port,
        }
        if step.optional:  # each worker imports torch anew, and one shows whether the method works
            message["workers"] = min(1, options.workers)
        for process in self._processes:
            # A rank that has died is noticed by its exit status.
            with contextlib.suppress(BrokenPipeError):
                assert process.stdin is not None
                process.stdin.write(json.dumps(message).encode() + b"\n")

    def _read_events(self, events: list[list[dict[str, Any]]]) -> None:
        for rank in range(self.count):
            with (
                contextlib.suppress(FileNotFoundError),
                (self.folder / f"rank{rank}.events").open("rb") as file,
            ):
                file.seek(self._events_read[rank])
                for line in file:
                    if line.endswith(b"\n"):
                        self._events_read[rank] += len(line)
                        events[rank].append(json.loads(line))

    def _stalled(self, now: float, busy: list[int]) -> list[ProcessStatus]:
        timeout = self.setup.options.stall_timeout
        if culprits := self._watchdog.stalled(now, busy, timeout):
            return culprits
        culprits = self._watchdog.stalled(now, busy, _DOOMED_TIMEOUT)
        if culprits and self._is_fatal(self._logs([culprit.rank for culprit in culprits])):
            return culprits
        return []

    def _failure(self, events: list[list[dict[str, Any]]], oom_counter: OomCounter) -> StepFailure:
        """A death explains an exception in another rank, never the reverse."""
        time.sleep(0.3)
        self._read_events(events)
        failed = _of_kind("failed", events)
        polled = {rank: process.poll() for rank, process in enumerate(self._processes)}
        codes = {rank: code for rank, code in polled.items() if code is not None}
        for rank, code in codes.items():
            if code < 0:
                return self._death(rank, f"rank {rank} (pid {self.pids[rank]})", -code, oom_counter)
        for rank, event in failed:
            for worker in event["dead"]:
                return self._death(
                    rank, self._worker(rank, worker["pid"]), worker["signal"], oom_counter
                )
        if codes and (not failed or any(codes.values())):
            rank = max(codes, key=lambda rank: codes[rank])
            log = self._logs([rank])
            errors = [line for line in log.splitlines() if "Error: " in line]
            last = (errors or log.splitlines())[-1:]
            evidence = (f"rank {rank} exited with status {codes[rank]}", *last)
            return StepFailure("exception", evidence, log)
        rank, event = min(failed, key=lambda item: not item[1]["wrong"])
        return StepFailure(
            outcome="wrong-result" if event["wrong"] else "exception",
            evidence=(f"rank {rank}: {event['message']}",),
            log=self._logs([rank]),
            user_code=any(event["kind"] == "user-code" for event in events[rank]),
        )

    def _death(self, rank: int, who: str, number: int, oom_counter: OomCounter) -> StepFailure:
        return StepFailure(
            outcome="signal",
            evidence=(f"{who} was ended by signal {number} ({signal.strsignal(number)})",),
            log=self._logs([rank]),
            signal=number,
            oom_kill=number == signal.SIGKILL and bool(oom_counter.kills()),
        )

    def _worker(self, rank: int, pid: int) -> str:
        with contextlib.suppress(OSError, ValueError):
            if (
                number := json.loads((self.folder / f"{pid}.status").read_bytes())["worker"]
            ) is not None:
                return f"worker {number} of rank {rank} (pid {pid})"
        return f"a starting worker of rank {rank} (pid {pid})"

    def _stall(self, step: Step, culprits: list[ProcessStatus]) -> StepFailure:
        suspects = [culprit.process.pid for culprit in culprits]
        dumped = _dump_stacks(self.folder, list(self._watchdog.statuses), suspects[:4])
        stopped = any(culprit.process.stopped for culprit in culprits)
        all_wait = all(culprit.waits_for == "peers" for culprit in culprits)
        if len(culprits) == self.count > 1 and all_wait and not stopped:
            where = f"in the {step.name} stage, {culprits[0].doing}"
            evidence = [f"all {self.count} ranks stalled together {where}"]
        else:
            evidence = [f"in the {step.name} stage, {culprit}" for culprit in culprits[:4]]
        evidence += [f"  {frame}" for frame in innermost(dumped.get(suspects[0], ""))]
        log = self._logs([culprit.rank for culprit in culprits])
        return StepFailure("stall", tuple(evidence), log, stopped=stopped, doing=culprits[0].doing)

    def _logs(self, ranks: list[int]) -> str:
        texts = []
        for rank in dict.fromkeys(ranks):
            of_nccl = _end_of(transports.log_of(self.folder, rank)).splitlines()
            texts += [line for line in of_nccl if "NCCL WARN" in line]
            texts.append(_end_of(self.folder / f"rank{rank}.log"))
        return "\n".join(texts)

    def dismiss(self) -> None:
        """Lets idle ranks leave in good order, and give their GPUs back."""
        for process in self._processes:
            assert process.stdin is not None
            process.stdin.close()
        patience = self.setup.options.within_deadline(_LEAVING)
        processes.wait_until_gone(self.folder, self.pids, patience)

    def close(self) -> list[Process]:
        """Returns the processes that could not be killed, if there was time to be sure of that."""
        patience = self.setup.options.within_deadline(processes.EXIT_SECONDS)
        left = processes.sweep(self.folder, self.pids, patience)
        for process in self._processes:
            assert process.stdin is not None
            process.stdin.close()
            process.poll()
        shutil.rmtree(self.folder / "envfix_workload", ignore_errors=True)
        return left if patience == processes.EXIT_SECONDS else []


def _end_of(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as log:
        log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_BYTES))
        return log.read().decode(errors="replace")


def _of_kind(kind: str, events: list[list[dict[str, Any]]]) -> list[tuple[int, dict[str, Any]]]:
    """Each with its rank."""
    return [
        (rank, event) for rank, own in enumerate(events) for event in own if event["kind"] == kind
    ]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _dump_stacks(folder: Path, pids: Collection[int], suspects: Collection[int]) -> dict[int, str]:
    """The stack of each process, by pid.

    faulthandler answers for every process that can still take a signal; py-spy reads the suspects
    that cannot.
    """
    listening = [pid for pid in pids if (folder / f"{pid}.status").exists()]
    for pid in listening:
        with contextlib.suppress(OSError):
            os.kill(pid, STACK_SIGNAL)
    time.sleep(0.25)
    stacks = {pid: procfs.read(folder / f"{pid}.stack") for pid in pids}
    unanswered = [pid for pid in suspects if not stacks.get(pid)]
    for pid, text in py_spy(unanswered).items():
        stacks[pid] = text
        (folder / f"{pid}.stack").write_text(text)
    return stacks
