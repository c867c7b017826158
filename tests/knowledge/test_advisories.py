"""Every advisory arrives with a case that it matches and one that it narrowly does not."""

from pathlib import Path

import pytest

from envfix.base import toml
from envfix.diagnose.signatures import sightings
from envfix.knowledge import database
from envfix.knowledge.conditions import Situation, match_of
from envfix.knowledge.facts import NUMERIC, TEXTUAL
from envfix.packages.stack import Package, Stack

CASES = Path(__file__).parent / "cases"
DB = database.bundled()
# test_measured.py holds the others against their trials.
BY_HAND = {name: each for name, each in DB.advisories.items() if not each.measured_library}


def cases(advisory_id, kind):
    path = CASES / f"{advisory_id}.toml"
    return toml.loads(path.read_text()).get(kind, []) if path.exists() else []


def holds(advisory, case):
    assert case.keys() <= {"packages", "host", "env", "log"}
    assert case.get("host", {}).keys() <= NUMERIC | TEXTUAL
    situation = Situation(
        {name: {name: value} for name, value in case.get("host", {}).items()},
        Stack(tuple(Package(*text.split()) for text in case.get("packages", []))),
        case.get("env", None if "log" in case else {}),
    )
    if "log" in case:
        return any(
            sighting.advisory is advisory for sighting in sightings(DB, case["log"], situation)
        )
    return match_of(DB, advisory, situation) is not None


@pytest.mark.parametrize("advisory", BY_HAND.values(), ids=BY_HAND)
def test_advisory_has_cases_and_gets_them_right(advisory):
    for kind, expected in (("match", True), ("miss", False)):
        found = cases(advisory.id, kind)
        assert any("log" in case for case in found) or not advisory.signatures, f"no log to {kind}"
        assert any("log" not in case for case in found) or not advisory.when, (
            f"no situation to {kind}"
        )
        for case in found:
            assert holds(advisory, case) is expected, case


def test_no_case_outlives_its_advisory():
    assert {path.stem for path in CASES.glob("*.toml")} <= DB.advisories.keys()
