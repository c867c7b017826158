"""What is known of one rank at one moment."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Block:
    """A loop or an `if` of the user's source that a line is in."""

    kind: Literal["for", "while", "if", "else"]
    line: int  # of its head; `if` and `else` share it
    has_break: bool = False
    has_continue: bool = False
    counters: tuple[str, ...] = ()  # the names that a loop counts in

    @property
    def is_loop(self) -> bool:
        return self.kind in ("for", "while")


@dataclass(frozen=True)
class Count:
    name: str
    value: int


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    # The rest is known only of the user's own files.
    code: str = ""
    blocks: tuple[Block, ...] = ()  # the outermost first
    counts: tuple[Count, ...] = ()  # the values of the loop counters of its function


@dataclass(frozen=True)
class Collective:
    name: str  # as the user calls it, such as all_reduce
    number: int | None = None  # its place in its group's sequence, if a recorder tells
    group: str = ""
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    is_done: bool = False
    on_gpu: bool = False
    has_started: bool = False  # on its GPU. Only the old NCCL backend tells, and only with timing
    is_tracked: bool = True  # if not, it counts as done because torch never learns when it is
    group_size: int | None = None
    members: str = ""  # a digest of the group's ranks, since two groups can have one name

    @property
    def group_key(self) -> tuple[str, str, bool]:
        """A group with two backends has a sequence for each."""
        return self.group, self.members, self.on_gpu

    @property
    def needs_everyone(self) -> bool:
        """Whether no rank can finish it before all have started it."""
        return self.name.startswith(("all_", "allreduce", "allgather", "reduce_scatter", "barrier"))


State = Literal[
    "waiting",  # asleep, or at least running no Python
    "working",
    "computing",  # uses a processor outside Python: a long operation, or a wait for the GPU
    "dumped",  # known only from its recorder's file
    "debugged",
    "stopped",  # by a signal
    "in-kernel",  # waits for a disk or a driver
    "returned",  # after its last line
    "exited",  # by a call of exit
    "raised",
    "crashed",
    "terminated",  # by a signal, as it waited for the others
    "gone",  # without a word
]
ENDED: tuple[State, ...] = ("returned", "exited", "raised", "crashed", "terminated", "gone")


@dataclass(frozen=True)
class Worker:
    """A DataLoader's worker process that is not waiting for work."""

    pid: int
    stack: tuple[Frame, ...]


@dataclass(frozen=True)
class Rank:
    number: int | None  # None for a process outside any distributed job
    state: State = "waiting"
    stack: tuple[Frame, ...] = ()  # of its main thread, the innermost first
    node: str = ""
    pid: int = 0
    argument: Collective | None = None  # the call that its stack is in, with that call's tensor
    recorded: tuple[Collective, ...] = ()  # its latest collectives, the oldest first
    workers: tuple[Worker, ...] = ()
    uses_cuda: bool = False
    exit_code: int | None = None
    error: str | None = None  # the type of its exception, or why it crashed

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED
