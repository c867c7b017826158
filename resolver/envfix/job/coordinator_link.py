"""A monitor's line to its head. Until it has found that, or if it loses it, it is its own.

It stays its own, too, under a head that cannot prove itself. That one is only kept informed.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from envfix.host.launcher import Launch, address_of
from envfix.job.alarms import Alarms
from envfix.job.connections import LocalLink, PeerConnections, PeerLink
from envfix.job.coordinator import Coordinator
from envfix.job.messages import Handover, Instruction, Message, Notice, Outcome, TaskEnd, TaskStatus

_POLL = 0.02
_JOIN_SECONDS = 2  # for which a task that failed at once still looks for its head
_OUTCOME_SECONDS = 90  # the head may be asking Slurm
_RECEIPT_SECONDS = 3  # for which a task that succeeded waits for the head's answer
_UNPROVEN_PAUSE = 1  # seconds between the accounts that an unproven head may ask for


class CoordinatorLink:
    """`new_head` gets the number of tasks that the head should hear from."""

    def __init__(
        self,
        launch: Launch | None,
        node: str,
        new_head: Callable[[int], Coordinator],
        obey: Callable[[Instruction], None],
        alarms: Alarms,
    ) -> None:
        self._launch = replace(launch, key=f"{launch.key} run") if launch else None
        self._node, self._new_head, self._obey, self._alarms = node, new_head, obey, alarms
        self._pool = PeerConnections(self._launch) if self._launch else None
        self._head: Coordinator | None = None
        self._head_node: str | None = None
        self._unproven_head: PeerLink | None = None
        self._next_account = 0.0
        self._last_words: tuple[Message, ...] = ()
        self._status = TaskStatus()
        self._stays = False
        self.outcome: Outcome | None = None
        self._link = self._become_head()

    @property
    def is_head(self) -> bool:
        return self._head is not None

    @property
    def is_pooled(self) -> bool:
        return self._pool is not None

    @property
    def tasks(self) -> int:
        return self._pool.launch.tasks if self._pool else 1

    def pool_with(self, launch: Launch) -> None:
        self._pool = PeerConnections(launch)

    def send(self, message: Message) -> None:
        if isinstance(message, TaskStatus):
            self._status = message
        self._link.send(message)
        if self._unproven_head:
            self._unproven_head.send(message)

    def exchange(self) -> None:
        for task, node, link in self._pool.arrivals() if self._pool else ():
            if self._is_still_joining:
                self._join(node, link)
            elif self._head:
                self._head.admit(task, node, link)
        self._hear_the_unproven_head()
        # Twice, so that a head in this process hears the answer to its order at once.
        for _ in range(2):
            if self._head:
                self._head.step(time.monotonic())
            self._hear_the_head()
        if self._link.lost and self.outcome:
            self._stays = False
        elif self._link.lost:
            self._go_on_alone(head_is_lost=True)

    def conclude(self, status: TaskStatus, end: TaskEnd) -> Coordinator | None:
        """Waits until the task may exit. Returns the head, if this was the last of its launch."""
        deadline = time.monotonic() + _JOIN_SECONDS
        while end.code and self._is_still_joining and not self._unproven_head:
            if time.monotonic() > deadline:
                break
            self.exchange()
            time.sleep(_POLL)
        self._last_words = status, end
        self._say_last_words()
        deadline = time.monotonic() + (_OUTCOME_SECONDS if end.code else _RECEIPT_SECONDS)
        while True:
            self.exchange()
            if self._head and self._head.may_leave:
                return self._step_down(self._head)
            if not self._head and self.outcome and not self._stays:
                return None
            if not self._head and not self.outcome and time.monotonic() > deadline:
                if not end.code:
                    return None
                self._go_on_alone(head_is_lost=False)
            time.sleep(_POLL)

    def close(self) -> None:
        for each in (self._pool, self._head, self._link, self._unproven_head):
            if each:
                each.close()

    @property
    def _is_still_joining(self) -> bool:
        return bool(self._pool and self._pool.launch.task and self._head_node is None)

    def _join(self, node: str, link: PeerLink) -> None:
        if self._unproven_head:
            self._unproven_head.close()
        self._unproven_head = None if link.is_proven else link
        if link.is_proven and self._head:
            self._head_node = node
            self._head.step(time.monotonic())
            self._hear_the_head()
            self._head, self._link, self._stays, self.outcome = None, link, False, None
        for message in self._last_words or (self._status,):
            link.send(message)

    def _hear_the_head(self) -> None:
        link = self._link
        for message in link.received():
            if isinstance(message, Outcome):
                self.outcome = message
            elif isinstance(message, Notice):
                self._alarms.tell(message)
            elif isinstance(message, Handover):
                self._follow(message)
            elif message in (Instruction("stay"), Instruction("go")):
                self._stays = message == Instruction("stay")
            elif message == Instruction("leave"):
                self._stays = False
                if not self.outcome and not self._head:
                    self._go_on_alone(head_is_lost=False)
            elif isinstance(message, Instruction) and not self._last_words:
                self._obey(message)
            if self._link is not link:
                return

    def _hear_the_unproven_head(self) -> None:
        if not self._unproven_head:
            return
        is_asked = Instruction("account") in list(self._unproven_head.received())
        if is_asked and not self._last_words and time.monotonic() > self._next_account:
            self._obey(Instruction("account"))
            self._next_account = time.monotonic() + _UNPROVEN_PAUSE

    def _step_down(self, head: Coordinator) -> Coordinator | None:
        if self._pool and self._pool.launch.task:  # it was only ever its own head
            return None
        if self._launch and head.is_needed:
            head.hand_over()
            return None
        return None if head.unheard else head

    def _follow(self, handover: Handover) -> None:
        """Each head has a port of its own, and goes by the number 0 there."""
        if not self._launch or not self._pool:
            return
        is_successor = handover.task == self._launch.task
        self._pool.close()
        self._pool = PeerConnections(
            replace(
                self._launch,
                task=0 if is_successor else self._launch.task,
                head="localhost" if handover.node == self._node else address_of(handover.node),
                key=f"{self._launch.key} {handover.task}",
            )
        )
        self._head_node = None
        self._link.close()
        self._link = self._become_head()
        if self._head:
            self._head.take_over(handover, time.monotonic())
        self._say_last_words()

    def _go_on_alone(self, *, head_is_lost: bool) -> None:
        self._link.close()
        self._link = self._become_head()
        if head_is_lost and self._head and self._head_node:
            self._head.note_lost(-1, self._head_node)
        self._say_last_words()
        if self._head:
            self._head.step(time.monotonic())

    def _say_last_words(self) -> None:
        for message in self._last_words:
            self.send(message)

    def _become_head(self) -> PeerLink:
        self._head = self._new_head(self._launch.tasks if self._launch else 1)
        self._stays = False
        ours, heads = LocalLink.pair()
        self._head.admit(self._launch.task if self._launch else 0, self._node, heads)
        return ours
