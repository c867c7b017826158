"""The one reader of a prefix."""

import hashlib
import json
import os

import pytest

from envfix.environment.reader import Environment
from envfix.environment.survey import survey
from support.packages import SITE, Packages, write


@pytest.fixture
def packages(tmp_path):
    return Packages(tmp_path / "env")


def needs(packages, name):
    """As `check` and the burn-in each ask, which must come to the same."""
    found = survey(packages.prefix, {})
    environment = found.environment
    requirements = environment.requirements_of(environment.named(name))
    assert found.in_effect[name].requirements(found.python) == requirements
    return [each.name for each in requirements]


def with_hashes(packages, name, files, *, noarch=False):
    """A package as conda records it."""
    packages.conda(name, files)
    path = packages.prefix / f"conda-meta/{name}-1.0-0.json"
    entries = [
        {
            "_path": f"{'site-packages' if noarch else SITE}/{file}",
            "sha256": hashlib.sha256(text.encode()).hexdigest(),
            "size_in_bytes": len(text),
        }
        for file, text in files.items()
    ]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"paths_data": {"paths": entries}}))


def edit(packages, name, text):
    write(packages.site, {name: text})
    later = (packages.site / name).stat().st_mtime + 60
    os.utime(packages.site / name, (later, later))


def test_what_an_interrupted_pip_left_is_no_package(packages):
    write(packages.site, {"~umpy-1.26.4.dist-info/METADATA": "Name: numpy\nVersion: 1.26.4"})
    environment = Environment.read(packages.prefix)
    assert (environment.pip, environment.named("numpy")) == ((), None)


def test_an_egg_info_has_requirements(packages):
    text = (
        'six\n\n[:python_version < "3.9"]\nzipp\n\n[:python_version > "3.8"]\nnew\n\n[x]\nextra\n'
    )
    write(packages.site, {"old-1.0-py3.8.egg-info/requires.txt": text})
    assert needs(packages, "old") == ["six", "zipp"]


def test_a_marker_that_names_an_extra_may_hold_without_it(packages):
    lines = ['six; python_version >= "3" or extra == "x"', 'more; extra == "x"']
    packages.pip("tool", requires=lines)
    assert needs(packages, "tool") == ["six"]


@pytest.mark.parametrize(
    ("is_listed", "installer", "is_rewritten", "is_pips"),
    [
        (True, "conda", False, False),
        (True, "pip", False, False),  # conda's recipes run pip
        (True, "pip", True, True),
        (False, "", False, True),
    ],
)
def test_metadata_is_condas_if_a_record_lists_it_and_pip_has_not_written_over_it(
    packages, is_listed, installer, is_rewritten, is_pips
):
    files = {"six-1.0.dist-info/INSTALLER": installer, "six-1.0.dist-info/RECORD": "six.py,,"}
    write(packages.site, files)
    if is_listed:
        with_hashes(packages, "six", files)
    if is_rewritten:
        write(packages.site, {"six-1.0.dist-info/RECORD": "six.py,sha256=x,1"})
    assert bool(Environment.read(packages.prefix).pip) == is_pips


def test_a_damaged_record_does_not_make_its_package_pips(packages):
    packages.conda("six", {"six-1.0.dist-info/INSTALLER": "conda"})
    write(packages.prefix, {"conda-meta/six-1.0-0.json": '{"files": ["lib/py'})
    environment = Environment.read(packages.prefix)
    assert (environment.pip, environment.named("six").digests) == ((), frozenset())


@pytest.mark.parametrize("noarch", [False, True])
def test_a_file_is_a_packages_own_by_its_hash(packages, noarch):
    with_hashes(packages, "six", {"six.py": "A = 1\n", "same.py": "A = 1\n"}, noarch=noarch)
    write(packages.site, {"six.py": "A = 2\n"})
    os.utime(packages.site / "six.py", (0, 0))
    edit(packages, "same.py", "A = 1\n")
    environment = Environment.read(packages.prefix)
    assert not environment.is_unedited(f"{SITE}/six.py")
    assert environment.is_unedited(f"{SITE}/same.py")


def test_a_file_without_a_hash_is_the_users_once_it_is_newer_than_its_record(packages):
    packages.conda("six", {"six.py": "A = 1\n", "other.py": "A = 1\n"})
    edit(packages, "six.py", "A = 2\n")
    environment = Environment.read(packages.prefix)
    assert not environment.is_unedited(f"{SITE}/six.py")
    assert environment.is_unedited(f"{SITE}/other.py")


def test_the_users_files_are_those_that_no_package_would_bring(packages):
    with_hashes(packages, "lib", {"lib/__init__.py": "A = 1\n", "lib/other.py": "A = 1\n"})
    edit(packages, "lib/__init__.py", "A = 1\nPATCHED = 1\n")
    in_site = ["conda.pth", "dropped.py", "lib/added.py"]
    write(packages.site, dict.fromkeys([*in_site, "lib/__pycache__/other.pyc"], "x"))
    hook = "etc/conda/activate.d/mine.sh"
    write(packages.prefix, dict.fromkeys([hook, "data/a", "data/b", "conda-meta/history"], "x"))
    write(packages.prefix, {"conda-meta/state": '{"env_vars": {"DATA": "/d"}}'})
    assert set(Environment.read(packages.prefix).users_files()) == {
        *(f"{SITE}/{name}" for name in (*in_site, "lib/__init__.py")),
        *("conda-meta/state", "data", hook),
    }


def test_a_snapshot_outlives_the_files(packages):
    packages.pip("tool", {"tool.py": ""}, requires=["six"], address="file:///a%20b")
    environment = Environment.read(packages.prefix).snapshot()
    packages.prefix.rename(packages.prefix.with_name("gone"))
    tool = environment.owner_of("tool")
    assert (str(tool.source), f"{SITE}/tool.py" in tool.files) == ("/a b", True)
    assert [each.name for each in environment.requirements_of(tool)] == ["six"]
