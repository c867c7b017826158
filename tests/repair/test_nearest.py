"""The search for the nearest release that works."""

from datetime import date

from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from envfix.repair.remedies import directions
from envfix.repair.remedies.directions import Suspect
from envfix.repair.remedies.nearest import Direction, is_large, nearest_working


def series(count):
    return [Version(f"1.{minor}") for minor in range(count)]


def search(answers):
    """`answers` has each package's errors, the nearest release first."""
    asked = set()

    def trial(name, version):
        asked.add((name, version))
        return answers[name][version.minor]

    ways = [Direction.outwards(name, series(len(errors))) for name, errors in answers.items()]
    found = nearest_working(ways, "same", trial)
    return found and (found[0], found[1].minor), len(asked)


@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 40))
def test_it_finds_the_first_release_that_works_in_few_trials(same, other, working):
    found, trials = search({"a": ["same"] * same + ["other"] * other + [None] * working})
    assert found == ("a", same + other)
    assert trials <= 14


@given(st.integers(0, 40), st.integers(1, 40), st.integers(0, 40))
def test_it_finds_releases_that_work_before_another_error_begins(same, working, other):
    assert search({"a": ["same"] * same + [None] * working + ["other"] * other})[0] == ("a", same)


@given(st.lists(st.lists(st.sampled_from(["same", "other", None]), max_size=12), max_size=4))
def test_it_never_gives_a_release_that_fails(lists):
    answers = {str(number): errors for number, errors in enumerate(lists)}
    found, _ = search(answers)
    assert found is None or answers[found[0]][found[1]] is None


def test_a_small_step_of_the_second_package_goes_before_a_long_way_of_the_first():
    assert search({"a": ["same"] * 22 + [None], "b": ["same", None]})[0] == ("b", 1)


def suspect(name, installed, released, *others):
    return Suspect(name, Version(installed), released, dict.fromkeys(map(Version, others)))


def test_the_newer_goes_back_the_older_catches_up_and_a_major_version_is_left_for_last():
    old = suspect("old", "0.5.0", date(2024, 1, 1), "0.3.0", "0.4.0", "0.5.2", "0.6.0", "0.6.1")
    new = suspect("new", "5.2.0", date(2026, 1, 1), "3.0", "4.8", "4.9", "5.1", "5.3", "5.4")

    def listed(ways):
        return [(each.name, *map(str, each.releases)) for each in ways if each.releases]

    assert listed(directions.small_steps([new, old])) == [
        ("new", "5.1"),
        ("old", "0.5.2", "0.6.1"),
        ("new", "5.3"),
        ("old", "0.4.0"),
    ]
    assert listed(directions.large_steps([new, old])) == [("new", "4.9", "4.8")]


def test_a_year_is_no_major_version():
    assert not is_large(Version("2025.3"), Version("2024.12"))
    assert is_large(Version("1.0"), Version("0.36"))
