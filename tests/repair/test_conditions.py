"""What voids a pass, apart from the environment's own files."""

import os
import resource
from dataclasses import replace

import pytest

from envfix.burnin.plan import BurninOptions
from envfix.environment import activation
from envfix.repair import conditions
from support.locking import LAPTOP

BARE = {"PATH": os.environ["PATH"]}


@pytest.fixture
def prefix(tmp_path):
    prefix = tmp_path / "env"
    for folder in ("conda-meta", "etc/conda/activate.d", "lib/python3.11/site-packages"):
        (prefix / folder).mkdir(parents=True)
    (prefix / "conda-meta/python-3.11.9-0.json").write_text("{}")
    hook = 'export CUDA_HOME=$CONDA_PREFIX LD_LIBRARY_PATH="$CONDA_PREFIX/lib:$LD_LIBRARY_PATH"'
    (prefix / "etc/conda/activate.d/cuda.sh").write_text(hook)
    return prefix


def found(prefix, host=LAPTOP, environ=BARE, **variables):
    return conditions.conditions_of(prefix, host, BurninOptions(), environ | variables, "")


@pytest.mark.parametrize(
    "name", ["PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "NCCL_X", "CUDA_X", "TORCH_X", "TMPDIR"]
)
def test_a_variable_voids_it_and_is_not_stored(prefix, name):
    key = found(prefix, **{name: "hunter2"}).key
    assert key != found(prefix).key and "hunter2" not in key


def test_activating_and_unrelated_variables_do_not(prefix):
    active = activation.activated(prefix, BARE)
    assert found(prefix, environ=active, EDITOR="vi") == found(prefix)


def test_the_kernel_the_limits_and_the_release_void_it(prefix, monkeypatch):
    keys = [found(prefix).key, found(prefix, replace(LAPTOP, kernel="6.2.0")).key]
    keys.append(found(prefix, SLURM_MEM_PER_NODE="100").key)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (64, 64))
    keys.append(found(prefix).key)
    monkeypatch.setattr(conditions, "__version__", "99")
    keys.append(found(prefix).key)
    assert len(set(keys)) == len(keys)


def test_modules_outside_the_environment_are_known(prefix, tmp_path):
    for folder, module in (("editable", "mine.py"), ("path", "tqdm.py")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / module).touch()
    site = prefix / "lib/python3.11/site-packages"
    (site / "mine.pth").write_text(str(tmp_path / "editable"))
    (site / "own.py").touch()
    assert found(prefix, PYTHONPATH=str(tmp_path / "path")).outside_modules == {"mine", "tqdm"}
