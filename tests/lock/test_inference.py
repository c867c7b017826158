"""What is inferred of a repository, and which of its files is taken."""

import subprocess

import pytest

from envfix.base.errors import BadInput
from envfix.base.progress import QUIET
from envfix.lock import recorded
from envfix.lock.inference.folders import first_settings
from envfix.lock.meta import LockMeta
from envfix.lock.request import Request
from envfix.project.settings import read_settings
from support.packages import write

CLIP = "https://github.com/openai/CLIP.git"


@pytest.fixture
def read(db, tmp_path, monkeypatch):
    """git finds each repository of GitHub's in a folder."""
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{tmp_path}/host/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://github.com/")
    folder = tmp_path / "clone"

    def read(files):
        write(folder, files)
        options = recorded.read_options(db, "linux-64", offline=False, progress=QUIET)
        found, settings = first_settings(db, read_settings(folder), options)
        paths = [str(each.relative_to(folder)) for each in found.paths] if found else []
        return paths, settings.inferred

    return read


@pytest.mark.parametrize(
    ("code", "declared", "lines"),
    [
        ("import torch, os\nfrom PIL import Image", "torch", ["pillow"]),
        ("import cv2, sklearn, mmcv", "opencv-contrib-python\nsklearn\nmmcv-full", []),
        ("from mmcv.runner import a", "mmcv-full", []),
        ("import mmcv", "torch", ["mmcv<2"]),
        ("from mmcv.ops import a\nfrom mmcv.runner import b", "torch", ["mmcv-full"]),
        ("import mmengine, mmdet, mmcv", "torch", ["mmcv>=2", "mmdet>=3", "mmengine"]),
        ("import detectron2", "detectron2", ["conda:detectron2"]),
        ("import clip", "git+https://github.com/openai/CLIP", []),
        ("import mpi4py, a_strangers_name, utils", "torch", ["conda:mpi4py"]),
        ("import stempeg", "stempeg", ["conda:ffmpeg"]),
        ("from torch._six import inf, container_abcs", "torch", ["torch<1.9"]),
        ("from torch._six import inf", "torch==1.13.1", []),
        ("import numpy as np\ndef f(): np.float", "numpy", ["numpy<1.24"]),
        ("import numpy as np\ndef f(): np.float32  # np.float", "numpy", []),
        ("import timm\nassert timm.__version__ == '0.3.2'", "timm", ["pin:timm==0.3.2"]),
        ("import numpy as np\nnp.float if hasattr(np, 'float') else float", "numpy", []),
        ("match a:\n    case 1: pass", "torch", ["conda:python>=3.10"]),
        ("def f(a: list[int]): pass", "torch", ["conda:python>=3.9"]),
        ("from __future__ import annotations\ndef f(a: list[int]): pass", "torch", []),
        ("import timm\n# assert timm.__version__ == '0.3.2'", "timm", []),
        ("def fit():\n import wandb, tensorflow\n if a:\n  import tqdm", "torch", ["wandb"]),
        ("try:\n import wandb\nexcept ImportError:\n pass", "torch", []),
    ],
)
def test_from_the_code(read, code, declared, lines):
    files = {"train.py": code, "requirements.txt": declared, "plots/unused.py": "import seaborn"}
    assert [*read(files)[1]] == lines


@pytest.mark.parametrize(
    ("readme", "lines"),
    [
        ("pip install torch timm==0.4.5 -f https://example.org/a.html", ["timm==0.4.5"]),
        ("conda create -n a python=3.8 -y", ["conda:python=3.8", "timm"]),
        ("conda install pytorch=1.7 cudatoolkit=11.0 -c pytorch", ["torch==1.7.*", "timm"]),
        (
            "## Requirements\n- Python 3.7+\n- **PyTorch** 1.7.1",
            ["conda:python>=3.7", "torch==1.7.*", "timm"],
        ),
        ("We tested it with timm 0.4.12 and Python 2.7.", ["timm==0.4.*"]),
        ("## Ideas\nIt may be quicker on PyTorch 2.0.", ["timm"]),
        ("## Install\n```\n# pip install timm==0.3.2\npip install timm\n```", ["timm"]),
        (
            "## Install\nPython 3.12 is not supported. Use Python 3.10.",
            ["conda:python=3.10", "timm"],
        ),
        ("## Install\nDo not run `pip install timm==0.3.2`.", ["timm"]),
        ("## Baselines (optional)\n```\nconda create -n tf python=3.6\n```", ["timm"]),
        ("pip install YOUR_PACKAGE clip $(rm -r ~) 'a\\nb' clone", ["timm"]),
        ("pip install git+https://me:secret@example.org/timm.git", ["timm"]),
    ],
)
def test_from_the_readme(read, readme, lines):
    assert [*read({"README.md": readme, "train.py": "import timm"})[1]] == lines


def test_each_line_says_where_it_came_from(read):
    files = {
        "Dockerfile": "FROM pytorch/pytorch:1.9.0-cuda11.1\nRUN true && \\\n pip install einops",
        "train.py": "import net",
        "net.py": "\nimport yaml",
    }
    assert read(files)[1] == {
        "einops": "Dockerfile:2",
        "torch==1.9.*": "Dockerfile:1",
        "pyyaml": "net.py:2 imports yaml",
    }


def test_a_copy_that_pythonpath_leads_to_is_not_installed_again(read):
    files = {"train.py": "import timm", "third_party/timm/__init__.py": "import einops"}
    assert [*read({"README.md": "PYTHONPATH=$PWD/third_party python train.py", **files})[1]] == [
        "einops"
    ]


def test_modules_that_are_loaded_by_name_count(read):
    files = {"train.py": "import nets", "nets/__init__.py": "", "nets/big.py": "import einops"}
    assert read(files)[1] == {}
    assert [*read({"nets/__init__.py": "import_module(name)"})[1]] == ["einops"]


def test_a_package_from_git_is_taken_if_its_host_answers(read, tmp_path):
    assert read({"train.py": "import clip"})[1] == {}
    subprocess.run(["git", "init", "-q", tmp_path / "host/openai/CLIP.git"], check=True)
    assert [*read({})[1]] == [f"clip @ git+{CLIP}"]


@pytest.mark.parametrize(
    ("readme", "lines"),
    [
        ("python tools/train.py", ["-e ."]),
        ("PYTHONPATH=. python tools/train.py", []),
        ("pip install toy\npip install -e '.[dev,fast]'", ["-e .[fast]"]),
        ("cd ops\npython setup.py build develop", ["-e ./ops", "-e ."]),
    ],
)
def test_folders_are_installed_as_the_readme_says_or_the_code_needs(read, readme, lines):
    files = dict.fromkeys(["setup.py", "ops/setup.py", "toy/__init__.py"], "")
    files |= {"requirements.txt": "torch", "tools/train.py": "import toy"}
    assert [*read({"README.md": readme, **files})[1]] == lines


CONDA = "dependencies: [pytorch]"


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        ({"README.md": "pip install -r toy/its.txt", "toy/its.txt": "torch"}, ["toy/its.txt"]),
        (
            {
                "README.md": "conda env create --file=b_env.yml",
                "a_env.yml": CONDA,
                "b_env.yml": CONDA,
            },
            ["b_env.yml"],
        ),
        (
            {
                "README.md": "pip install -r docs/requirements.txt",
                "docs/requirements.txt": "sphinx",
            },
            [],
        ),
        ({"install.yaml": CONDA, "config.yaml": "lr: 1"}, ["install.yaml"]),
        ({"old.yml": CONDA, "new.yml": CONDA}, []),
        ({"Pipfile": '[packages]\ntorch = "*"'}, ["Pipfile"]),
        ({"toy/requirements.txt": "torch"}, ["toy/requirements.txt"]),
        ({"kernel/setup.py": "raise SystemExit(1)", "docs/environment.yml": CONDA}, []),
    ],
)
def test_the_projects_file(read, db, tmp_path, files, paths):
    assert read({".git/HEAD": "", "toy/train.py": "import torch", **files})[0] == paths
    request = recorded.with_project(db, Request(files=(tmp_path / "clone",)), "linux-64")
    assert request.files == tuple(tmp_path / "clone" / each for each in paths)


@pytest.mark.parametrize(
    ("table", "names"),
    [("", ["hydra-core"]), ("['plots']", ["seaborn"]), ("'all'", ["hydra-core", "seaborn"])],
)
def test_a_folder_gets_uvs_default_groups(db, tmp_path, table, names):
    text = "[project]\nname = 'a'\ndependencies = ['torch']\n"
    text += "[dependency-groups]\ndev = ['hydra-core']\nplots = ['seaborn']\n"
    write(tmp_path, {"pyproject.toml": text + (table and f"[tool.uv]\ndefault-groups = {table}")})
    project = recorded.with_project(db, Request(files=(tmp_path,)), "linux-64").project
    assert [each.text for each in project.pypi] == ["torch", *names]


def test_a_folder_of_several_projects_is_not_taken_for_one_of_them(read):
    names = ("README.md", "requirements.txt", "train.py")
    with pytest.raises(BadInput, match="holds several projects: one, two"):
        read({f"{x}/{name}": "torch" for x in ("one", "two") for name in names} | {"README.md": ""})


def test_a_password_that_the_user_adds_to_a_line_stays_out_of_the_lock(tmp_path):
    request = Request(inferred=(("clip @ git+https://me:secret@example.org/clip", "me"),))
    assert "secret" not in recorded.with_files(LockMeta(), request, tmp_path).project_inferred


def test_a_pipfile(db, tmp_path):
    text = """[[source]]
name = "ours"
url = "https://example.org/simple"
[packages]
torch = "==1.7.1"
tool = {version = ">=2", extras = ["fast"], index = "ours"}
clip = {git = "https://example.org/clip.git", ref = "v1"}
[dev-packages]
pytest = "*"
[requires]
python_version = "3.8"
"""
    write(tmp_path, {"Pipfile": text})
    project = recorded.with_project(db, Request(files=(tmp_path,)), "linux-64").project
    assert [each.text.replace(" ", "") for each in (*project.conda, *project.pypi)] == [
        "python3.8.*",
        "torch==1.7.1",
        "tool[fast]>=2",
        "clip@git+https://example.org/clip.git@v1",
    ]
    assert project.pypi[1].index.url == "https://example.org/simple"
