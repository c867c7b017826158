"""The walk along a border, and what may be claimed from its trials, on made-up libraries."""

import pytest

from envfix.packages.versions import Range
from measuring.bench import without_particulars
from measuring.record import (
    IMPORT,
    UNINSTALLABLE,
    WORKS,
    Pair,
    Trial,
    blocks_of,
    read_record,
    write_record,
)
from measuring.walk import Walk

PAIR = Pair("lib", "base")
LACKS = "ImportError: cannot import name '{}' from 'base'"
# lib, base, and the name that is missing there. The first that applies is raised.
CLASHES = [(">=1.8", "<1.5", "Early"), (">=1.12", "<1.9.1", "Late"), ("<1.6", ">=1.15", "Gone")]


def trial(release, partner, missing=None, raised_in="lib"):
    outcome = (IMPORT, raised_in, LACKS.format(missing)) if missing else (WORKS,)
    return Trial("lib", release, "base", partner, "2.6.0", *outcome)


def missing_at(release, partner):
    for releases, partners, name in CLASHES:
        if release in Range.parse(releases) and partner in Range.parse(partners):
            return name
    return None


class MadeUpBench:
    def __init__(self, minors=20):
        self.numbers = [f"1.{minor}.{patch}" for minor in range(minors) for patch in range(2)]
        self.made = []

    def releases(self, name):
        return self.numbers

    def partners(self, pair, release):
        """The latest releases declare a floor."""
        return self.numbers[4:] if release in Range.parse(">=1.17") else self.numbers

    def partner_of_its_time(self, pair, release):
        return release

    def mentions(self, name, release, word, module):
        """It misleads for one name, and says nothing of the others."""
        return word == "Late" and release in Range.parse(">=1.7")

    def run(self, pair, release, partner):
        assert partner in self.partners(pair, release)
        self.made.append(trial(release, partner, missing_at(release, partner)))
        return self.made[-1]


def walk(bench, earlier=()):
    list(Walk(PAIR, bench, earlier).turns())
    return [*earlier, *bench.made]


@pytest.fixture(scope="module")
def trials():
    return walk(MadeUpBench())


def claimed(trials):
    return [(str(each.releases), str(each.partner_releases)) for each in blocks_of(PAIR, trials)]


def test_a_walk_claims_all_that_fails_and_nothing_else(trials):
    bench, blocks = MadeUpBench(), blocks_of(PAIR, trials)
    for release in bench.numbers:
        for partner in bench.partners(PAIR, release):
            is_claimed = any((release, partner) in block for block in blocks)
            assert is_claimed == bool(missing_at(release, partner)), (release, partner)
    assert len(trials) < len(bench.numbers) ** 2 / 10


def test_a_second_walk_repeats_no_trial(trials):
    resumed = walk(MadeUpBench(), trials[:30])
    assert len(set(resumed)) == len(resumed)
    assert walk(MadeUpBench(), trials) == trials


def test_new_releases_are_claimed_only_once_they_are_tried(trials):
    def is_claimed(trials):
        return any(("1.20.1", "1.8.0") in block for block in blocks_of(PAIR, trials))

    assert not is_claimed(trials)
    assert is_claimed(walk(MadeUpBench(minors=21), trials))


CORNERS = [trial(release, partner, "Name") for release in "13" for partner in "13"]
CONTROL = trial("3", "4")


def test_a_range_lies_between_failures_of_one_kind():
    assert claimed([*CORNERS, CONTROL]) == [("1 to 3", "1 to 3")]
    unlike = [trial("1", "1", "Other"), *CORNERS[1:], CONTROL]
    assert claimed(unlike) == [("1 to 3", "3"), ("3", "1 to 3")]


def test_a_trial_that_worked_divides_a_range():
    assert claimed([*CORNERS, CONTROL, trial("2", "2")]) == [("3", "1 to 3")]
    not_installed = Trial("lib", "2", "base", "2", "2.6.0", UNINSTALLABLE)
    assert claimed([*CORNERS, CONTROL, not_installed]) == [("1 to 3", "1 to 3")]


def test_nothing_is_claimed_of_releases_that_were_never_seen_to_work():
    assert claimed([*CORNERS, trial("4", "4")]) == []


@pytest.mark.parametrize(
    ("raised_in", "error"),
    [("third", LACKS.format("Name")), ("lib", "ImportError: cannot import name 'A' from 'third'")],
)
def test_an_error_of_a_third_package_is_not_the_pairs(raised_in, error):
    assert (
        claimed([Trial("lib", "3", "base", "1", "2.6.0", IMPORT, raised_in, error), CONTROL]) == []
    )


def test_the_record_gives_back_its_trials(trials, tmp_path):
    write_record(trials, tmp_path / "trials.tsv")
    assert set(read_record(tmp_path / "trials.tsv")) == set(trials)


@pytest.mark.parametrize(
    ("error", "recorded"),
    [
        (f"{LACKS.format('Name')} (/env/base/__init__.py)", LACKS.format("Name")),
        ("ImportError: needs base>=1.2.0, found 0.9", "ImportError: needs base>=X, found X"),
        ("OSError: /env/lib/a.so: undefined symbol", "OSError: PATH undefined symbol"),
    ],
)
def test_an_error_is_recorded_without_paths_and_versions(error, recorded):
    assert without_particulars(error) == recorded
