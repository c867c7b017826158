"""Hears the peers that could not prove that they are tasks of this job.

Anybody on the network may be one. What they say is only ever quoted in a warning, and nothing here
can end a job, requeue it or make it wait.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from envfix.diagnose.ranks import sides
from envfix.job.alarms import Alarms
from envfix.job.connections import PeerLink
from envfix.job.messages import Instruction, Notice, Outcome, RankReport, TaskEnd
from envfix.job.tasks import Task
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed

CANNOT_BE_PROVEN = (
    "a peer could not prove that it is a task of this job. Its word is only quoted: --kill-on-stall"
    " and --requeue act on what proven tasks show, and leave alone a job that may wait for others."
    " For proof, give all tasks one private file, and name it in ENVFIX_KEY_FILE"
)
_MOST_PEERS = 256
_MOST_REPORTS = 20
_MOST_LINES, _LONGEST_LINE = 12, 300
_ANSWER_SECONDS = 5


class UnprovenPeers:
    def __init__(self, alarms: Alarms) -> None:
        self._alarms = alarms
        self._peers: dict[int, Task] = {}
        self._has_warned = False
        self._told: set[tuple[str, ...]] = set()
        self._failures: list[str] = []
        self._asked_at: float | None = None

    def admit(self, task: int, node: str, link: PeerLink) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._alarms.warn(CANNOT_BE_PROVEN)
        if task in self._peers or len(self._peers) >= _MOST_PEERS:
            link.close()
        else:
            self._peers[task] = Task(task, node, link)

    def dismiss(self, task: int) -> None:
        if peer := self._peers.pop(task, None):
            peer.link.close()

    def close(self) -> None:
        for task in list(self._peers):
            self.dismiss(task)

    def ask_where_they_are(self, now: float) -> None:
        self._asked_at = now
        for peer in self._peers.values():
            peer.report = None
            peer.link.send(Instruction("account"))

    def step(self, now: float) -> None:
        for peer in list(self._peers.values()):
            self._hear(peer)
        reports = [peer.report for peer in self._peers.values()]
        if self._asked_at is not None and (all(reports) or now > self._asked_at + _ANSWER_SECONDS):
            self._asked_at = None
            ranks = [rank for report in reports if report for rank in report.ranks]
            with contextlib.suppress(Exception):  # ranks that no monitor would describe so
                self._quote(sides.describe(ranks[:_MOST_PEERS]))

    def added_to(self, outcome: Outcome) -> Outcome:
        """The report of a job that has failed by its own evidence, with their failures."""
        if not self._failures:
            return outcome
        self._quote(self._failures)
        return replace(outcome, findings=(*outcome.findings, _quoted(self._failures)))

    def _hear(self, peer: Task) -> None:
        for message in peer.link.received():
            if isinstance(message, RankReport):
                peer.report = message
            elif isinstance(message, Notice):
                text = message.finding.summary if message.finding else message.text
                self._quote([f"{peer.node}: {text}"])
            elif isinstance(message, TaskEnd) and message.findings and not peer.end:
                peer.end, cause = message, message.findings[0]
                line = f"task {peer.number} on {peer.node} failed: {cause.summary} [{cause.id}]"
                self._failures = [*self._failures, line][:_MOST_LINES]
        if peer.link.lost:
            self.dismiss(peer.number)

    def _quote(self, lines: Iterable[str]) -> None:
        finding = _quoted(lines)
        is_news = finding.evidence and finding.evidence not in self._told
        if is_news and len(self._told) < _MOST_REPORTS:
            self._told.add(finding.evidence)
            self._alarms.report(finding)


def _quoted(lines: Iterable[str]) -> Finding:
    plain = [
        "".join(letter if letter.isprintable() else " " for letter in line[:_LONGEST_LINE])
        for line in list(lines)[:_MOST_LINES]
    ]
    return observed("job-unproven-peer", plain, "possible")
