import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from envfix.lock.backends.conda import DeadEnds, Index, Unsolvable
from envfix.packages.stack import Package
from support.channel import Channel

SPECS = [
    "b",
    "b >=2",
    "c <2",
    "c",
    "a",
    "missing",
    "__glibc >=2.17,<3.0.a0",
    "__glibc >=2.28",
    "__unix",
]
BUILDS = [("a", "1"), ("b", "1"), ("b", "2"), ("c", "1"), ("c", "2")]


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(SPECS), max_size=2), min_size=5, max_size=5))
@example([["b"], ["a"], ["missing"], [], []])
@example([["b >=2"], [], ["c <2"], ["__glibc >=2.28"], []])
@pytest.mark.slow
def test_it_agrees_with_the_solver_where_no_two_packages_conflict(depends):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        channel = Channel(Path(folder))
        for (name, version), needed in zip(BUILDS, depends, strict=True):
            channel.add(name, version, depends=needed)
        patch.setenv("CONDA_CHANNEL_ALIAS", channel.env["CONDA_CHANNEL_ALIAS"])
        index = Index("linux-64")
        is_dead = DeadEnds(index, "2.17").holds_for_all([Package("a", "1", "0")])
        try:
            index.solve(["a"], [], {"__glibc": "2.17", "__unix": "0"})
        except Unsolvable:
            points_back = any(
                spec[0] in "abc"[: "abc".index(name) + 1]
                for (name, _), one in zip(BUILDS, depends, strict=True)
                for spec in one
            )
            assert is_dead or points_back
        else:
            assert not is_dead
