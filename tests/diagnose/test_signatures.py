"""Every signature has a case, and `diagnose` reports the advisory of each case."""

import pytest

from envfix.base import toml
from envfix.diagnose.signatures import qualifies
from envfix.knowledge import database
from envfix.knowledge.conditions import Situation
from envfix.packages.stack import Package, Stack
from support.cli import REPOSITORY
from support.logs import diagnosis

EXITED = "\nsrun: error: node01: task 0: Exited with exit code 1\n"
ADVISORIES = {
    name: each
    for name, each in database.bundled().advisories.items()
    if each.signatures and not each.measured_library  # see tests/knowledge/test_measured.py
}


def cases_of(name):
    cases = toml.loads((REPOSITORY / f"tests/knowledge/cases/{name}.toml").read_text())["match"]
    return [case for case in cases if "log" in case]


def situation_of(case):
    if case.keys() == {"log"}:
        return None
    return Situation(
        {name: {name: value} for name, value in case.get("host", {}).items()},
        Stack(tuple(Package(*text.split()) for text in case.get("packages", []))),
        case.get("env"),
    )


@pytest.mark.parametrize("name", ADVISORIES)
def test_each_signature_has_a_case(name):
    lines = [line for case in cases_of(name) for line in case["log"].splitlines()]
    for signature in ADVISORIES[name].signatures:
        assert any(qualifies(signature, line) for line in lines), signature.text


@pytest.mark.parametrize("name", ADVISORIES)
def test_diagnose_reports_each_case(name):
    for case in cases_of(name):
        found = diagnosis(case["log"] + EXITED, situation=situation_of(case))
        is_second_guess = f"`envfix db show {name}`" in found.finding.remedy
        assert name in [each.id for each in found.findings] or is_second_guess, case["log"]


def test_a_time_out_of_the_new_nccl_backend_is_the_cause_of_the_abort():
    lines = [
        f"[E102 09:14:27.118204551 {place}] [TC][rank={rank}][name=0] {text}"
        for rank in (0, 2, 3)
        for place, text in (
            ("WorkNCCL.cpp:301", "Operation timed out after 600412 ms"),
            (
                "ProcessGroupNCCL.cpp:702",
                f"Aborting process on rank {rank} due to timeout"
                " - timeout watchdog detected operation timeout",
            ),
        )
    ]
    lines.append("E0102 09:14:29 api.py:882] failed (exitcode: -6) local_rank: 0 (pid: 7)")
    finding = diagnosis("\n".join(lines)).finding
    assert finding.id == "collective-timeout"
    assert "no time-out from rank 1: look there first" in finding.remedy
