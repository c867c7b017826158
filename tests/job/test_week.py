"""The monitor's memory stays flat over a simulated week."""

import gc
import sys

import pytest

from envfix.job.connections import LocalLink
from envfix.job.coordinator import Alarms, Coordinator
from envfix.job.messages import Notice, TaskStatus
from envfix.job.process_table import ProcessTable
from envfix.job.stall import StallClock

WEEK, LOOK = 7 * 24 * 3600, 150


class Hooks:
    """Two ranks whose loader workers are new at every look. The launcher restarts them daily."""

    def __init__(self):
        self.pids, self.files, self.answers = set(), set(), {}

    def advance(self, look):
        day = look * LOOK // 86400
        processes = {5_000_000 + 2 * day + rank: [rank, 2] for rank in (0, 1)}
        processes[6_000_000 + look] = None
        stack = [{"file": "/project/train.py", "line": look % 500, "function": "main"}]
        self.answers = {
            pid: {"pid": pid, "stack": stack, "has_run": True, "group": group, "variables": {}}
            for pid, group in processes.items()
        }

    def admit(self):
        new, self.pids = self.answers.keys() - self.pids, set(self.answers)
        self.files |= new
        return {pid: self.answers[pid] for pid in new}

    def ask(self, pids, question, patience):
        return {pid: self.answers[pid] for pid in pids if pid in self.answers}

    def last_words(self, pid):
        return {}

    def forget(self, pid, own_pid):
        self.files.discard(own_pid)


@pytest.mark.slow
def test_a_week_takes_no_more_memory_than_its_first_days():
    hooks, said = Hooks(), []
    processes = ProcessTable(4_999_999, hooks)
    clock = StallClock(processes, timeout=300)
    coordinator = Coordinator(Alarms(said.append, said.append), 300, kill=True)
    ours, coordinators = LocalLink.pair()
    coordinator.admit(0, "node", coordinators)

    blocks = []
    for look in range(1, WEEK // LOOK + 1):
        hooks.advance(look)
        processes.glance()
        clock.tick(LOOK, has_output=look % 2 == 0)
        ours.send(
            TaskStatus(clock.quiet, memory=1 << 30, memory_limit=4 << 30, paces=clock.paces())
        )
        ours.send(Notice("shm", "/dev/shm is nearly full"))
        coordinator.step(look * LOOK)
        if look * LOOK % 86400 == 0:
            gc.collect()
            blocks.append(sys.getallocatedblocks())

    assert said == ["/dev/shm is nearly full"]
    assert (len(hooks.files), len(processes.snapshots)) == (3, 3)
    # By the fifth day every window is full. A leak of one object a look would add over a thousand.
    assert blocks[-1] - blocks[4] < 200, blocks
