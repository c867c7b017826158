"""The requirements stage imports compiled packages before torch, and after it."""

import os

import pytest

from envfix.base.progress import QUIET
from envfix.burnin.plan import BurninOptions
from envfix.burnin.requirements.outcome import ImportTargets
from envfix.burnin.requirements.stage import RequirementsStage
from envfix.host.model import Host
from support.libraries import library, user_of
from support.packages import Packages

CXX = "libstdc++.so.6"
LOADS = "import ctypes; ctypes.CDLL(__path__[0] + '/libcode.so')"


@pytest.fixture
def packages(tmp_path):
    return Packages(tmp_path / "env")


@pytest.fixture
def compiled(tmp_path, packages):
    """The files of a package that takes the system's "old" runtime, or needs the "new" one."""
    versions = ["GLIBCXX_3.4", "GLIBCXX_3.4.99"]
    old = library(tmp_path / "system", CXX, CXX, versions[:1])
    new = library(packages.prefix / "lib", CXX, CXX, versions)
    users = {
        "old": user_of(old, "f0", tmp_path / "old.so", old.parent),
        "new": user_of(new, "f1", tmp_path / "new.so", new.parent),
    }

    def compiled(name, runtime, code=LOADS):
        return {f"{name}/__init__.py": code, f"{name}/libcode.so": users[runtime].read_bytes()}

    return compiled


@pytest.fixture
def run(db, packages, tmp_path):
    def run(*names, proven=()):
        options = BurninOptions(log_dir=tmp_path / ".logs", proven=frozenset(proven))
        environ = {"PATH": os.environ["PATH"]}
        host, wanted = Host("linux-64"), ImportTargets(names)
        return RequirementsStage(db, host, packages.prefix, wanted, options, environ).run(QUIET)

    return run


def results(tried):
    return {row["name"]: row["result"] for row in tried.stage.figures["requirements"]}


@pytest.mark.parametrize("named", ["arrow", "tables"])
@pytest.mark.slow
def test_a_wheel_that_spoils_torch_fails_even_if_nobody_named_it(run, packages, compiled, named):
    packages.conda("pytorch", compiled("torch", "new"))
    packages.pip("arrow", compiled("arrow", "old"))
    packages.pip("tables", {"tables.py": ""}, requires=["arrow"])
    tried = run(named)
    (finding,) = tried.findings
    assert (tried.stage.status, finding.id) == ("fail", "libstdcxx-glibcxx-too-old")
    assert finding.evidence[0].startswith("arrow 1.0: `import arrow, torch`: OSError")
    assert list(tried.failures) == ["arrow"]
    assert run(named, proven=tried.passes).has_failed


def test_a_wheel_of_torch_that_spoils_a_package_of_condas(run, packages, compiled):
    packages.pip("torch", compiled("torch", "old"))
    packages.conda("solver", compiled("solver", "new"))
    packages.conda("modest", compiled("modest", "old"))
    tried = run("solver", "modest")
    assert results(tried) == {"solver": "fail", "modest": "pass"}
    assert "`import torch, solver`" in tried.findings[0].evidence[0]


def test_an_unknown_clash_is_a_warning(run, packages, compiled):
    crash = "import os, sys\nif 'flow' in sys.modules: os.kill(os.getpid(), 11)"
    packages.conda("pytorch", {"torch.py": crash})
    packages.pip("flow", compiled("flow", "old"))
    tried = run("flow")
    assert (results(tried), tried.failures) == ({"flow": "warn"}, {})
    assert [finding.id for finding in tried.findings] == ["import-order-matters"]


def test_no_wheel_is_blamed_for_a_torch_that_never_imports(run, packages, compiled):
    packages.conda("pytorch", {"torch.py": "raise ImportError('CXXABI_1.3.15 not found')"})
    packages.pip("arrow", compiled("arrow", "old"))
    assert run("arrow").stage.status == "pass"


def test_what_does_not_concern_torch_is_no_alarm_and_is_not_tried_twice(run, packages, compiled):
    packages.conda("pytorch", {"torch.py": ""})
    packages.pip("arrow", compiled("arrow", "old"))
    packages.pip("rival", compiled("rival", "new"))
    packages.pip("unused", compiled("unused", "old", "raise ImportError"))
    tried = run("arrow", "rival")
    assert (results(tried), tried.findings) == ({"arrow": "pass", "rival": "pass"}, ())
    assert run("arrow", "rival", proven=tried.passes).stage.status == "not run"
