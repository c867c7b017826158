"""Exercises and the parts of packages: which errors count. The libraries here are made up."""

import ast
import json
import os

import pytest

from envfix.base.progress import QUIET
from envfix.burnin.plan import BurninOptions
from envfix.burnin.requirements import exercises
from envfix.burnin.requirements.outcome import ImportTargets
from envfix.burnin.requirements.stage import RequirementsStage
from envfix.host.model import Host
from support.packages import Packages, write

PROVEN, FUTURE = "0.60.0", "99.0"
HELPER = "class Engine:\n    def __init__(self): pass\ndef refuse(): raise ValueError('no')"


@pytest.fixture
def packages(tmp_path):
    packages = Packages(tmp_path / "env")
    packages.pip("numpy", {"numpy.py": "def ones(count): return count"})
    packages.pip("helper", {"helper.py": HELPER})
    return packages


@pytest.fixture
def run(db, packages, tmp_path):
    def run(*names, environ=None, **wanted):
        options = BurninOptions(log_dir=tmp_path / ".logs")
        environ = {"PATH": os.environ["PATH"], **(environ or {})}
        asked = ImportTargets(names, **wanted)
        stage = RequirementsStage(db, Host("linux-64"), packages.prefix, asked, options, environ)
        return stage.run(QUIET)

    return run


def numba(packages, statement, version=PROVEN):
    """Its exercise calls `njit`, and then what that returns."""
    code = f"import helper, os\ndef njit(function):\n    {statement}\n    return abs"
    packages.pip("numba", {"numba.py": code}, version=version, requires=["helper"])


def test_a_row_says_whether_its_package_was_used(run, packages):
    numba(packages, "pass")
    tried = run("numba", "helper")
    rows = tried.stage.figures["requirements"]
    assert {row["name"]: row["is_used"] for row in rows} == {"numba": True, "helper": False}
    assert (tried.stage.status, tried.stage.summary) == ("pass", "2 of 2 import; used: numba")


@pytest.mark.parametrize(
    ("statement", "where_proven", "on_a_future_release"),
    [
        ("helper.gone", "fail", "fail"),
        ("from helper import gone", "fail", "fail"),
        ("helper.Engine(speed=1)", "fail", "fail"),
        ("raise ImportError('this needs helper>=2.0: pip install helper')", "fail", "fail"),
        ("helper.refuse()", "fail", "warn"),
        ("raise ValueError('such a function is not supported any more')", "fail", "warn"),
        ("os.kill(os.getpid(), 11)", "fail", "warn"),
        ("return None", "warn", "warn"),  # the exercise's own line then fails
        ("None > 0.5", "warn", "warn"),  # a setting that it has left out
        ("helper.Engine(max_steps=1)", "warn", "warn"),  # an argument of the exercises
        ("raise OSError(28, 'No space left on device')", "warn", "warn"),
        ("os.kill(os.getpid(), 9)", "warn", "warn"),
        ("raise ImportError('for this, please install extra')", "pass", "pass"),
    ],
)
def test_an_error_fails_the_stage_only_if_it_is_the_environments(
    run, packages, statement, where_proven, on_a_future_release
):
    for version, status in ((PROVEN, where_proven), (FUTURE, on_a_future_release)):
        for path in packages.site.glob("numba-*/*"):
            path.unlink()
        for path in packages.site.glob("numba-*"):
            path.rmdir()
        numba(packages, statement, version)
        tried = run("numba")
        assert (tried.stage.status, list(tried.failures)) == (
            status,
            ["numba"] * (status == "fail"),
        )
        assert ["not tried" in each.reason for each in tried.skipped] == [True] * (status == "warn")
        assert not tried.stage.figures["requirements"][0]["is_used"]
        assert bool(tried.passes) == (status == "pass")


@pytest.mark.parametrize("statement", ["helper.refuse()", "raise ImportError('install extra')"])
def test_a_clash_is_not_mended_by_failing_in_a_way_that_would_not_count(run, packages, statement):
    numba(packages, statement, FUTURE)
    steps = frozenset(step.target for step in exercises.steps_of("numba"))
    assert run("numba", failed_before=steps).stage.status == "fail"


def test_a_feature_that_the_project_never_mentions_is_a_warning(run, packages, tmp_path):
    numba(packages, "helper.gone")
    project = tmp_path / "project"
    write(project, {"requirements.txt": "numba"})
    assert run("numba", code=project).stage.status == "fail"  # nothing shows what it needs
    write(project, {"train.py": "import helper"})
    assert [each.id for each in run("numba", code=project).findings] == ["unused-feature-fails"]
    write(project, {"fast/kernels.py": "from numba import njit"})
    assert [each.id for each in run("numba", code=project).findings] == ["requirement-fails-in-use"]


def test_an_exercise_is_offline_alone_and_writes_to_its_own_folder(run, packages, tmp_path):
    seen = tmp_path / "seen.json"
    numba(packages, f"import json; json.dump(dict(os.environ), open({str(seen)!r}, 'w'))")
    users = {"WORLD_SIZE": "8", "SLURM_NTASKS": "8", "HF_TOKEN": "x", "HF_DATASETS_CACHE": "/data"}
    run("numba", environ=users | {"HF_HOME": "/models"})
    environ = json.loads(seen.read_text())
    assert not users.keys() & environ.keys()
    assert (environ["HF_HUB_OFFLINE"], environ["CUDA_VISIBLE_DEVICES"]) == ("1", "")
    assert environ["HF_HOME"].startswith(str(tmp_path / ".logs"))


LAZY = "__all__ = ['Model']\ndef __getattr__(name):\n    from helper import gone"


@pytest.mark.parametrize(
    ("files", "failing"),
    [
        ({"lib/models/__init__.py": "from helper import gone"}, "lib.models"),
        ({"lib/models/__init__.py": "import numpy; numpy.float"}, "lib.models"),
        ({"lib/models/__init__.py": "from undeclared import gone"}, "lib.models"),
        ({"lib/__init__.py": LAZY}, "lib:Model"),
        ({"lib/plots/__init__.py": "import absent"}, None),
        ({"lib/plots/__init__.py": "from optional import gone"}, None),
        ({"lib/plots/__init__.py": "import optional.broken"}, None),
        ({"lib/old/__init__.py": "from lib import gone"}, None),
        ({"lib/old/__init__.py": "raise RuntimeError('this has moved')"}, None),
        ({"lib/native/__init__.py": "import os; os.abort()"}, None),
        ({"lib/tests/__init__.py": "from helper import gone"}, None),
    ],
)
def test_a_part_fails_only_for_a_clash_with_what_its_package_needs(run, packages, files, failing):
    optional = {"optional/__init__.py": "", "optional/broken.py": "from helper import gone"}
    packages.pip("optional", optional)
    packages.pip("undeclared", {"undeclared.py": ""})
    requires = ["helper", "optional; extra == 'plots'"]
    packages.pip("lib", {"lib/__init__.py": "", **files}, requires=requires)
    tried = run("lib")
    assert [each.target for each in tried.failures.values()] == [failing] * bool(failing)
    assert tried.stage.status == ("fail" if failing else "pass")


@pytest.mark.parametrize("module", exercises.exercised_modules())
def test_every_exercise_says_what_it_does_and_is_python_3_6(module):
    steps = exercises.steps_of(module)
    assert steps
    assert all(step.description and all(map(str.isidentifier, step.api)) for step in steps)
    ast.parse(exercises.source_of(module), feature_version=(3, 6))


BASE = """
class Base:
    def __init__(self): self.load(token=1); self.step(); self.step(fast=True)
    def load(self, token): pass
    def tune(self): self.switch(on=True)
    def switch(self, on): pass
    def step(self, fast=False): pass
def window(size): pass
"""


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("def beat(): return base.hann(3)", "module 'base' has no attribute 'hann'"),
        ("def beat(): base.window(sym=1)", "window() got an unexpected keyword argument 'sym'"),
        ("class A(base.Base):\n def load(self): pass", "A.load() got an unexpected keyword"),
        ("def beat(): base.window(size=1)", None),
        ("def beat(x):\n if x: base.hann", None),
        ("def beat():\n try: base.hann\n except AttributeError: pass", None),
        ("def beat():\n if hasattr(base, 'window'): return\n base.hann", None),
        ("def beat(base): base.hann", None),
        ("def beat() -> 'base.hann': x: base.hann = 1", None),
        ("def beat(): os.only_on_windows", None),
        ("def beat(): torch.xpu", None),
        ("def beat(): print('Deprecated'); base.hann", None),
        ("class A(base.Base):\n def switch(self): pass", None),  # only if someone tunes it
        ("class A(base.Base):\n def step(self): pass", None),  # some calls of it work
    ],
)
def test_fix_finds_a_function_that_fails_on_every_call(run, packages, code, error):
    packages.pip("base", {"base.py": BASE})
    packages.pip("torch", {"torch.py": ""})
    packages.pip("sound", {"sound.py": f"import base, os, torch\n{code}"})
    assert run("sound").stage.status == "pass"
    tried = run("sound", reads_functions=True)
    assert [(each.id, each.severity) for each in tried.findings] == (
        [("function-will-fail", "warning")] if error else []
    )
    assert error in tried.failures["sound"].summary if error else not tried.failures
