"""uv.lock and pylock.toml as the real uv writes them, and poetry.lock."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from envfix.base.errors import BadInput
from envfix.lock.request import Request
from envfix.lock.solve.translation import translate
from envfix.packages.accelerator import CPU, Cuda
from support.channel import WheelIndex
from support.project_files import read, read_project, texts, write

OLD = 'python_version >= "3.9" and python_version <= "3.9"'
NEW = 'python_version >= "3.10" and python_version <= "3.19"'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("locks")
    index = WheelIndex(root / "index")
    index.add("a", "1.0", ["c", "d; extra == 'more'", "w; sys_platform == 'win32'"])
    for name in ("b", "c", "d", "w", "lint", "triton"):
        index.add(name, "1.0")
    index.add("b", "2.0")
    for variant in ("cpu", "cu124"):
        WheelIndex(root / "whl" / variant).add("torch", f"2.5.1+{variant}", ["triton"])
    pyproject = f"""
[project]
name = "tool"
version = "1"
requires-python = ">=3.9"
dependencies = ["a[more]", "b<2; python_version < '3.10'", "b>=2; python_version >= '3.10'"]
optional-dependencies = {{ cpu = ["torch"], gpu = ["torch"] }}
[dependency-groups]
dev = ["lint"]
[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}]]
sources.torch = [{{ index = "cpu", extra = "cpu" }}, {{ index = "gpu", extra = "gpu" }}]
index = [
    {{ name = "cpu", url = "{root.as_uri()}/whl/cpu", explicit = true }},
    {{ name = "gpu", url = "{root.as_uri()}/whl/cu124", explicit = true }},
    {{ name = "usual", url = "{root.as_uri()}/index", default = true }},
]
"""
    write(root, {"tool/pyproject.toml": pyproject})
    for command in ("lock", "export -o pylock.toml", "export -o pylock.gpu.toml --extra gpu"):
        options = ["--offline", "--no-cache", "--quiet", "--python", sys.executable]
        subprocess.run([find_uv_bin(), *command.split(), *options], cwd=root / "tool", check=True)
    return root / "tool"


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_direct_dependencies_are_required_and_the_others_limited(folder, name):
    project = read_project([folder / name], (), "linux-64")
    assert texts(project.pypi) == ["a[more]==1.0", f"b==1.0; {OLD}", f"b==2.0; {NEW}"]
    assert (
        {"c==1.0", "d==1.0"} <= set(texts(project.constraints)) <= {"c==1.0", "d==1.0", "lint==1.0"}
    )
    assert texts(project.conda) == ["python >=3.9"]
    assert not project.local
    assert not any(pin.hashes for pin in project.pypi + project.constraints)  # --relax moves them


@pytest.mark.parametrize(("extra", "accelerator"), [("gpu", Cuda("12.4")), ("cpu", CPU)])
def test_the_build_of_torch_becomes_a_preference(db, folder, extra, accelerator):
    project = read_project([folder / "uv.lock"], [extra, "dev"], "linux-64")
    requirements = translate(db, Request(project=project), "linux-64")
    others = [
        each for each in texts(requirements.packages) if not each.startswith(("a", "b", "py"))
    ]
    assert sorted(others) == ["lint==1.0", "torch==2.5.1"]
    assert requirements.accelerator == accelerator
    assert requirements.pip_constraints == ("c==1.0", "d==1.0")


def test_all_of_a_named_pylock_is_required(folder):
    project = read_project([folder / "pylock.gpu.toml"], (), "linux-64")
    assert texts(project.pypi)[3:] == [
        "c==1.0",
        "d==1.0",
        "lint==1.0",
        "torch==2.5.1+cu124",
        "triton==1.0",
    ]


def test_a_pylock_with_extras_groups_and_a_repository(tmp_path):
    text = """lock-version = "1.0"
extras = ["x", "y"]
default-groups = ["default"]
packages = [
    { name = "a", version = "1", marker = "'default' in dependency_groups" },
    { name = "b", version = "1", marker = "'y' in extras" },
    { name = "c", marker = "'x' in extras", vcs = { url = "https://c.example", commit-id = "0" } },
]"""
    project = read(tmp_path, {"pylock.toml": text}, "x")
    assert texts(project.pypi) == ["a==1", "c @ git+https://c.example@0"]


def test_poetrys_lock(tmp_path):
    lock = """package = [
    { name = "A", version = "1.2", dependencies = { b = "*", torch = "*", forked = "*" } },
    { name = "b", version = "3" },
    { name = "torch", version = "2.0.1" },
    { name = "forked", version = "1" },
    { name = "forked", version = "2" },
    { name = "lint", version = "1" },
]"""
    pyproject = '[tool.poetry.dependencies]\na = { version = "^1", extras = ["x"] }\nnew = "*"'
    project = read(tmp_path, {"poetry.lock": lock, "pyproject.toml": pyproject})
    assert texts(project.pypi) == ["new", "a[x]==1.2", "torch==2.0.1"]
    assert texts(project.constraints) == ["b==3"]
    with pytest.raises(BadInput, match="not a lock of Poetry"):
        read(tmp_path, {"poetry.lock": ""})
