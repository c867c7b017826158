"""The job's processes on this node, and what became of the ranks that have ended."""

import contextlib
import re
import time
from collections import deque
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import psutil

from envfix.diagnose.ranks import places
from envfix.diagnose.ranks.model import Frame, Rank
from envfix.host import procfs, sensors
from envfix.host.stacks import innermost, py_spy
from envfix.job import snapshot
from envfix.job.hook.protocol import VARIABLES
from envfix.job.hook_client import Answer, HookClient, Question
from envfix.job.snapshot import ProcessSnapshot, ranks_among

_GLANCE = 0.25  # seconds that a process has to answer
_LONG_LOOK = 3
_MOST_TRACED = 64
_MOST_ENDED = 1024
_HOLDING_THE_GIL = Frame("<compiled code that holds the GIL>", 0, "")
_FRAME = re.compile(r"(?P<name>\S+) \((?P<file>.*):(?P<line>[0-9]+)\)")
_DEEPEST = 300


class ProcessTable:
    """`hook` is None for a job that runs without it."""

    def __init__(self, root: int, hook: HookClient | None) -> None:
        self._root = root
        self._hook = hook
        self._strangers: set[int] = set()
        self.snapshots: dict[int, ProcessSnapshot] = {}
        self.numbers: dict[int, int] = {}  # of the living ranks, by pid
        self.ended: dict[int, Rank] = {}  # by number
        self.world_size = 0
        # The tracebacks with which processes have ended, as each told the hook itself.
        self.tracebacks: deque[str] = deque(maxlen=16)
        self.raised_before_hanging: list[str] = []  # likewise, of those that cannot exit

    @property
    def leaders(self) -> dict[int, int | None]:
        """The ranks. In a job without any, each process whose stack is known, but no worker."""
        if self.numbers:
            return dict(self.numbers)
        return {
            pid: None
            for pid, seen in self.snapshots.items()
            if (seen.stack or seen.is_hooked)
            and not places.is_worker(seen.stack)
            and not places.is_launcher(seen.stack)
        }

    def the_ended(self) -> list[Rank]:
        return list(self.ended.values())

    def has_rank_without_hook(self) -> bool:
        for pid in self.numbers:
            process = None if self.snapshots[pid].is_hooked else sensors.Process.read(pid)
            # The hook connects before torch loads that library.
            if self._hook and process and "libtorch_python" in process.file("maps"):
                self._admit()
                return not self.snapshots[pid].is_hooked
        return False

    def survey(self) -> None:
        """Finds the processes. Those that are somebody else's are read only once."""
        living = set(psutil.pids())
        self._strangers &= living
        parents: dict[int, list[int]] = {}
        for pid in living - self._strangers - self.snapshots.keys():
            if process := sensors.Process.read(pid):
                parents.setdefault(process.parent, []).append(pid)
        # What is known stays, even as an orphan. A hooked process may be no descendant at all.
        queue, found = [self._root, *self.snapshots], set()
        while queue:
            pid = queue.pop()
            if pid in living and pid not in found:
                found.add(pid)
                queue += parents.get(pid, ())
        self._strangers = living - found
        for pid in self.snapshots.keys() - found:
            self._bury(pid)
        for pid in found:
            self._read(pid)
        self._assign_roles()

    def glance(self) -> None:
        if not self._hook:
            return
        self._admit()
        self._ask(self._hook.pids, b"g", _GLANCE)
        for pid, seen in list(self.snapshots.items()):
            if seen.has_run is not None:
                continue
            process = sensors.Process.read(pid)
            if not process:
                self._bury(pid)
            elif (
                seen.is_hooked and pid not in self._hook.pids and process.file("statm")[:2] != "0 "
            ):
                # It lives on without the hook, as after `exec`. One that is ending has no memory.
                self.snapshots[pid] = seen.at(())
        self._assign_roles()

    def trace(self) -> None:
        """py-spy reads the Python processes that the hook does not, if it may."""
        unseen = [
            pid for pid, seen in self.snapshots.items() if seen.is_python and not seen.is_hooked
        ]
        unseen.sort(key=lambda pid: pid not in self.numbers)
        for pid, stack in traced_stacks(unseen[:_MOST_TRACED]).items():
            self.snapshots[pid] = self.snapshots[pid].at(stack)

    def forget_traces(self) -> None:
        for pid, seen in self.snapshots.items():
            if not seen.is_hooked and seen.stack:
                self.snapshots[pid] = seen.at(())

    def examine(self, pids: list[int], *, in_detail: bool) -> dict[int, ProcessSnapshot]:
        """With their recorded collectives. Only for processes that stand still."""
        hooked = [pid for pid in pids if self.snapshots[pid].is_hooked]
        silent = [pid for pid in hooked if self.snapshots[pid].has_run is None]
        answering = [pid for pid in hooked if pid not in silent]
        answers = self._answers(answering, b"d" if in_detail else b"r", _LONG_LOOK)
        examined = {pid: self.snapshots[pid].answered(answers[pid]) for pid in answers}
        if in_detail:
            self.raised_before_hanging = [
                each["traceback"] for each in answers.values() if each.get("traceback")
            ]
        unanswered = [pid for pid in hooked if pid not in examined]
        traced = traced_stacks(unanswered[:_MOST_TRACED]) if in_detail else {}
        for pid in unanswered:
            seen = replace(self.snapshots[pid], recorded=())
            examined[pid] = self._unanswered(seen, traced.get(pid)) if in_detail else seen
        return {pid: examined.get(pid, self.snapshots[pid]) for pid in pids}

    def _unanswered(self, seen: ProcessSnapshot, traced: list[Frame] | None) -> ProcessSnapshot:
        """The stack of its last answer is out of date, unless the process has been stopped."""
        process = sensors.Process.read(seen.pid)
        if traced or not process or process.stopped:
            return seen.at(traced or seen.stack)
        question = self._hook.open_question(seen.pid) if self._hook else None
        if question == b"g" and _has_thread_waiting_for_gil(seen.pid):
            return seen.at([_HOLDING_THE_GIL])
        # The recorder asks the GPU, which after a fault may never answer.
        return seen if question in (b"r", b"d") and seen.was_waiting_for_peers else seen.at(())

    def _admit(self) -> None:
        for pid, greeting in self._hook.admit().items() if self._hook else ():
            self._note(pid, greeting)

    def _answers(self, pids: list[int], question: Question, patience: float) -> dict[int, Answer]:
        return self._hook.ask(pids, question, patience) if self._hook else {}

    def _ask(self, pids: Collection[int], question: Question, patience: float) -> set[int]:
        answers = self._answers(list(pids), question, patience)
        for pid in pids:
            if pid in answers:
                self._note(pid, answers[pid])
        hooked = self._hook.pids if self._hook else set()
        for pid, seen in self.snapshots.items():
            if pid not in answers and (pid in pids or pid not in hooked):
                self.snapshots[pid] = replace(seen, has_run=None)
        return set(answers)

    def _note(self, pid: int, answer: Answer) -> None:
        known = self.snapshots.get(pid)
        if known is None:
            process = sensors.Process.read(pid)
            known = ProcessSnapshot(pid, process.parent if process else None)
        self.snapshots[pid] = known.answered(answer)

    def _read(self, pid: int) -> None:
        process, known = sensors.Process.read(pid), self.snapshots.get(pid)
        if process is None:
            self._bury(pid)
        elif not (known and known.is_hooked):
            is_python = bool(known and known.is_python)
            with contextlib.suppress(psutil.Error):
                if process.state != "D":
                    is_python = "python" in psutil.Process(pid).exe().rpartition("/")[2]
            variables = process.variables(VARIABLES) or (known.variables if known else {})
            seen = replace(
                known or ProcessSnapshot(pid), parent=process.parent, is_python=is_python
            )
            uses_cuda = seen.uses_cuda or (is_python and sensors.has_cuda_open(pid))
            self.snapshots[pid] = replace(seen, variables=variables, uses_cuda=uses_cuda)

    def _bury(self, pid: int) -> None:
        seen, number = self.snapshots.pop(pid, None), self.numbers.pop(pid, None)
        if seen is None:
            return
        words: Answer = {}
        if self._hook and seen.own_pid is not None:
            words = self._hook.last_words(seen.own_pid)
            self._hook.forget(pid, seen.own_pid)
        if "traceback" in words:
            self.tracebacks.append(words["traceback"])
        if words.get("group"):
            number, size = words["group"]
            self.world_size = size
        if number is not None and len(self.ended) < _MOST_ENDED:
            self.ended[number] = snapshot.ended(seen, number, words)

    def _assign_roles(self) -> None:
        before = self.numbers
        # A rank stays one after it has left its group, and its orphans do not become ranks.
        self.numbers = {
            pid: number
            for pid, number in ranks_among(self.snapshots).items()
            if pid in before
            or number not in self.ended
            or self.snapshots[pid].parent in self.snapshots
        }
        for pid, number in self.numbers.items():
            if pid not in before and number in self.ended:
                self.ended.clear()  # the launcher has started over
            self.world_size = self.snapshots[pid].world_size or self.world_size


def _has_thread_waiting_for_gil(pid: int) -> bool:
    """Such a thread wakes every 5 ms. Without one, the hook is silent for some other reason."""

    def wakes() -> dict[str, int]:
        files = Path(f"/proc/{pid}/task").glob("*/status")
        return {
            file.parent.name: procfs.counters(file).get("voluntary_ctxt_switches", 0)
            for file in files
        }

    with contextlib.suppress(OSError):
        before = wakes()
        time.sleep(0.1)
        return any(count - before.get(thread, count) > 2 for thread, count in wakes().items())
    return False


def traced_stacks(pids: Collection[int]) -> dict[int, list[Frame]]:
    """The main thread's stack of those processes that py-spy may read, the innermost first."""
    stacks = {}
    for pid, text in py_spy(pids).items():
        found = filter(None, map(_FRAME.fullmatch, innermost(text, _DEEPEST)))
        if stack := [Frame(each["file"], int(each["line"]), each["name"]) for each in found]:
            stacks[pid] = stack
    return stacks
