"""Environments that micromamba, uv and venv made, broken as people break them, and repaired."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import conda_env, pretend
from support.cli import envfix, environment
from support.packages import write

pytestmark = [pytest.mark.heavy, pytest.mark.network]

UV = Path(sys.executable).with_name("uv")
TORCH_2_1 = ("python=3.10", "pytorch=2.1.2=cpu_generic*", "torchvision", "setuptools<81")
BRIDGE = "import torch; torch.ones(1).numpy()"
VISION = "import torch, torchvision; torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)"


class Environment:
    def __init__(self, prefix, variables):
        self.prefix, self.variables = prefix, dict(variables)

    def pip(self, *arguments):
        python = self.prefix / "bin/python"
        subprocess.run([UV, "pip", "install", "--python", python, *arguments], check=True)

    def python(self, code):
        command = [self.prefix / "bin/python", "-c", code]
        variables = environment(self.variables)
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def works(self, code):
        return self.python(code).returncode == 0

    def version(self, module):
        return self.python(f"import {module}; print({module}.__version__)").stdout.strip()

    def envfix(self, command, *arguments):
        return envfix(command, "-p", self.prefix, *arguments, env=self.variables, timeout=1800)

    def fix(self, found, outcome="repaired", warning=None):
        """Returns the report. The unrelated package must be as it was."""
        result = self.envfix("fix", "--yes", "--json")
        report = result.json
        assert (result.code, report["outcome"]) == (0, outcome), result.out + result.err
        assert found in [finding["id"] for finding in report["found"]]
        statuses = {stage["status"] for stage in report["stages"]}
        assert statuses == ({"pass", "warn"} if warning else {"pass"})
        assert not warning or warning in [finding["id"] for finding in report["findings"]]
        self.prefix = Path(report["new_prefix"] or self.prefix)
        assert self.version("tabulate") == "0.8.9"
        assert self.envfix("check").code == 0
        return report


@pytest.fixture(scope="module")
def micromamba(tmp_path_factory):
    tools = tmp_path_factory.mktemp("micromamba") / "env"
    conda_env.make(tools, "micromamba")
    variables = os.environ | {"MAMBA_ROOT_PREFIX": str(tools.parent / "root")}
    if bundle := os.environ.get("SSL_CERT_FILE"):  # micromamba brings its own
        variables["MAMBA_SSL_VERIFY"] = bundle

    def create(prefix, *specs):
        options = ["--yes", "--quiet", "--always-copy", "--override-channels", "-c", "conda-forge"]
        command = [tools / "bin/micromamba", "create", "-p", prefix, *options, *specs]
        subprocess.run(command, env=variables | {"CONDA_OVERRIDE_CUDA": "12.9"}, check=True)

    yield create
    shutil.rmtree(tools.parent)


@pytest.fixture
def conda(micromamba, tmp_path, no_driver):
    def make(*specs):
        micromamba(tmp_path / "env", *specs, "tabulate=0.8.9")
        return Environment(tmp_path / "env", no_driver)

    yield make
    shutil.rmtree(tmp_path)


def names(packages):
    return sorted(package["name"] for package in packages)


def test_numpy_2_under_torch_2_1_with_an_editable_install_and_undo(conda, tmp_path):
    env = conda(*TORCH_2_1)
    project = {"pyproject.toml": '[project]\nname = "mine"\nversion = "1"', "mine.py": ""}
    write(tmp_path / "mine", project)
    env.pip("numpy==2.0.2", "opencv-python-headless==4.12.0.88", "-e", tmp_path / "mine")
    assert not env.works(BRIDGE)
    env.fix("torch-numpy2-abi")
    assert (env.version("torch")[:5], env.version("cv2")) == ("2.1.2", "4.11.0")
    assert env.works(BRIDGE)
    assert str(tmp_path / "mine") in env.python("import mine; print(mine.__file__)").stdout
    assert env.envfix("undo").code == 0
    assert env.version("numpy") == "2.0.2"
    assert not (env.prefix / "envfix-saved").exists()


@pytest.mark.large
def test_pips_torch_over_condas(conda):
    env = conda("python=3.8", "pytorch=1.13.1=cpu*", "torchvision", "setuptools<70")
    env.pip("torch==1.7.1")
    assert not env.works(VISION)
    env.fix("pip-torch-over-conda")
    assert env.works(VISION)
    assert env.version("torch").startswith("1.13.1")


def test_a_torchvision_of_another_release(conda):
    env = conda(*TORCH_2_1)
    env.pip("--no-deps", "torchvision==0.15.2")
    assert not env.works(VISION)
    env.fix("torchvision-mismatch")
    assert env.works(VISION)


@pytest.mark.large
@pytest.mark.parametrize("maker", ["venv", "uv"])
def test_a_venv_with_another_torchvision(micromamba, tmp_path, no_driver, maker):
    base, prefix = tmp_path / "base/bin/python", tmp_path / "venv"
    micromamba(tmp_path / "base", "python=3.8")
    command = [UV, "venv", "--python", base] if maker == "uv" else [base, "-m", "venv"]
    subprocess.run([*command, prefix], check=True)
    env = Environment(prefix, no_driver)
    env.pip("torch==1.7.1", "pillow==9.0.0", "numpy==1.21.0", "tabulate==0.8.9")
    env.pip("--no-deps", "torchvision==0.10.0")
    assert not env.works(VISION)
    changes = env.fix("torchvision-mismatch")["changes"]
    assert env.works(VISION)
    assert (changes["added"], changes["removed"], len(changes["moved"])) == ([], [], 1)
    assert not (prefix / "conda-meta").exists()
    shutil.rmtree(tmp_path)


def test_a_numpy_from_the_user_site(conda, tmp_path):
    env = conda(*TORCH_2_1)
    user_site = tmp_path / "user/lib/python3.10/site-packages"
    env.pip("--target", user_site, "numpy==2.0.2", "einops")
    env.variables["PYTHONUSERBASE"] = tmp_path / "user"
    assert not env.works(BRIDGE)
    env.fix("package-shadowed")
    assert env.works(BRIDGE)
    assert env.works("import einops")
    assert (user_site / "numpy-2.0.2.dist-info").is_dir()


def test_a_setuptools_that_is_too_new_for_the_torch(conda):
    env = conda("python=3.10", "pytorch=2.1.2=cpu_generic*", "setuptools>=82")
    assert not env.works("import torch.utils.cpp_extension")
    changes = env.fix("requirement-incomplete")["changes"]
    assert env.works("import torch.utils.cpp_extension")
    assert names(move["new"] for move in changes["moved"]) == ["setuptools"]


def test_files_removed_from_torch(conda):
    env = conda(*TORCH_2_1)
    shutil.rmtree(env.prefix / "lib/python3.10/site-packages/torch/nn/parallel")
    (env.prefix / "lib/libc10.so").unlink()
    assert not any(env.fix("files-missing")["changes"].values())
    assert env.works(VISION)


def test_python_3_6_5_with_torch_1_6_needs_a_new_environment(conda):
    env = conda("python=3.6.5", "pytorch=1.6.0=cpu*")
    old = Environment(env.prefix, env.variables)
    report = env.fix("python-signal-32-glibc", outcome="rebuilt")
    which = "import sys; print(sys.version_info[:3] > (3, 6, 5), sys.version_info[:2])"
    assert env.python(which).stdout == "True (3, 6)\n"
    assert old.python(which).stdout == "False (3, 6)\n"
    assert env.version("torch") == old.version("torch")
    assert envfix("check", report["lock"], "-p", env.prefix, env=env.variables).code == 0


OPENBLAS = "libblas=*=*openblas"


@pytest.mark.large
def test_a_datasets_that_imports_and_cannot_load_a_folder(conda, tmp_path):
    """https://github.com/huggingface/datasets/issues/7588"""
    env = conda("python=3.11", "pytorch-cpu=2.6", OPENBLAS)
    env.pip("datasets==2.14.4", "fsspec==2025.3.2", "pyarrow==18.1.0", "huggingface_hub==0.31.4")
    write(tmp_path, {"rows/train.csv": "a\n1\n"})
    env.variables["HF_HOME"] = tmp_path / "cache"
    line = f"import datasets; datasets.load_dataset({str(tmp_path / 'rows')!r})"
    assert (env.works("import datasets"), env.works(line)) == (True, False)
    # Its last release before 3 has a function that fails here, which is not worth a major upgrade.
    env.fix("requirement-fails-in-use", warning="function-will-fail")
    assert env.works(line)
    assert env.version("datasets").startswith("2.")


@pytest.mark.large
def test_a_torchcodec_for_an_older_torch(conda):
    """https://github.com/meta-pytorch/torchcodec/issues/1180"""
    env = conda("python=3.13", "pytorch-cpu=2.10", OPENBLAS, "ffmpeg=7")
    env.pip("--no-deps", "torchcodec==0.9.1")
    assert (env.works("import torchcodec"), env.envfix("check").code) == (False, 1)
    env.fix("torchvision-mismatch")
    assert env.version("torchcodec").startswith("0.10.")


@pytest.mark.large
def test_a_trl_whose_lazy_trainer_needs_the_next_torch(conda):
    """https://github.com/Algorineko/AgenticArXiv-RL/pull/61"""
    env = conda("python=3.11", "pytorch-cpu=2.5", OPENBLAS)
    env.pip("transformers==5.5.0", "datasets", "psutil")
    env.pip("--no-deps", "accelerate==1.12.0", "trl==1.8.0")
    line = "from trl import DPOConfig, DPOTrainer"
    assert (env.works("import trl"), env.works(line)) == (True, False)
    env.fix("requirement-fails-in-use")
    assert env.works(line)
    versions = [env.version(name)[:3] for name in ("torch", "trl", "transformers")]
    assert versions == ["2.6", "1.8", "5.5"]


@pytest.mark.large
def test_a_torch_whose_cuda_the_driver_cannot_run(conda, nvml):
    env = conda("python=3.10", "pytorch=2.3.1=cuda120*")
    env.variables = nvml("470.82.01", "A100") | {"PRETEND_GPUS": 1, "PYTHONPATH": pretend.LAYER}
    env.fix("driver-too-old-for-cuda")
    (record,) = env.prefix.glob("conda-meta/pytorch-2*.json")
    assert json.loads(record.read_text())["build"].startswith("cuda11")
