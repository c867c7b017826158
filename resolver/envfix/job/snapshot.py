"""The job's processes as they were last seen, and which of them are its ranks."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from envfix.diagnose.ranks import places, recorder
from envfix.diagnose.ranks.model import Collective, Frame, Rank
from envfix.diagnose.ranks.source import with_source


@dataclass(frozen=True)
class ProcessSnapshot:
    pid: int
    parent: int | None = None
    is_python: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)  # those that a launcher sets
    stack: tuple[Frame, ...] = ()
    # The rest comes from the hook.
    own_pid: int | None = None  # as it knows itself
    has_run: bool | None = None  # any Python since the look before; None if it gave no answer
    stood_still: bool = False  # by its last answer
    other_stacks: int = 0  # a hash
    python_threads: tuple[int, ...] = ()
    group_rank: int | None = None
    group_size: int | None = None
    uses_cuda: bool = False
    argument: Collective | None = None
    recorded: tuple[Collective, ...] = ()

    @property
    def is_hooked(self) -> bool:
        return self.own_pid is not None

    @property
    def rank_variable(self) -> int | None:
        return number_in(self.variables, "RANK")

    @property
    def world_size(self) -> int | None:
        return self.group_size or number_in(self.variables, "WORLD_SIZE")

    @property
    def was_waiting_for_peers(self) -> bool:
        return self.stood_still and places.may_wait_for_peers(self.as_rank(None))

    def answered(self, answer: Mapping[str, Any]) -> "ProcessSnapshot":
        """With what the hook has said, in an answer or in its last words."""
        group_rank, group_size = answer.get("group") or (self.group_rank, self.group_size)
        stack = tuple(_frame(frame) for frame in answer["stack"])
        return replace(
            self,
            is_python=True,
            variables=answer.get("variables", self.variables),
            stack=stack,
            own_pid=answer.get("pid", self.own_pid),
            has_run=answer.get("has_run"),
            stood_still=answer.get("has_run") is False,
            other_stacks=answer.get("others", 0),
            python_threads=tuple(filter(None, answer.get("threads", ()))),
            group_rank=group_rank,
            group_size=group_size,
            uses_cuda=answer.get("uses_cuda", self.uses_cuda),
            argument=_argument(stack, answer["stack"]),
            recorded=collectives_in(answer.get("recorders", ())),
        )

    def at(self, stack: Iterable[Frame]) -> "ProcessSnapshot":
        return replace(self, stack=tuple(map(with_source, stack)), argument=None)

    def as_rank(self, number: int | None) -> Rank:
        return Rank(
            number,
            stack=self.stack,
            pid=self.pid,
            argument=self.argument,
            recorded=self.recorded,
            uses_cuda=self.uses_cuda,
        )


def ended(snapshot: ProcessSnapshot, number: int | None, words: Mapping[str, Any]) -> Rank:
    """`words` are what the hook left. A process that a signal has ended leaves none."""
    if "how" in words:
        rank = snapshot.answered(words).as_rank(number)
        return replace(
            rank, state=words["how"], exit_code=words.get("code"), error=words.get("error")
        )
    rank = replace(snapshot.as_rank(number), recorded=())
    return replace(rank, state="terminated" if snapshot.was_waiting_for_peers else "gone")


def collectives_in(dumps: Iterable[str]) -> tuple[Collective, ...]:
    parsed = []
    for dump in dumps:
        with contextlib.suppress(ValueError):
            parsed.append(json.loads(dump))
    return tuple(collective for collective, _ in recorder.latest(parsed))


def number_in(variables: Mapping[str, str], name: str) -> int | None:
    text = variables.get(name, "")
    return int(text) if text.isdecimal() else None


def _frame(described: Mapping[str, Any]) -> Frame:
    frame = Frame(described["file"], described["line"], described["function"])
    return with_source(frame, described.get("numbers"))


def _argument(stack: tuple[Frame, ...], described: list[dict[str, Any]]) -> Collective | None:
    call = places.call_of(stack)
    for frame in described:
        if call and frame["function"] == call and "shape" in frame:
            return Collective(call, shape=tuple(frame["shape"]), dtype=frame["dtype"])
    return None


Snapshots = Mapping[int, ProcessSnapshot]


def ranks_among(snapshots: Snapshots) -> dict[int, int]:
    """The number of each rank, by pid.

    A process that has joined a group is a rank. Without that knowledge, RANK tells: but a launcher
    may have one too, and workers inherit it.
    """
    ranks = {
        pid: snapshot.group_rank
        for pid, snapshot in snapshots.items()
        if snapshot.group_rank is not None
    }
    candidates = {
        pid: snapshot.rank_variable
        for pid, snapshot in snapshots.items()
        if snapshot.is_python and snapshot.rank_variable is not None and _may_be_a_rank(snapshot)
    }
    launchers = set()
    for pid, number in (candidates | ranks).items():
        for above in ancestors(snapshots, pid):
            if pid in ranks or candidates.get(above) != number:
                launchers.add(above)
    candidates = {pid: number for pid, number in candidates.items() if pid not in launchers}
    for pid, number in candidates.items():
        inherited = [ranks.get(above, candidates.get(above)) for above in ancestors(snapshots, pid)]
        if number not in inherited:
            ranks.setdefault(pid, number)
    return ranks


def _may_be_a_rank(snapshot: ProcessSnapshot) -> bool:
    return not places.is_worker(snapshot.stack) and not places.is_launcher(snapshot.stack)


def ancestors(snapshots: Snapshots, pid: int) -> Iterator[int]:
    """The nearest first."""
    for _ in snapshots:  # pids are reused, which could make a circle
        parent = snapshots[pid].parent
        if parent is None or parent not in snapshots:
            return
        yield parent
        pid = parent


def owner_of(snapshots: Snapshots, ranks: Mapping[int, object], pid: int) -> int | None:
    """The rank that the process is, or descends from."""
    return next((each for each in (pid, *ancestors(snapshots, pid)) if each in ranks), None)
