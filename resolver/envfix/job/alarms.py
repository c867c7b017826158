"""What the coordinator prints: each thing once, and in the log of the task that it is about."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from envfix.job.messages import Notice
from envfix.job.tasks import Task
from envfix.job.verdicts import gist
from envfix.knowledge.finding import Finding

_MOST_TOPICS = 200
_TOPICS_A_TASK = 5
_SAME_FAILURE = 10  # seconds within which tasks that fail alike share one report


@dataclass(frozen=True)
class Alarms:
    warn: Callable[[str], None]
    report: Callable[[Finding], None]

    def tell(self, notice: Notice) -> None:
        if notice.finding:
            self.report(notice.finding)
        else:
            self.warn(notice.text)


class Announcer:
    def __init__(self, alarms: Alarms, tasks: int) -> None:
        self._alarms = alarms
        self._most_topics = _MOST_TOPICS + _TOPICS_A_TASK * tasks
        self._topics: set[str] = set()
        self._failures: dict[Finding, float] = {}  # when each was last printed in full

    def say(self, notice: Notice) -> None:
        """In the coordinator's own log."""
        if self.is_news(notice.topic):
            self._alarms.tell(notice)

    def say_of(self, task: Task, notice: Notice, *, is_one_of_several: bool) -> None:
        """Of the job whose first task this is."""
        if not self.is_news(notice.topic and f"{task.number} {notice.topic}"):
            return
        if is_one_of_several:
            notice = self._naming(task, notice)
        if task.is_own or task.is_lost or task.is_answered:
            self._alarms.tell(notice)
        else:
            task.link.send(notice)

    def is_news(self, topic: str) -> bool:
        """Anything without a topic is."""
        if not topic:
            return True
        if topic in self._topics or len(self._topics) > self._most_topics:
            return False
        self._topics.add(topic)
        return True

    def _naming(self, task: Task, notice: Notice) -> Notice:
        finding, who = notice.finding, f"task {task.number}"
        if not finding:
            return replace(notice, text=f"{who}: {notice.text}")
        if task.has_failed:  # a mistake in the script fails a thousand tasks at once
            before = self._failures.get(gist(finding))
            if before is not None and task.gone_at - before < _SAME_FAILURE:
                return Notice("", f"{who} too: {finding.summary} [{finding.id}]")
            self._failures[gist(finding)] = task.gone_at
        evidence = (*finding.evidence, f"in {who} on {task.node}")
        return replace(notice, finding=replace(finding, evidence=evidence))
