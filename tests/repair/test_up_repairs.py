"""`up` proves the requirements and repairs them, on a local channel and Python 3.6."""

import json
import os

import pytest

from envfix.lock.formats import read_lock
from support.channel import WheelIndex, source_tree
from support.packages import dated_index, write
from support.project import SITE, Project

pytestmark = pytest.mark.network

NEEDS_LIBGL = """import os
if not os.path.exists(os.environ["CONDA_PREFIX"] + "/lib/libGL.so.1"):
    raise ImportError("libGL.so.1: cannot open shared object file: No such file or directory")
"""
RELEASES = {
    "scikit-learn": {"1.1.3": "2022-10-26"},
    "joblib": {"1.1": "2021-10-07", "1.2": "2022-09-16", "2.0": "2024-04-08"},
    "hopeless": {"1.0": "2020-01-01"},
    "helper": {"1.0": "2019-01-01", "1.1": "2024-01-01"},
}


@pytest.fixture
def project(tmp_path, oldest, no_driver):
    project = Project(tmp_path, oldest, no_driver)
    project.burns_in = False
    index = dated_index(tmp_path / "pypi", RELEASES)
    project.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index, "TMPDIR": tmp_path}
    project.command = lambda *arguments: [
        *arguments,
        *(["--ranks", "1", "--json"] if arguments[0] in ("up", "add", "remove") else []),
    ]

    def publish(name, version, module, text, depends=()):
        project.publish(name, version, depends, **{f"{SITE}/{module}.py": text})

    publish("scikit-learn", "1.1.3", "sklearn", "from joblib import old", ["joblib"])
    for version in RELEASES["joblib"]:
        publish("joblib", version, "joblib", "new = 1" if version == "2.0" else "old = 1")
    publish("viewer", "1", "viewer", NEEDS_LIBGL)
    project.publish("libgl", "1", **{"lib/libGL.so.1": ""})
    publish("hopeless", "1.0", "hopeless", "from helper import never", ["helper"])
    for version in RELEASES["helper"]:
        publish("helper", version, "helper", "")
    return project


def repairs(project):
    made = json.loads(read_lock(project.lock).meta.repairs or "[]")
    return {each["name"] + each["versions"]: each["reason"] for each in made}


def test_an_old_pin_with_todays_dependency_never_passes_and_is_repaired(project):
    project.burns_in = True
    file = project.folder / "environment.yml"
    file.write_text("dependencies: [pytorch, scikit-learn=1.1.3]")
    up = ["up", "-f", file.name, "--gpus", "0", "--as-of", "today"]
    result = project.run(*up, "--no-triage", code=1)
    assert (
        "`import sklearn`: ImportError: cannot import name 'old' from 'joblib'" in result.evidence
    )
    again = project.run("burnin", "-p", "env", "--stages=requirements", "--ranks=1", code=1)
    assert "not scikit-learn" in again.out

    result = project.run(*up, "--smoke", "python -c 'import sklearn'")
    assert (result.json["findings"], result.json["next"]) == ([], None)
    assert [each["what"] for each in result.json["skipped"]] == ["a use of scikit-learn 1.1.3"]
    assert [stage["name"] for stage in result.json["stages"]][1::8] == ["requirements", "smoke"]
    assert project.programs() == {"scikit-learn": "1.1.3", "joblib": "1.2"}
    assert "scikit-learn 1.1.3 is from 2022-10-26" in repairs(project)["joblib<=1.2"]
    assert str(project.prefix) not in project.lock.read_text()


def test_what_helps_is_kept_and_what_does_not_is_dropped_and_reported(project):
    result = project.run("up", "viewer", "hopeless", code=1)
    assert "hopeless 1.0" in result.evidence and "viewer" not in str(result.json["findings"])
    assert "Dropped, as it did not help: hold helper<=1.0" in result.err
    assert (list(repairs(project)), project.programs()["helper"]) == (["libgl"], "1.1")
    assert "libgl" in [package["name"] for package in result.json["changes"]["added"]]
    assert "no earlier state" in project.run("undo", code=2).err

    # What failed before does not undo a change, and a repair goes with its requirement.
    result = project.run("remove", "viewer", "--no-triage", code=1)
    assert not result.json["taken_back"]
    assert (repairs(project), set(project.programs())) == ({}, {"hopeless", "helper"})
    project.run("undo")
    assert list(repairs(project)) == ["libgl"]


def test_a_change_is_repaired_or_taken_back_and_undo_takes_all_of_it(project):
    project.run("lock", "-o", "env.lock")
    project.run("install", "env.lock", "-p", "env")
    before = project.lock.read_text()
    project.run("add", "scikit-learn", "viewer")
    assert set(repairs(project)) == {"joblib<=1.2", "libgl"}
    repaired = project.lock.read_text()
    assert project.run("add", "hopeless", code=1).json["taken_back"]
    assert (project.lock.read_text(), "helper" in project.programs()) == (repaired, False)
    project.run("undo")
    assert (project.lock.read_text(), project.programs()) == (before, {})


def test_a_pin_moves_only_with_relax_and_then_stays_moved(project):
    file = project.folder / "environment.yml"
    file.write_text("dependencies: [scikit-learn=1.1.3, joblib=2.0]")
    assert "--relax would try to hold joblib<=1.2" in project.run("up", "-f", file.name, code=1).err
    project.run("up", "-f", file.name, "--relax")
    assert "Cannot import" not in project.run("add", "helper").err
    assert (project.programs()["joblib"], list(repairs(project))) == ("1.2", ["joblib<=1.2"])


def test_a_source_package_that_does_not_build_moves_only_with_relax(project, tmp_path):
    index = WheelIndex(tmp_path / "sources")
    index.add_source("old", "1.0", source_tree(tmp_path / "old", "old", "1 / 0"), static=True)
    for version in ("1.1", "2.0"):
        index.add("old", version, requires=["absent"] * (version == "1.1"))
    project.env["PIP_INDEX_URL"] = index.folder.as_uri()
    assert "building old failed" in project.run("up", "pypi:old==1.0", code=3).err
    result = project.run("up", "pypi:old==1.0", "--relax")
    assert "old==1.0 becomes 2.0" in result.err
    assert repairs(project) == {"old>=1.1": "old 1.0 failed to build"}


@pytest.mark.parametrize("damaged", ["ol", "odd = 1"])
def test_a_damaged_file_is_restored_before_any_version_moves(project, damaged):
    project.run("up", "scikit-learn", "joblib<2", "helper")
    lock, joblib = project.lock.read_text(), project.prefix / SITE / "joblib.py"
    joblib.write_text(damaged)
    (project.prefix / SITE / "helper.py").write_text("PATCHED = True")
    project.run("up")
    assert (project.lock.read_text(), joblib.read_text()) == (lock, "old = 1")
    assert (project.prefix / SITE / "helper.py").read_text() == "PATCHED = True"


def test_what_pip_has_installed_over_a_locked_package_is_reported(project):
    assert project.run("up", "helper").json["verdict"] == "pass"
    files = {"helper.py": "", "helper-9.dist-info/METADATA": "Name: helper\nVersion: 9\n"}
    files["helper-9.dist-info/INSTALLER"] = "pip"
    files["helper-9.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
    write(project.prefix / SITE, files)
    result = project.run("up")
    assert (result.json["verdict"], result.first["id"]) == ("warn", "lock-drift")
    assert "helper 9" in result.evidence
