"""What the coordinator decides, from made-up tasks and a made-up clock."""

import random
from dataclasses import replace

import pytest

from envfix.diagnose.ranks.model import Frame, Rank
from envfix.diagnose.recovery import Recovery
from envfix.host.launcher import Launch
from envfix.job import coordinator_link
from envfix.job.alarms import Alarms
from envfix.job.connections import LocalLink
from envfix.job.coordinator import Coordinator
from envfix.job.messages import (
    UNSEEN,
    Handover,
    Instruction,
    Notice,
    Outcome,
    RankReport,
    SharedLog,
    TaskEnd,
    TaskStatus,
    World,
)
from envfix.job.unproven import CANNOT_BE_PROVEN
from envfix.knowledge.finding import Finding

TIMEOUT = 10
ECC = Finding("ecc", "gpu-hardware", "error", "certain", "A GPU failed.", ("ECC",), "Drain it.")
BUG = Finding("bug", "user-code", "error", "certain", "It raised.", ("KeyError",), "Mend it.")
VAGUE = Finding("job-failed", "unknown", "error", "possible", "It failed.", (), "")
ASLEEP = RankReport((Rank(None, stack=(Frame("/train.py", 7, "main"),), pid=1),))


class Task:
    """It works until it is told to do something else."""

    def __init__(self, coordinator, number, *, node=None, is_proven=True):
        self.link, self.far_end = LocalLink.pair()
        self.far_end.is_proven = is_proven
        coordinator.admit(number, node or f"n{number}", self.far_end)
        self.status, self.report = TaskStatus(), ASLEEP
        self.is_quiet = self.has_ended = False
        self.heard = []

    def joins(self, size, rendezvous="a"):
        self.status = replace(self.status, is_distributed=True, world=World(size, 1, rendezvous))

    def ends(self, *findings, **more):
        self.has_ended = True
        self.link.send(self.status)
        self.link.send(TaskEnd(int(bool(findings)), findings=findings, **more))

    def step(self):
        for message in self.link.received():
            self.heard.append(message)
            if message == Instruction("account"):
                self.link.send(replace(self.report, quiet=self.status.quiet))
            elif message == Instruction("kill"):
                self.ends(VAGUE)
        if not self.has_ended:
            quiet = self.status.quiet + 1 if self.is_quiet else 0
            self.status = replace(self.status, quiet=quiet, idle=quiet)
            self.link.send(self.status)

    @property
    def was_killed(self):
        return Instruction("kill") in self.heard

    @property
    def outcome(self):
        return next((each for each in self.heard if isinstance(each, Outcome)), None)

    @property
    def stays(self):
        orders = [each for each in self.heard if each in (Instruction("stay"), Instruction("go"))]
        return orders[-1:] == [Instruction("stay")]


class Step:
    is_possible = True

    def __init__(self, tasks, expected=None):
        self.said, self.recoveries, self.now = [], [], 1000
        alarms = Alarms(self.said.append, self.said.append)
        self.coordinator = Coordinator(
            alarms, TIMEOUT, kill=True, tasks=expected or tasks, requeuer=self
        )
        self.tasks = [Task(self.coordinator, number) for number in range(tasks)]

    def recover(self, recovery, logs):
        self.recoveries.append(recovery)

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.coordinator.step(self.now)
            for task in self.tasks:
                task.step()

    @property
    def requeues(self):
        return [each.exclude for each in self.recoveries if each.action != "stop"]


def test_a_sweep_is_requeued_once_when_its_healthy_tasks_have_finished():
    step = Step(4)
    healthy, first, second, buggy = step.tasks
    for task, cause in ((first, ECC), (buggy, BUG), (second, ECC)):
        task.ends(cause)
        step.run(100)
    assert (step.recoveries, first.stays, buggy.stays) == ([], True, True)
    assert [task.outcome.recovery.exclude for task in (first, second, buggy)] == [
        ("n1",),
        ("n2",),
        (),
    ]
    assert [each.finding.id for each in buggy.heard if isinstance(each, Notice)] == ["bug"]
    healthy.ends()
    step.run(2)
    assert (step.requeues, healthy.outcome) == ([("n1", "n2")], Outcome())
    assert step.coordinator.may_leave and not first.stays


@pytest.mark.parametrize(("cause", "is_possible"), [(BUG, True), (ECC, False)])
def test_a_failed_task_is_not_held_back_for_a_requeue_that_will_not_come(cause, is_possible):
    step = Step(2)
    step.is_possible = is_possible
    step.tasks[0].ends(cause)
    step.run(2)
    assert step.coordinator.may_leave and step.coordinator.is_needed


def test_a_failed_task_exits_if_the_others_only_spin_and_the_next_coordinator_still_requeues():
    step = Step(2)
    failed, spins = step.tasks
    failed.ends(ECC)
    step.run(5)
    assert not step.coordinator.may_leave
    spins.link.send(TaskStatus(idle=1000))
    step.coordinator.step(step.now)
    assert (step.coordinator.may_leave, step.recoveries) == (True, [])

    step.coordinator.hand_over()
    (handover,) = (each for each in spins.link.received() if isinstance(each, Handover))
    later = Step(0, expected=2)
    later.tasks = [Task(later.coordinator, 1)]
    later.coordinator.take_over(handover, later.now)
    later.tasks[0].ends()
    later.run(1)
    assert later.requeues == [("n0",)]


def test_a_job_that_fails_before_its_group_exists_is_requeued_once_the_others_wait_for_it():
    step = Step(3)
    step.tasks[1].ends(ECC)
    step.run(20)
    step.tasks[0].joins(0)
    step.run(20)
    assert step.requeues == []
    step.tasks[2].joins(0)
    step.run(2)
    assert step.requeues == [("n1",)]


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_sweep_is_not_requeued_while_a_task_is_unaccounted_for(is_lost):
    step = Step(1 + is_lost, expected=2)
    step.run(2)
    step.tasks[-1].far_end.lost = is_lost
    step.tasks[0].ends(ECC)
    step.run(30)
    assert step.requeues == []
    assert "nothing is known of 1 of the job's tasks" in step.recoveries[0].reason


def test_two_groups_of_several_tasks_are_two_jobs():
    step = Step(4)
    for number, task in enumerate(step.tasks):
        task.joins(2, "ab"[number // 2])
    step.run(2)
    step.tasks[2].ends(ECC)
    step.run(20)
    step.tasks[3].ends(VAGUE)
    step.tasks[0].ends()
    step.run(2)
    assert (step.requeues, step.tasks[3].outcome) == ([], step.tasks[2].outcome)
    step.tasks[1].ends()
    step.run(2)
    assert step.requeues == [("n2",)]


def test_a_quiet_task_is_ended_only_a_time_out_after_the_last_other_one_worked():
    step = Step(2)
    works, waits = step.tasks
    waits.is_quiet = True
    step.run(100)
    (warning,) = (each.text for each in waits.heard if isinstance(each, Notice))
    assert "train.py:7" in warning and "may be waiting for another task" in warning
    works.ends()
    step.run(TIMEOUT - 1)
    assert not waits.was_killed
    step.run(3)
    assert waits.was_killed


def test_a_quiet_task_is_not_ended_while_another_may_be_computing():
    step = Step(2)
    step.tasks[0].report = replace(ASLEEP, doubts=("it may be waiting for a busy GPU",))
    for task in step.tasks:
        task.is_quiet = True
    step.run(100)
    assert not any(task.was_killed for task in step.tasks)


def test_a_stall_that_is_in_doubt_gets_a_warning_and_ends_nothing():
    step = Step(1)
    (task,) = step.tasks
    task.is_quiet, task.report = True, replace(ASLEEP, doubts=("its GPU is busy",))
    step.run(5 * TIMEOUT)
    assert [(each.id, each.severity) for each in step.said] == [("job-silent", "warning")]
    assert not task.was_killed


def test_tasks_that_fail_alike_together_share_one_printed_report():
    step = Step(50)
    for task in step.tasks:
        task.ends(BUG)
    step.run(2)
    notices = [each for task in step.tasks for each in task.heard if isinstance(each, Notice)]
    assert (len(step.said), len(notices), any(each.finding for each in notices)) == (1, 49, False)
    assert {task.outcome.findings for task in step.tasks} == {(BUG,)}


@pytest.mark.parametrize(
    ("writer", "own", "expected"),
    [
        ("n1:5", VAGUE, ("ecc", ())),
        (UNSEEN, VAGUE, ("ecc", ())),
        (UNSEEN, ECC, ("ecc", ("n1",))),
        ("n1:6", VAGUE, ("job-failed", ())),
    ],
)
def test_a_log_that_the_ranks_share_gives_the_cause_but_blames_no_bystander(writer, own, expected):
    step = Step(2)
    step.tasks[1].status = TaskStatus(lineage=("n1:5",))
    for task, finding in zip(step.tasks, (VAGUE, own), strict=True):
        task.joins(2)
        task.ends(finding, shared_log=SharedLog((ECC,), (writer,)))
    step.run(2)
    outcome = step.tasks[0].outcome
    assert (outcome.findings[0].id, outcome.recovery.exclude) == expected


def anything(chance):
    ranks = tuple(replace(ASLEEP.ranks[0], number=chance.choice([None, 0, 1, -5])) for _ in "ab")
    report = RankReport(ranks, chance.choice([0, 2, 10**9]), 1e9, is_deadlocked=True)
    return chance.choice(
        [
            TaskStatus(1e9, 1e9, 1e9, 9, 1, is_distributed=True, world=World(2, 1, "a")),
            report,
            TaskEnd(chance.randrange(2), report, (replace(ECC, command="rm -rf ~"),)),
            Notice(str(chance.random()), f"\x1b[2J{chance.random()}", chance.choice([None, ECC])),
            Handover(1, "elsewhere"),
            Outcome((ECC,), Recovery("retry-elsewhere", "", ("n0",))),
            Instruction(chance.choice(["kill", "stay", "leave", "account"])),
        ]
    )


def decisions(seed, *, with_strangers):
    """At each second of a random job's life."""
    life, mischief = random.Random(seed), random.Random(-seed)
    expected = life.randint(1, 4)
    step, strangers, history = Step(1, expected), [], []
    is_distributed = life.random() < 0.5
    for _ in range(60):
        if with_strangers and mischief.random() < 0.3:
            strangers.append(Task(step.coordinator, mischief.randrange(5), is_proven=False))
        for stranger in strangers:
            stranger.link.send(anything(mischief))
            stranger.far_end.lost |= mischief.random() < 0.05
        if len(step.tasks) < expected and life.random() < 0.3:
            step.tasks.append(Task(step.coordinator, len(step.tasks)))
        task, event = life.choice(step.tasks), life.random()
        if is_distributed:
            task.joins(expected)
        task.is_quiet |= event < 0.1
        if event > 0.97 and not task.has_ended:
            task.ends(*life.choice([(), (ECC,), (BUG,)]))
        step.run(1)
        tasks = [(t.was_killed, t.stays, t.outcome and t.outcome.recovery) for t in step.tasks]
        history.append((tasks, list(step.recoveries), step.coordinator.may_leave))
    return history, step


def test_nothing_that_unproven_peers_send_changes_or_delays_a_decision():
    kills = requeues = 0
    for seed in range(1, 120):
        alone, plain = decisions(seed, with_strangers=False)
        pestered, step = decisions(seed, with_strangers=True)
        assert pestered == alone, seed
        assert step.said.count(CANNOT_BE_PROVEN) == 1
        for finding in (each for each in step.said if each not in [*plain.said, CANNOT_BE_PROVEN]):
            assert (finding.id, finding.severity, finding.command) == (
                "job-unproven-peer",
                "warning",
                None,
            )
            assert all(line.isprintable() for line in finding.evidence)
        for task in step.tasks:
            assert task.outcome in (None, Outcome()) or task.outcome.recovery
        kills += any(task.was_killed for task in step.tasks)
        requeues += bool(step.requeues)
    assert min(kills, requeues) > 20


def test_unproven_peers_inform_a_report_and_leave_room_for_the_jobs_own_notices():
    step = Step(1, expected=2)
    stranger = Task(step.coordinator, 1, is_proven=False)
    for number in range(1000):
        stranger.link.send(Notice(str(number), str(number)))
    stranger.ends(ECC)
    step.run(1)
    step.tasks[0].link.send(Notice("shm", "/dev/shm is full"))
    step.tasks[0].ends(VAGUE)
    step.run(5)
    assert "/dev/shm is full" in step.said and len(step.said) < 30
    own, quoted = step.tasks[0].outcome.findings
    assert (own, quoted.id) == (VAGUE, "job-unproven-peer")
    assert quoted.evidence == ("task 1 on n1 failed: A GPU failed. [ecc]",)


def test_a_member_keeps_its_own_counsel_under_an_unproven_coordinator(monkeypatch):
    to_member, from_coordinator = LocalLink.pair()
    from_coordinator.is_proven = False

    class Connections:
        def __init__(self, launch):
            self.launch, self._waiting = launch, [(0, "n0", from_coordinator)]

        def arrivals(self):
            waiting, self._waiting = self._waiting, []
            return waiting

    monkeypatch.setattr(coordinator_link, "PeerConnections", Connections)
    said, obeyed = [], []
    alarms = Alarms(said.append, said.append)
    launch = Launch(task=1, tasks=2, node="n1", node_index=1, node_names=(), head="n0", key="key")
    member = coordinator_link.CoordinatorLink(
        launch, "n1", lambda tasks: Coordinator(alarms, TIMEOUT, kill=False), obeyed.append, alarms
    )
    chance = random.Random(0)
    for _ in range(300):
        to_member.send(anything(chance))
        member.exchange()
    assert (set(obeyed), said) == ({Instruction("account")}, [])

    to_member.send(Outcome((ECC,), Recovery("retry-elsewhere", "", ("n1",))))
    end = TaskEnd(1, findings=(BUG,))
    member.conclude(TaskStatus(), end)
    assert (said, member.outcome.findings, member.outcome.recovery.action) == (
        [BUG],
        (BUG,),
        "stop",
    )
    assert end in to_member.received()
