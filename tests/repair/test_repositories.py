"""`up` in a clone, after which its own code must run. The packages are made up."""

import subprocess

import pytest

from envfix.project.settings import read_settings
from support import without_burn_in
from support.channel import WheelIndex
from support.packages import write
from support.project import SITE, Project
from support.team import Clone

pytestmark = pytest.mark.network

ON_THE_CPU = ("--gpus", "0", "--python", "3.6")


@pytest.fixture
def served(tmp_path, oldest, no_driver):
    project = Project(tmp_path, oldest, no_driver)
    project.pypi = WheelIndex(tmp_path / "pypi")
    project.env["PIP_INDEX_URL"] = project.pypi.folder.as_uri()
    # No test asks GitHub for anything.
    project.env |= {"GIT_ALLOW_PROTOCOL": "file"}
    for name in ("tqdm", "einops"):
        project.pypi.add(name, "1")
    return project


@pytest.fixture
def clone(served):
    return Clone(served.folder, served.env, **without_burn_in.COMMAND)


def runs(served, script="train.py"):
    return not subprocess.run([served.prefix / "bin/python", script], cwd=served.folder).returncode


def inferred(clone):
    return read_settings(clone.folder).settings.inferred


@pytest.mark.parametrize("arguments", [(), ("-f", ".")])
def test_a_repository_without_a_file(clone, served, arguments):
    write(clone.folder, {"README.md": "```\npip install torch tqdm\n```\nRun `python train.py`."})
    write(clone.folder, {"train.py": "import tqdm, einops\nopen('ran', 'w')"})
    write(clone.folder, {"plots/draw.py": "import seaborn"})
    report = clone("up", *arguments, *ON_THE_CPU, "--json").json
    assert inferred(clone) == {"tqdm": "README.md:2", "einops": "train.py:1 imports einops"}
    assert not (clone.folder / "ran").exists() and runs(served)
    notes = [each for each in report["findings"] if each["id"] == "source-import-unmet"]
    assert [(x["severity"], x["evidence"]) for x in notes] == [
        ("info", ["plots/draw.py:1: nothing provides seaborn"])
    ]

    before = clone.files()
    clone("lock", "--check")
    assert "Keeping env.lock" in clone("up").err and clone.files() == before
    clone["train.py"] = "import tqdm"
    clone("remove", "einops", "--yes")
    assert [*inferred(clone)] == ["tqdm"] and "einops" not in clone.versions()


def test_a_lock_that_stands_alone_keeps_what_was_inferred(clone):
    write(clone.folder, {"requirements.txt": "tqdm", "train.py": "import einops"})
    clone("lock", "-f", ".", *ON_THE_CPU, "-o", "alone.lock")
    clone("lock", "--check", "-o", "alone.lock")
    clone("lock", "--latest", "-o", "alone.lock")
    assert {"tqdm", "einops"} <= clone.versions("alone.lock").keys()


def test_an_import_that_comes_later_is_added_or_named(clone, served):
    write(clone.folder, {"requirements.txt": "tqdm", "train.py": "import tqdm"})
    clone("up", *ON_THE_CPU)
    clone["train.py"] = "import tqdm\nimport einops"
    assert "Repaired: add einops" in clone("up").err and runs(served)

    served.pypi.add("strangers", "1")
    clone["train.py"] = "import strangers"
    assert "train.py:1: nothing provides strangers, and envfix does not" in clone("up", code=1).out
    served.pypi.add("other", "1")
    assert "failed before this change too" in clone("add", "pypi:other", code=1).err
    clone("add", "pypi:strangers")
    assert runs(served)


def test_a_package_from_git_that_is_out_of_reach_fails_with_its_command(clone, served):
    served.pypi.add("clip", "1")
    write(clone.folder, {"requirements.txt": "tqdm\nclip", "train.py": "import clip"})
    line = "envfix add 'pypi:clip @ git+https://github.com/openai/CLIP.git'"
    assert line in clone("up", "-f", ".", *ON_THE_CPU, "--relax", "--json", code=1).evidence
    assert "clip" not in clone.versions()
    clone["envfix.toml"] += "entry-points = []\n"
    clone("up")


def test_a_program_that_a_package_runs_is_added(clone, served):
    served.publish("ffmpeg", "6")
    served.pypi.add("stempeg", "1", code="import shutil; assert shutil.which('ffmpeg')")
    write(clone.folder, {"requirements.txt": "stempeg", "train.py": "import stempeg"})
    clone("up", "-f", ".", *ON_THE_CPU)
    assert served.programs() == {"ffmpeg": "6"}


def test_what_was_inferred_gives_way(clone, served):
    served.pypi.add("timm", "1", requires=["nowhere"])
    readme = "It requires PyTorch 1.4.\n\n    pip install tqdm==0.5 timm\n    python train.py"
    write(clone.folder, {"README.md": readme, "train.py": "import tqdm"})
    told = clone("up", *ON_THE_CPU).err
    assert "Left out timm" in told and runs(served)
    assert "Keeping env.lock" in clone("up").err


def test_a_folder_that_does_not_build_is_left_out(clone, served):
    files = {"kernel/pyproject.toml": "[build-system]\nrequires = ['nowhere']"}
    write(clone.folder, {"README.md": "pip install ./kernel", "train.py": "import tqdm", **files})
    assert "Left out kernel" in clone("up", *ON_THE_CPU, "--relax").err and runs(served)


def test_an_import_that_the_file_lacks_dates_the_project(clone, served, monkeypatch):
    for version, day in (("2", "2021-01-01"), ("3", "2023-01-01")):
        served.pypi.add("timm", version, uploaded=day)
    clone.git("init")
    for day, files in (
        ("2019", {"requirements.txt": "tqdm"}),
        ("2022", {"train.py": "import timm"}),
    ):
        write(clone.folder, files)
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}-06-01T12:00:00Z")
        clone.commit()
    told = clone("lock", "-f", ".", *ON_THE_CPU)
    assert "as of 2022-06-01, since when train.py:1 imports timm" in told.err
    assert "timm-2-" in told.out


def test_a_version_that_the_code_asserts_is_never_lost_in_silence(clone, served):
    served.pypi.add("timm", "0.4.5", code="__version__ = VERSION")
    code = "import timm\nif timm.__version__ != '0.3.2':\n    raise SystemExit(1)"
    write(clone.folder, {"requirements.txt": "timm", "train.py": code})
    assert "timm==0.3.2" in clone("up", *ON_THE_CPU, code=1).err
    failed = clone("up", *ON_THE_CPU, "--relax", "--json", code=1)
    assert "train.py:2: it insists on timm 0.3.2, and has timm 0.4.5" in failed.evidence
    served.pypi.add("timm", "0.3.2", code="__version__ = VERSION")
    clone("up", "--latest", "--yes")
    assert runs(served)


def test_imports_that_fail_only_in_the_scripts_order(clone, served):
    served.publish("one", "1", **{f"{SITE}/one.py": ""})
    served.publish("two", "1", **{f"{SITE}/two.py": "import sys; assert 'one' not in sys.modules"})
    files = {"fit.py": "import two, one", "prepare.py": "import one\nimport two"}
    write(clone.folder, {"environment.yml": "dependencies: [one, two]", **files})
    failed = clone("up", *ON_THE_CPU, "--no-triage", "--json", code=1)
    assert failed.evidence.startswith("prepare.py:2: `import two`")
    stage = next(each for each in failed.json["stages"] if each["name"] == "requirements")
    assert stage["figures"]["entry_points"] == [
        {"path": "fit.py", "result": "pass"},
        {"path": "prepare.py", "result": "fail"},
    ]


def test_an_index_that_only_uv_pip_reads_is_not_used(clone, tmp_path):
    text = "[project]\nname = 'a'\ndependencies = ['einops==1']\n"
    clone["pyproject.toml"] = f"{text}[tool.uv.pip]\nfind-links = ['{tmp_path}/gone']"
    assert "einops-1" in clone("lock", "-f", ".", *ON_THE_CPU).out


@pytest.mark.large
def test_real_packages_and_a_project_that_must_be_installed(tmp_path, no_driver):
    pyproject = """[build-system]
requires = ["setuptools"]
[project]
name = "small"
version = "1"
dependencies = ["torch", "pyarrow"]
[dependency-groups]
dev = ["hydra-core"]
[tool.setuptools]
packages = ["small"]
"""
    clone = Clone(tmp_path / "clone", no_driver)
    step = "import pyarrow, hydra, torch\nfrom PIL import Image\ntorch.ones(1).sum()"
    write(clone.folder, {"pyproject.toml": pyproject, "small/__init__.py": step})
    write(clone.folder, {"scripts/train.py": "import small", "settings/hydra/a.yaml": ""})
    clone("up", "-f", ".", "--gpus", "0")
    subprocess.run([clone.folder / "env/bin/python", clone.folder / "scripts/train.py"], check=True)
