"""Every module and every command, once. `make test` also runs this under Python 3.10."""

import importlib
import pkgutil
import shutil
from pathlib import Path

import pytest

import envfix as package
from support.cli import REPOSITORY, envfix

pytestmark = pytest.mark.smoke

PROGRAMS = ("sitecustomize", "torch_stand_in")


def test_every_module_imports():
    names = [module.name for module in pkgutil.walk_packages(package.__path__, "envfix.")]
    assert len(names) > 100
    for name in names:
        runs_elsewhere = ".workload." in name or name.endswith(("__main__", *PROGRAMS))
        if not runs_elsewhere:
            importlib.import_module(name)
    # These are for the target environment's Python.
    folder = Path(package.__file__).parent
    programs = [path for name in PROGRAMS for path in folder.rglob(f"{name}.py")]
    for path in [*folder.glob("burnin/workload/*.py"), *programs]:
        compile(path.read_text(), path, "exec")


def test_the_commands_that_need_no_environment(nvml, likeness, tmp_path):
    env = nvml("535.104.05", "A100")
    assert envfix("detect", "--json", env=env).json["driver"] == "535.104.05"
    assert "# catalog: cuda12.9" in envfix("lock", "--glibc", "2.28", env=env).out
    env |= likeness.env
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "a"\ndependencies = ["torch"]')
    lock = tmp_path / "conda-lock.yml"
    locked = envfix("lock", "--latest", "-f", tmp_path / "pyproject.toml", "-o", lock, env=env)
    assert locked.code == 0, locked.err
    assert envfix("check", lock, "--json", env=env).json["stack"].startswith("torch 2.11.0")
    assert envfix("install", lock, "-p", tmp_path / "env", env=env).code == 0
    log = REPOSITORY / "tests/diagnose/logs/sigkill-one-line.log"
    assert "FAIL: host-oom" in envfix("diagnose", log).out
    assert "glibc >=2.28" in envfix("db", "show", "python-signal-32-glibc").out
    assert "cuda12.9" in envfix("catalog", "list").out


@pytest.mark.network
def test_the_commands_that_do(tmp_path, no_driver):
    options = {"cwd": tmp_path, "env": no_driver}
    made = envfix("up", "--ranks", "1", **options)
    assert (made.code, made.out.splitlines()[-1:]) == (0, ["PASS"]), made.out + made.err
    assert envfix("add", "einops", "--ranks", "1", **options).code == 0
    assert envfix("undo", **options).code == 0
    assert envfix("burnin", "-p", "env", "--stages", "collectives", **options).code == 0
    job = envfix("run", "-p", "env", "--", "python", "-c", "import torch; {}[3]", **options)
    assert (job.code, "cause: user-code" in job.err) == (1, True)
    shutil.rmtree(tmp_path / "env")
