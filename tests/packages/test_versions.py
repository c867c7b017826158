import pytest
import rattler
from hypothesis import given
from hypothesis import strategies as st

from envfix.packages.versions import Range, version

versions = st.lists(st.integers(0, 4), min_size=1, max_size=4).map(
    lambda parts: ".".join(map(str, parts))
)
terms = st.one_of(
    st.builds(str.__add__, st.sampled_from([">=", "<=", "==", "!=", ">", "<"]), versions),
    versions.map("{}.*".format),
)
ranges = st.lists(
    st.lists(terms, min_size=1, max_size=3).map(",".join), min_size=1, max_size=3
).map("|".join)


@given(ranges, versions)
def test_a_range_and_its_complement_mean_to_the_solver_what_they_mean_to_us(text, candidate):
    parsed = Range.parse(text)
    for spec, expected in (
        (str(parsed), candidate in parsed),
        (parsed.complement(), candidate not in parsed),
    ):
        assert rattler.VersionSpec(spec).matches(rattler.Version(candidate)) == expected


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("535.54.03", "535.104.05"),
        ("3.9.23", "3.10"),
        ("2.26.2", "2.26.2.post1"),
        ("4.18.0-513.el8", "5.4.0-generic"),
    ],
)
def test_order(older, newer):
    assert version(older) < version(newer)


@pytest.mark.parametrize("text", ["", ">=", "1.x", ">=1.*", "1,,2", "~=1.2"])
@pytest.mark.slow
def test_a_malformed_range_is_refused(text):
    with pytest.raises(ValueError, match="not a version range"):
        Range.parse(text)
