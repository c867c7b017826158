"""A monitor's line to its coordinator. Until it has found that, or if it loses it, it is its own.

It stays its own, too, under a coordinator that cannot prove itself. That one is only kept informed.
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
_JOIN_SECONDS = 2  # for which a task that failed at once still looks for its coordinator
_OUTCOME_SECONDS = 90  # the coordinator may be asking Slurm
_RECEIPT_SECONDS = 3  # for which a task that succeeded waits for the coordinator's answer
_UNPROVEN_PAUSE = 1  # seconds between the reports that an unproven coordinator may ask for


class CoordinatorLink:
    """`new_coordinator` gets the number of tasks that the coordinator should hear from."""

    def __init__(
        self,
        launch: Launch | None,
        node: str,
        new_coordinator: Callable[[int], Coordinator],
        obey: Callable[[Instruction], None],
        alarms: Alarms,
    ) -> None:
        self._launch = replace(launch, key=f"{launch.key} run") if launch else None
        self._node, self._new_coordinator, self._obey, self._alarms = (
            node,
            new_coordinator,
            obey,
            alarms,
        )
        self._connections = PeerConnections(self._launch) if self._launch else None
        self._coordinator: Coordinator | None = None
        self._coordinator_node: str | None = None
        self._unproven_coordinator: PeerLink | None = None
        self._next_report = 0.0
        self._last_words: tuple[Message, ...] = ()
        self._status = TaskStatus()
        self._stays = False
        self.outcome: Outcome | None = None
        self._link = self._become_coordinator()

    @property
    def is_coordinator(self) -> bool:
        return self._coordinator is not None

    @property
    def has_peers(self) -> bool:
        return self._connections is not None

    @property
    def tasks(self) -> int:
        return self._connections.launch.tasks if self._connections else 1

    def connect_to(self, launch: Launch) -> None:
        self._connections = PeerConnections(launch)

    def send(self, message: Message) -> None:
        if isinstance(message, TaskStatus):
            self._status = message
        self._link.send(message)
        if self._unproven_coordinator:
            self._unproven_coordinator.send(message)

    def exchange(self) -> None:
        for task, node, link in self._connections.arrivals() if self._connections else ():
            if self._is_still_joining:
                self._join(node, link)
            elif self._coordinator:
                self._coordinator.admit(task, node, link)
        self._hear_the_unproven_coordinator()
        # Twice, so that a coordinator in this process hears the answer to its order at once.
        for _ in range(2):
            if self._coordinator:
                self._coordinator.step(time.monotonic())
            self._hear_the_coordinator()
        if self._link.lost and self.outcome:
            self._stays = False
        elif self._link.lost:
            self._go_on_alone(coordinator_is_lost=True)

    def conclude(self, status: TaskStatus, end: TaskEnd) -> Coordinator | None:
        """Waits until the task may exit. Returns the coordinator, if it is its launch's last."""
        deadline = time.monotonic() + _JOIN_SECONDS
        while end.code and self._is_still_joining and not self._unproven_coordinator:
            if time.monotonic() > deadline:
                break
            self.exchange()
            time.sleep(_POLL)
        self._last_words = status, end
        self._say_last_words()
        deadline = time.monotonic() + (_OUTCOME_SECONDS if end.code else _RECEIPT_SECONDS)
        while True:
            self.exchange()
            if self._coordinator and self._coordinator.may_leave:
                return self._step_down(self._coordinator)
            if not self._coordinator and self.outcome and not self._stays:
                return None
            if not self._coordinator and not self.outcome and time.monotonic() > deadline:
                if not end.code:
                    return None
                self._go_on_alone(coordinator_is_lost=False)
            time.sleep(_POLL)

    def close(self) -> None:
        for each in (self._connections, self._coordinator, self._link, self._unproven_coordinator):
            if each:
                each.close()

    @property
    def _is_still_joining(self) -> bool:
        return bool(
            self._connections and self._connections.launch.task and self._coordinator_node is None
        )

    def _join(self, node: str, link: PeerLink) -> None:
        if self._unproven_coordinator:
            self._unproven_coordinator.close()
        self._unproven_coordinator = None if link.is_proven else link
        if link.is_proven and self._coordinator:
            self._coordinator_node = node
            self._coordinator.step(time.monotonic())
            self._hear_the_coordinator()
            self._coordinator, self._link, self._stays, self.outcome = None, link, False, None
        for message in self._last_words or (self._status,):
            link.send(message)

    def _hear_the_coordinator(self) -> None:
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
                if not self.outcome and not self._coordinator:
                    self._go_on_alone(coordinator_is_lost=False)
            elif isinstance(message, Instruction) and not self._last_words:
                self._obey(message)
            if self._link is not link:
                return

    def _hear_the_unproven_coordinator(self) -> None:
        if not self._unproven_coordinator:
            return
        is_asked = Instruction("account") in list(self._unproven_coordinator.received())
        if is_asked and not self._last_words and time.monotonic() > self._next_report:
            self._obey(Instruction("account"))
            self._next_report = time.monotonic() + _UNPROVEN_PAUSE

    def _step_down(self, coordinator: Coordinator) -> Coordinator | None:
        if self._connections and self._connections.launch.task:
            return None  # it was only ever its own coordinator
        if self._launch and coordinator.is_needed:
            coordinator.hand_over()
            return None
        return None if coordinator.unheard else coordinator

    def _follow(self, handover: Handover) -> None:
        """Each coordinator has a port of its own, and goes by the number 0 there."""
        if not self._launch or not self._connections:
            return
        is_successor = handover.task == self._launch.task
        self._connections.close()
        self._connections = PeerConnections(
            replace(
                self._launch,
                task=0 if is_successor else self._launch.task,
                head="localhost" if handover.node == self._node else address_of(handover.node),
                key=f"{self._launch.key} {handover.task}",
            )
        )
        self._coordinator_node = None
        self._link.close()
        self._link = self._become_coordinator()
        if self._coordinator:
            self._coordinator.take_over(handover, time.monotonic())
        self._say_last_words()

    def _go_on_alone(self, *, coordinator_is_lost: bool) -> None:
        self._link.close()
        self._link = self._become_coordinator()
        if coordinator_is_lost and self._coordinator and self._coordinator_node:
            self._coordinator.note_lost(-1, self._coordinator_node)
        self._say_last_words()
        if self._coordinator:
            self._coordinator.step(time.monotonic())

    def _say_last_words(self) -> None:
        for message in self._last_words:
            self.send(message)

    def _become_coordinator(self) -> PeerLink:
        self._coordinator = self._new_coordinator(self._launch.tasks if self._launch else 1)
        self._stays = False
        ours, coordinators = LocalLink.pair()
        self._coordinator.admit(self._launch.task if self._launch else 0, self._node, coordinators)
        return ours
