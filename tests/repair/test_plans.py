"""The repairs that are planned for a venv, with real uv and an index of made-up wheels."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.channel import WheelIndex
from support.cli import envfix
from support.packages import write

pytestmark = pytest.mark.slow

UV = Path(sys.executable).with_name("uv")


@pytest.fixture
def index(tmp_path):
    index = WheelIndex(tmp_path / "index")
    for version in ("1.24.0", "1.26.4", "2.0.2"):
        index.add("numpy", version)
    for torch, vision in (("2.1.2", "0.16.2"), ("2.3.1", "0.18.1"), ("2.6.0", "0.21.0")):
        index.add("torch", torch)
        index.add("torchvision", vision, [f"torch=={torch}"])
    index.add("unrelated", "1", ["numpy"])
    index.add("unrelated", "2", ["numpy"])
    return index


@pytest.fixture
def plan(tmp_path, index, no_driver):
    def plan(*installed, options=("--gpus", "0"), env=None):
        prefix, address = tmp_path / "venv", index.folder.as_uri()
        subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, prefix], check=True)
        pip = [UV, "pip", "install", "--quiet", "--no-cache", "--python", prefix / "bin/python"]
        subprocess.run([*pip, "--no-deps", "--default-index", address, *installed], check=True)
        variables = no_driver | {
            "UV_DEFAULT_INDEX": address,
            "ENVFIX_CACHE_DIR": tmp_path / "cache",
        }
        arguments = ["fix", "-p", prefix, "--dry-run", "--json", *options]
        return envfix(*arguments, env=variables | (env or {}))

    return plan


def moves(result):
    report = result.json
    assert (report["outcome"], report["new_prefix"]) == ("planned", None), result.err
    return {move["new"]["name"]: move["new"]["version"] for move in report["changes"]["moved"]}


def test_all_errors_are_cleared_at_once_and_nothing_else_moves(plan):
    result = plan("torch==2.1.2", "torchvision==0.21.0", "numpy==2.0.2", "unrelated==1")
    assert moves(result) == {"numpy": "1.26.4", "torchvision": "0.16.2"}


def test_a_package_that_does_not_allow_the_repair_moves_with_it(plan, index):
    index.add("scipy", "1.12", ["numpy<1.25"])
    index.add("scipy", "1.16", ["numpy>=2"])
    result = plan("torch==2.1.2", "numpy==2.0.2", "scipy==1.16", "unrelated==1")
    assert moves(result) == {"numpy": "1.24.0", "scipy": "1.12"}


def test_a_package_is_not_taken_back_by_years_to_spare_another(plan, index):
    for version, needed in (("4.17.0", ""), ("4.55.4", "<0.22"), ("4.56.2", ">=0.22")):
        index.add("transformers", version, [f"tokenizers{needed}"])
    for version in ("0.21", "0.22"):
        index.add("tokenizers", version)
    result = plan("torch==2.1.2", "transformers==4.56.2", "tokenizers==0.22")
    assert moves(result) == {"transformers": "4.55.4", "tokenizers": "0.21"}


def test_torch_moves_if_a_package_that_no_index_has_stands_in_the_way(plan, tmp_path):
    private = WheelIndex(tmp_path / "elsewhere")
    private.add("private", "1", ["numpy>=2"])
    (wheel,) = private.folder.glob("private/*.whl")
    result = plan("torch==2.1.2", "torchvision==0.16.2", "numpy==2.0.2", wheel)
    assert moves(result) == {"torch": "2.3.1", "torchvision": "0.18.1"}


def test_the_same_release_for_an_older_cuda_is_the_nearest_torch(plan, tmp_path):
    older_cuda = WheelIndex(tmp_path / "whl/cu118")
    for name, version in (("torch", "2.3.1"), ("torch", "2.6.0"), ("torchvision", "0.21.0")):
        older_cuda.add(name, f"{version}+cu118")
    result = plan(
        "torch==2.6.0",
        "torchvision==0.21.0",
        options=("--gpu-model", "A100", "--driver", "470"),
        env={"ENVFIX_TORCH_INDEX": (tmp_path / "whl").as_uri()},
    )
    assert moves(result) == {"torch": "2.6.0+cu118", "torchvision": "0.21.0+cu118"}


def test_an_entry_of_pythonpath_is_blamed_if_the_imports_pass_without_it(plan, index, tmp_path):
    index.add("app", "1", ["unrelated"], code="import unrelated")
    module = {"unrelated-2.dist-info/METADATA": "", "unrelated.py": "raise ImportError"}
    write(tmp_path / "module", module)
    installed = ("torch==2.6.0", "app", "unrelated==1", "numpy")
    result = plan(*installed, env={"PYTHONPATH": tmp_path / "module"})
    assert result.first["remedy"].endswith("Try: unset PYTHONPATH")


def test_what_pythonpath_breaks_is_not_mended_by_other_packages(plan, tmp_path):
    write(tmp_path / "module", {"numpy-2.0.2.dist-info/METADATA": ""})
    path = f"{tmp_path}/module:{tmp_path}/mine"
    result = plan("torch==2.1.2", "numpy==1.26.4", env={"PYTHONPATH": path})
    assert (result.code, result.json["outcome"]) == (1, "unchanged")
    assert result.first["id"] == "package-shadowed"
    assert result.first["remedy"].endswith(f"Try: export PYTHONPATH={tmp_path}/mine")


def test_a_dry_run_fails_on_a_venv_whose_python_is_gone(plan, index, tmp_path, likeness, no_driver):
    plan("torch==2.6.0")
    for program in (tmp_path / "venv/bin").glob("python*"):
        program.unlink()
        program.symlink_to(tmp_path / "gone")
    env = no_driver | likeness.env | {"UV_DEFAULT_INDEX": index.folder.as_uri()}
    result = envfix("fix", "-p", tmp_path / "venv", "--dry-run", "--gpus", "0", env=env)
    assert result.code == 1
    assert "[python-gone]" in result.out and "A new environment is needed" in result.out
