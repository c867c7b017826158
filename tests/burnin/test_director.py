"""Directing many nodes, by simulation."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix import records
from envfix.advice.finding import Finding
from envfix.burnin.cluster import pairs
from envfix.burnin.cluster.director import Director, Part, Task
from envfix.burnin.report import Report, StageReport
from envfix.host import hostlist
from envfix.host.launcher import Launch

STUCK = Finding("burnin-stall", "hang", "error", "certain", "Stuck.", ("waiting",), "Look.")


class Simulation:
    def __init__(self, count, broken=(), slow=None, gpus=None, shares=((),)):
        names = [f"gpu{number:04}" for number in range(count)]
        places = [(index, share) for index in range(count) for share in shares]
        tasks = {
            number: Task(names[index], index, names[index], share, share, {"torch": "2.10.0"})
            for number, (index, share) in enumerate(places)
        }
        self.broken, self.slow, self.rounds, self.asked_gpus = set(broken), slow, 0, {}
        launch = Launch(0, len(tasks), names[0], 0, tuple(names), names[0], "key")
        self.report = Director(launch, tasks, self.ask, gpus, triage=True).run()

    def ask(self, orders):
        kind = next(iter(orders.values()))["do"]
        if kind == "start":
            return {number: {"port": number} for number in orders}
        if kind == "alone":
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
        if self.broken and self.broken <= group:
            return Part((StageReport("collectives (all nodes)", "fail", 60.0),), (STUCK,))
        speed = {"bus_gb_per_second": 1 if self.slow in group else 20}
        return Part((StageReport("collectives (all nodes)", "pass", 1.0, "", speed),))


@pytest.mark.parametrize(
    ("fault", "evidence", "exclude", "rounds"),
    [
        ({"broken": [700]}, "gpu0700 fails with each of two partners", "gpu0700", 3),
        ({"broken": [5, 901]}, "the link between gpu0005 and gpu0901 fails", "gpu0901", 24),
        ({"slow": 0}, "gpu0000 is slow with each of two partners", "gpu0000", 3),
    ],
)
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


@given(st.sets(st.from_regex(r"(gpu|rack1-n|login)[0-9]{0,3}", fullmatch=True), min_size=1))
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
