"""Directing many nodes, by simulation."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.base import records
from envfix.burnin.cluster import pairs
from envfix.burnin.cluster.director import Director
from envfix.burnin.cluster.model import ClusterTask, Part
from envfix.burnin.report import Report, StageReport
from envfix.host import hostlist
from envfix.host.launcher import Launch
from envfix.knowledge.finding import Finding

STUCK = Finding("burnin-stall", "hang", "error", "certain", "Stuck.", ("waiting",), "Look.")


class Simulation:
    def __init__(
        self, count, broken=(), slow=None, gpus=None, shares=((),), error=STUCK, walled=False
    ):
        names = [f"gpu{number:04}" for number in range(count)]
        places = [(index, share) for index in range(count) for share in shares]
        tasks = {
            number: ClusterTask(
                names[index],
                index,
                names[index],
                share,
                share,
                {"torch": "2.10.0"},
                sees_other_gpus=not walled,
            )
            for number, (index, share) in enumerate(places)
        }
        self.broken, self.slow, self.rounds, self.asked_gpus = set(broken), slow, 0, {}
        self.error, self.per_node = error, len(shares)
        launch = Launch(0, len(tasks), names[0], 0, tuple(names), names[0], "key")
        self.report = Director(launch, tasks, self.ask, gpus, triage=True).run()

    def ask(self, orders):
        kind = next(iter(orders.values()))["do"]
        if kind == "start":
            return {number: {"port": number} for number in orders}
        if kind == "alone":
            self.soaks_alone = {order["soak"] for order in orders.values()}
            self.asked_gpus = {number: order["gpus"] for number, order in orders.items()}
            return dict.fromkeys(
                orders,
                records.plain(Report("nccl", ("A100",), (StageReport("ddp", "pass", 1.0),), ())),
            )
        self.rounds += 1
        groups = {}
        for number, order in orders.items():
            groups.setdefault(order["port"], set()).add(number)
        return {
            number: records.plain(self.part(group)) for group in groups.values() for number in group
        }

    def part(self, group):
        nodes = {number // self.per_node for number in group}
        if self.broken and self.broken <= nodes:
            return Part((StageReport("collectives (all nodes)", "fail", 60.0),), (self.error,))
        between_nodes = 1 if self.slow in nodes else 20
        speed = {"bus_gb_per_second": between_nodes if len(nodes) > 1 else 400}
        return Part((StageReport("collectives (all nodes)", "pass", 1.0, "", speed),))


@pytest.mark.parametrize(
    ("fault", "evidence", "exclude", "rounds"),
    [
        ({"broken": [700]}, "gpu0700 fails with each of two partners", "gpu0700", 3),
        ({"broken": [5, 901]}, "the link between gpu0005 and gpu0901 fails", "gpu0901", 24),
        ({"slow": 0}, "gpu0000 is slow with each of two partners", "gpu0000", 3),
    ],
)
@pytest.mark.slow
def test_1024_nodes(fault, evidence, exclude, rounds):
    run = Simulation(1024, **fault)
    assert (run.report.findings[0].evidence, run.report.exclude) == ((evidence,), exclude)
    assert run.rounds <= rounds
    assert (
        len(json.dumps([records.plain(one) for one in (*run.report.findings, *run.report.stages)]))
        < 2000
    )


@given(
    st.integers(3, 70).flatmap(
        lambda count: st.tuples(
            st.just(count), st.sets(st.integers(0, count - 1), min_size=1, max_size=2)
        )
    )
)
def test_any_one_node_or_link_is_found(case):
    count, broken = case
    rounds = []

    def probe(groups):
        members = [member for group in groups for member in group]
        assert len(members) == len(set(members))
        rounds.append(groups)
        return [None if broken <= set(group) else 1.0 for group in groups]

    found = pairs.locate(range(count), probe, failed=True)
    assert [{node} for node in found.nodes] + [set(link) for link in found.links] == [broken]
    assert len(rounds) <= (5 if len(broken) == 1 else 2 * math.log2(count) + 5)


@pytest.mark.parametrize(
    ("shares", "gpus", "expected"),
    [
        ([("a", "b")] * 2, 2, {0: 2, 2: 2}),
        ([("a",), ("b",)], 2, {0: 1, 1: 1, 2: 1, 3: 1}),
        ([("a",), ("b",)], 4, {0: 1, 1: 3, 2: 1, 3: 3}),
        ([("a",), ("b",)], 0, {0: 0, 2: 0}),
    ],
)
def test_gpus_are_per_node_however_the_tasks_share_them(shares, gpus, expected):
    assert Simulation(2, gpus=gpus, shares=shares).asked_gpus == expected


@pytest.mark.parametrize(("tasks", "slow", "exclude"), [(8, 2, "gpu0002"), (3, None, None)])
def test_nodes_are_paired_and_not_tasks(tasks, slow, exclude):
    shares = [(f"GPU-{number}",) for number in range(tasks)]
    report = Simulation(4, slow=slow, shares=shares).report
    assert (report.exclude, len(report.findings)) == (exclude, int(bool(exclude)))


@pytest.mark.parametrize("count", [2, 4])
def test_a_cause_that_all_nodes_share_comes_first_and_excludes_nobody(db, count):
    error = db.advisories["nccl-shm-too-small"].finding(["seen"])
    run = Simulation(count, broken=[0], error=error)
    assert ([each.id for each in run.report.findings], run.report.exclude) == ([error.id], None)
    assert run.rounds == 1


def test_of_two_nodes_that_cannot_talk_neither_is_excluded():
    report = Simulation(2, broken=[0, 1]).report
    assert (report.findings[0].cause, report.exclude) == ("network", None)


def test_tasks_whose_cgroups_hide_each_others_gpus(db):
    error = db.advisories["slurm-gpus-per-task"].finding(["seen"])
    layout = {"shares": [("a",), ("b",)], "walled": True}
    report = Simulation(2, broken=[0], error=error, **layout).report
    assert [each.id for each in report.findings] == [error.id, "tasks-walled-in"]
    assert report.exclude is None
    assert [each.id for each in Simulation(2, **layout).report.findings] == ["tasks-walled-in"]


@pytest.mark.parametrize(("nodes", "is_alone"), [(1, True), (2, False)])
def test_the_soak_is_spent_alone_only_by_a_single_member(nodes, is_alone):
    assert Simulation(nodes, shares=[("a", "b")] * 2).soaks_alone == {is_alone}


@given(st.sets(st.from_regex(r"(gpu|rack1-n|login)[0-9]{0,3}", fullmatch=True), min_size=1))
@pytest.mark.slow
def test_node_lists_come_back(names):
    assert sorted(hostlist.expand(hostlist.compress(names))) == sorted(names)


def test_node_lists_as_slurm_writes_them():
    assert hostlist.expand("r[1-2]n[08-10],x") == [
        "r1n08",
        "r1n09",
        "r1n10",
        "r2n08",
        "r2n09",
        "r2n10",
        "x",
    ]
