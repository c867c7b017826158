"""Which repairs a real traceback leads to, and which of them a later lock keeps."""

import contextlib
import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.base.errors import BadInput
from envfix.base.progress import QUIET
from envfix.burnin.plan import BurninOptions
from envfix.burnin.requirements.importing import ImportException, ImportFailure
from envfix.burnin.requirements.outcome import ImportTargets
from envfix.burnin.requirements.stage import RequirementsStage
from envfix.host.model import Host
from envfix.lock.backends.releases import PypiReleases
from envfix.lock.meta import LockMeta
from envfix.lock.model import Lock, PypiPackage
from envfix.lock.pins import Pins, carried_repairs
from envfix.lock.previous import PreviousLock
from envfix.lock.recorded import recorded_repairs
from envfix.lock.request import Request
from envfix.network.sites import Indexes
from envfix.packages.demand import Demand, demands_as_text, demands_from_text
from envfix.repair.remedies.imports import ImportRemedies
from support.packages import Packages, dated_index

YEARS = {f"{year - 2019}.0": f"{year}-01-01" for year in range(2020, 2025)}  # 1.0 is from 2020
GONE = "from lib import gone"
NUMPY_2 = "raise ValueError('Expected 96 from C header, got 88 from PyObject')"


def lock_of(versions, **meta):
    files = [PypiPackage(*each, "file:///a.whl", "0" * 64) for each in versions.items()]
    return Lock("linux-64", (), LockMeta(**meta).to_header(), pypi=tuple(files))


@pytest.mark.parametrize(
    ("text", "app", "lib", "pins", "first"),
    [
        (GONE, "2.0", "5.0", [], "hold lib<=2.0"),
        (GONE, "4.0", "1.0", [], "hold lib>=4.0,<=4.0"),
        (GONE, "2.0", "4.0", ["lib==4.0"], "hold app>=4.0,<=4.0"),
        (GONE, "2.0", "4.0", ["lib>=2"], "hold lib<=2.0"),
        (GONE, "2.0", "4.0", ["lib==4.0", "app==2.0"], "hold lib<=2.0, a pin"),
        ("import lib; lib.fails()", "2.0", "5.0", [], "hold lib<=2.0"),
        ("import lib; lib.fails(1)", "2.0", "5.0", [], "hold lib<=2.0"),
        ("import lib; lib.fails()", "2.0", "2.0", ["app==2.0"], "hold base<=2.0"),
        ("import torch.newer", "5.0", "5.0", [], "hold app<=3.0"),
        ("from collections import Mapping", "0.1", "5.0", [], "hold app>=1.0,<=1.0"),
        ("raise ImportError('needs a newer NumPy')", "5.0", "5.0", [], "hold app<=1.0"),
        (NUMPY_2, "3.0", "5.0", [], "hold numpy<2"),
        ("import pkg_resources", "1.0", "1.0", [], "add setuptools<81"),
        ("import stranger", "1.0", "5.0", [], None),
    ],
)
def test_the_likeliest_repair(db, tmp_path, monkeypatch, text, app, lib, pins, first):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    packages = Packages(tmp_path / "env")
    packages.pip("app", {"app.py": text}, version=app, requires=["lib"])
    packages.pip("lib", {"lib.py": "def fails(): 1 / 0"}, version=lib, requires=["base"])
    packages.pip("base", {"base.py": ""}, version="5.0")
    packages.pip("torch", {"torch/__init__.py": ""}, version="3.0")
    # An earlier repair has held NumPy back, unless that is still to be found.
    numpy, made = ("5.0", []) if text == NUMPY_2 else ("1.0", [Demand("limit", "numpy", "<2")])
    packages.pip("numpy", {"numpy.py": ""}, version=numpy)
    versions = {"python": "3.8.20", "app": app, "lib": lib, "torch": "3.0", "numpy": numpy}
    versions["base"] = "5.0"
    lock = lock_of(versions, repairs=demands_as_text(made))
    options, environ = BurninOptions(log_dir=tmp_path), {"PATH": os.environ["PATH"]}
    tried = RequirementsStage(
        db, Host("linux-64"), packages.prefix, ImportTargets(("app",)), options, environ
    ).run(QUIET)

    index = dated_index(tmp_path / "pypi", dict.fromkeys(versions, YEARS))
    releases = PypiReleases("linux-64", "2.28", Indexes(default=index))
    request = Request(specs=tuple(f"pypi:{pin}" for pin in pins))
    pins = Pins(db, request, "linux-64")
    source = ImportRemedies(db, tried.environment, lock.stack, releases, lock, pins)
    found = [
        f"{each.demands[0]}, a pin" if each.moves_a_pin else str(each.demands[0])
        for each in source.remedies("app", tried.failures["app"])
    ]
    assert next(iter(found), None) == first


@pytest.mark.parametrize(
    ("specs", "moving", "stays"),
    [
        (["app"], [], True),
        (["app", "other", "lib>=1"], [], True),
        (["other"], [], False),
        (["app", "lib>=3"], [], False),
        (["app>=2"], [], False),
        (["app"], ["lib"], False),
        (["app"], ["app"], False),
        (["app"], ["other"], True),
    ],
)
def test_a_repair_stays_until_the_user_changes_one_of_its_packages(db, specs, moving, stays):
    made = (Demand("limit", "lib", "<=2.0", None, "why", "app"),)
    request = Request(specs=("app",))
    meta = {"repairs": demands_as_text(made), "named": ("app",), "request": request.as_text()}
    kept = PreviousLock(lock_of({"app": "1.0", "lib": "2.0"}, **meta), frozenset(moving))
    assert carried_repairs(db, replace(request, specs=tuple(specs)), kept) == made * stays


@pytest.mark.parametrize(
    "text",
    ["{", "[1]", '[{"action": "add-pypi", "name": "a @ file:///b", "versions": "", "reason": ""}]'],
)
def test_a_damaged_header_is_named(text):
    with pytest.raises(BadInput, match="`repairs` cannot be read"):
        recorded_repairs(lock_of({}, repairs=text))


@given(st.text("ab-_.\n @", max_size=4), st.text("<>=,1.\n;", max_size=6), st.text())
def test_a_repair_is_one_plain_requirement_and_survives_the_header(name, versions, reason):
    with contextlib.suppress(ValueError):
        made = (Demand("limit", name, versions, reason=reason),)
        (read,) = demands_from_text(demands_as_text(made))
        assert (read, read.reason) == (made[0], reason)
        assert not set(name + versions) & set("\n @;")


@pytest.mark.parametrize(
    ("message", "python", "expected"),
    [
        ("cannot import name 'Mapping' from 'collections' (/a.py)", ">=3.8", [("<3.10", False)]),
        ("module 'collections' has no attribute 'Iterable'", "3.12", [("<3.10", True)]),
        ("module 'inspect' has no attribute 'getargspec'", ">=3.10.4", [("<3.11", False)]),
        ("No module named 'imp'", None, [("<3.12", False)]),
        ("No module named 'distutils'", None, [("<3.12", False)]),
        ("No module named 'cgi'", None, []),  # 3.12 has it
        ("module 'collections' has no attribute 'Misspelt'", None, []),
    ],
)
def test_what_python_has_removed_is_a_reason_for_an_older_one(
    db, tmp_path, message, python, expected
):
    packages = Packages(tmp_path / "env")
    packages.pip("app", {"app.py": ""}, version="1.0")
    options, environ = BurninOptions(log_dir=tmp_path), {"PATH": os.environ["PATH"]}
    tried = RequirementsStage(
        db, Host("linux-64"), packages.prefix, ImportTargets(("app",)), options, environ
    ).run(QUIET)
    lock = lock_of({"python": "3.12.3", "app": "1.0"})
    releases = PypiReleases("linux-64", "2.28", Indexes(disabled=True), offline=True)
    pins = Pins(db, Request(python=python), "linux-64")
    failure = ImportFailure(
        "app", (ImportException("ImportError", message, ("app",), has_cause=False),)
    )
    source = ImportRemedies(db, tried.environment, lock.stack, releases, lock, pins)
    of_python = [
        each for each in source.remedies("app", failure) if each.demands[0].name == "python"
    ]
    assert [(each.demands[0].versions, each.moves_a_pin) for each in of_python] == expected


def test_the_header_keeps_its_format():
    text = (
        '[{"action": "add-conda", "name": "libgl", "versions": "", "reason": "a",'
        ' "requirement": "cv2"}, {"action": "add-pypi", "name": "six", "versions": "<2",'
        ' "reason": "b", "requirement": ""}]'
    )
    made = demands_from_text(text)
    assert made == (Demand("add", "libgl", "", "conda"), Demand("add", "six", "<2", "pypi"))
    assert demands_as_text(made) == text
