"""What passes between each task's monitor and the coordinator, which speaks for the whole job."""

from dataclasses import dataclass
from typing import Literal

from envfix.diagnose.ranks.model import Rank
from envfix.diagnose.recovery import Recovery
from envfix.knowledge.finding import Finding

UNSEEN = "unseen"  # a log's writer on another node, or one that came and went between two looks


@dataclass(frozen=True)
class Pace:
    """How a rank has spent the latest looks, for each window that is full."""

    rank: int
    waited: tuple[float, ...]  # the share of the looks in which it waited for other ranks
    moves: tuple[int, ...]  # those of them that were in a new wait
    usual_line: str  # where it is most often, when it does not wait


@dataclass(frozen=True)
class World:
    """A task's share of a process group. The size is 0 until a rank has been seen."""

    size: int = 0
    here: int = 0  # how many of the ranks are this task's
    rendezvous: str = ""


@dataclass(frozen=True)
class LogFile:
    node: str
    path: str
    is_appended_to: bool
    is_inner: bool = False  # the job opened it itself


@dataclass(frozen=True)
class TaskStatus:
    """Sent every few looks."""

    quiet: float = 0  # seconds without any progress
    idle: float = 0  # seconds without output or any Python, though it may be using a processor
    longest_wait: float = 0  # of a rank that has stood still in a collective
    memory: int = 0
    memory_limit: int | None = None
    paces: tuple[Pace, ...] = ()
    is_distributed: bool = False  # its ranks cannot go on without those of other tasks
    world: World = World()
    logs: tuple[LogFile, ...] = ()  # its standard output and error, where they are files
    lineage: tuple[str, ...] = ()  # envfix's process and its ancestors, as NODE:PID


@dataclass(frozen=True)
class RankReport:
    """Sent on request, and at the end."""

    ranks: tuple[Rank, ...] = ()
    world_size: int = 0
    quiet: float = 0
    doubts: tuple[str, ...] = ()  # why it cannot be sure that a quiet job is stuck
    from_nccl: tuple[str, ...] = ()
    is_deadlocked: bool = False  # it waits for locks that no other task could release


@dataclass(frozen=True)
class SharedLog:
    """What a task's log shows if all of it is read, though others wrote to it too."""

    findings: tuple[Finding, ...]
    writers: tuple[str, ...]  # as NODE:PID, or UNSEEN


@dataclass(frozen=True)
class TaskEnd:
    """How a task's job ended."""

    code: int
    account: RankReport = RankReport()  # the wire's word for it, here and in Instruction
    findings: tuple[Finding, ...] = ()  # of its own output and node, the cause first
    was_interrupted: bool = False  # somebody sent envfix a signal that ends jobs
    shared_log: SharedLog | None = None


@dataclass(frozen=True)
class Notice:
    """A warning or a finding, of which the coordinator prints the first with each `topic`.

    It sends one to a task that has nothing to do with the others, for that task's own log.
    """

    topic: str
    text: str = ""
    finding: Finding | None = None


@dataclass(frozen=True)
class Instruction:
    """From the coordinator. After "leave", a monitor is on its own.

    Between "stay" and "go" it does not exit, even if its job has ended.
    """

    to: Literal["account", "kill", "leave", "stay", "go"]


@dataclass(frozen=True)
class Outcome:
    """The coordinator's answer to a TaskEnd. After a failure it is the printed report."""

    findings: tuple[Finding, ...] = ()
    recovery: Recovery | None = None


@dataclass(frozen=True)
class EndedTask:
    number: int
    node: str
    status: TaskStatus
    code: int
    recovery: Recovery | None


@dataclass(frozen=True)
class Handover:
    """From a coordinator whose own task has ended: which task is the coordinator from now on.

    Only that task is told of those that have ended. The others join it.
    """

    task: int
    node: str
    ended: tuple[EndedTask, ...] = ()


Message = TaskStatus | RankReport | TaskEnd | Notice | Instruction | Outcome | Handover
