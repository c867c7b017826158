import pytest
from packaging.specifiers import SpecifierSet

from envfix.packages.names import name_in, pypi_name
from envfix.packages.versions import allows_series, conda_allows_series, pep440, series_of


@pytest.mark.parametrize(
    ("conda", "pypi"),
    [("pytorch", "torch"), ("pytables", "tables"), ("Ruamel.YAML_clib", "ruamel-yaml-clib")],
)
def test_a_conda_package_has_one_name_on_pypi(conda, pypi):
    assert pypi_name(conda, {"pytables": "tables"}) == pypi


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("python_abi 3.11.* *_cp311", "python_abi"),
        ("conda:nvidia::cuda-nvcc>=12", "cuda-nvcc"),
        ("pypi:Flask[async]~=3.0", "flask"),
        ("pypi:git+ssh://example.invalid/repo", ""),
    ],
)
def test_the_name_in_a_spec(spec, name):
    assert name_in(spec) == name


@pytest.mark.parametrize(
    ("versions", "is_allowed"),
    [
        ("", True),
        (">=3.11.31", True),
        (">3.11", True),
        ("<=3.11", True),
        (">3.11.4,<3.11.6", True),
        ("<3.11", False),
        (">=3.12", False),
        ("!=3.11.*", False),
    ],
)
def test_a_range_allows_a_python_if_it_allows_one_of_its_releases(versions, is_allowed):
    assert allows_series(SpecifierSet(versions), "3.11") is is_allowed
    assert conda_allows_series([versions], "3.11") is is_allowed


def test_one_release_must_meet_all_of_several_ranges():
    assert not conda_allows_series([">=3.11.5", "<3.11.5|>=3.12"], "3.11")


def test_versions_that_pip_rejects_still_have_a_series():
    assert (pep440("1.1.1w"), series_of("1.1.1w"), series_of("3")) == (None, "1.1", "3.0")
    assert str(pep440("2.0RC1")) == "2.0rc1"
