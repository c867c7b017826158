"""What a task that may be a stranger can and cannot do to a burn-in."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.base import records
from envfix.burnin.cluster import unproven
from envfix.burnin.cluster.director import Director
from envfix.burnin.cluster.model import ClusterTask, Part
from envfix.burnin.plan import BurninOptions
from envfix.burnin.report import Report, StageReport
from envfix.host.launcher import Launch
from envfix.knowledge.finding import Finding, errors_among

NODES = ("n0", "n1", "n2", "n3", "n4")
LAUNCH = Launch(0, 5, "n0", 0, NODES, "head", "key")
FAULT = Finding("xid", "gpu-hardware", "error", "certain", "Bad.", (), "", command="rm -r ~")
FAILED, PASSED = (StageReport("ddp", status, 1.0) for status in ("fail", "pass"))


def direct(claims, fails, bad=None):
    """Tasks 1 and 2 are unproven. They claim `claims`, and fail or fall silent as `fails` says."""
    tasks = {n: ClusterTask(name, n, name, (), (), {"torch": "2"}) for n, name in enumerate(NODES)}
    for number in (1, 2):
        tasks[number] = replace(tasks[number], is_proven=False, **claims)
    asked = []

    def answer(number, order):
        asked.append((number, order))
        if number in (1, 2) and fails == f"silent at {order['do']}":
            return None
        if order["do"] == "start":
            return {"port": 2000}
        if order["do"] == "alone":
            is_bad = number == bad or (number in (1, 2) and fails == "alone")
            stages, findings = ((FAILED,), (FAULT,)) if is_bad else ((PASSED,), ())
            return records.plain(Report("gloo", ("cpu",), stages, findings))
        if fails in ("together", "crashes a proven task"):
            is_own = number == (1 if fails == "together" else 3)
            return records.plain(Part((FAILED,), (FAULT,), is_own))
        return records.plain(Part((PASSED,)))

    def ask(orders):
        return {number: answer(number, order) for number, order in orders.items()}

    return Director(LAUNCH, tasks, ask, None, triage=True).run(), asked


SILENCES = [f"silent at {order}" for order in ("alone", "start", "meet")]
CLAIMS = st.fixed_dictionaries(
    {},
    optional={
        "node": st.sampled_from(NODES),
        "node_index": st.integers(-1, 9),
        "traits": st.just({"torch": "1"}),
        "problem": st.just("no Python"),
    },
)


@given(CLAIMS, st.sampled_from([None, "alone", "together", "crashes a proven task", *SILENCES]))
def test_it_fails_nothing_excludes_nobody_and_takes_no_tasks_place(claims, fails):
    report, asked = direct(claims, fails)
    assert (report.exclude, errors_among(report.findings)) == (None, [])
    assert "fail" not in [stage.status for stage in report.stages]
    for finding in report.findings:
        assert (finding.evidence[0][:9], finding.command) == ("unproven:", None)
    assert not asked or {0, 3, 4} <= {number for number, order in asked if order["do"] == "alone"}
    assert {order["address"] for _, order in asked if order["do"] == "meet"} <= {"n0"}


@pytest.mark.parametrize("fails", [None, "alone", "together"])
def test_a_proven_tasks_own_fault_still_counts(fails):
    report, _ = direct({}, fails, bad=4)
    assert (report.exclude, report.findings[0].severity) == ("n4", "error")


@pytest.mark.parametrize(
    ("order", "done", "expected"),
    [
        ({"do": "alone", "gpus": 8, "soak": 1}, 0, {"do": "alone", "gpus": 2, "soak": False}),
        ({"do": "alone", "gpus": 9}, 0, None),
        ({"do": "alone", "gpus": 1}, 1, None),
        ({"do": "start", "first": 1, "world": 2}, 1, {"do": "start", "first": 1, "world": 2}),
        ({"do": "start", "first": 2, "world": 2}, 1, None),
        ({"do": "start", "first": 0, "world": 10**9}, 1, None),
        ({"do": "start", "first": 0, "world": 2}, 3, None),
        ({"do": "meet", "port": 22}, 2, None),
        (
            {"do": "meet", "address": "elsewhere", "port": 2000},
            2,
            {"do": "meet", "address": "head", "port": 2000, "train": True},
        ),
        ({"do": ["alone"]}, 0, None),
        ({}, 3, None),
    ],
)
def test_the_orders_of_an_unproven_head(order, done, expected):
    launch = replace(LAUNCH, tasks=20)
    assert unproven.bounded(order, done, launch, BurninOptions(gpus=8), own_gpus=2) == expected


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("start", {"port": "2000"}),
        ("meet", {"stages": 1}),
        ("alone", {}),
        ("alone", records.plain(Report("gloo", ("cpu",) * 1000, (), ()))),
    ],
)
def test_nonsense_is_no_answer(kind, answer):
    assert not unproven.is_an_answer(answer, {"do": kind})
