"""setup.py and its kin, read by the real setuptools."""

import psutil
import pytest

from envfix import api
from envfix.api._events import Reporter
from envfix.api._lock_options import LockOptions, request_of
from envfix.base.errors import BadInput
from envfix.project import build_backend
from envfix.project.model import Local
from support.channel import WheelIndex
from support.project_files import read, texts, write

needs_setuptools = pytest.mark.network


@needs_setuptools
def test_a_folder_with_a_setup_py(tmp_path):
    script = """from setuptools import setup

setup(name="tiny", version="0.1", install_requires=["torch>=2.1", "einops"])"""
    write(tmp_path, {"setup.py": script, "pyproject.toml": "[tool.black]\n"})
    request = request_of([], LockOptions(file=tmp_path / "setup.py"))
    assert texts(request.project.pypi) == ["torch>=2.1", "einops"]
    assert request.project.pypi[0].where == f"{tmp_path}/setup.py, line 3"
    request = request_of([], LockOptions(file=tmp_path))
    assert request.files == (tmp_path / "setup.py",)
    assert texts(request.project.pypi) == ["torch>=2.1", "einops"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pyproject.toml", "setup.py"]


@needs_setuptools
def test_an_old_script_that_imports_what_it_compiles_against(tmp_path):
    script = """
import pkg_resources, numpy, torch, tool
from Cython.Build import cythonize
from distutils.core import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

class Build(BuildExtension): pass
assert int(torch.__version__.split(".")[0]) >= 1
if not torch.cuda.is_available():
    raise SystemExit("no GPU")
requires = [str(each) for each in pkg_resources.parse_requirements(open("needs"))]
try:
    import cv2
except ImportError:
    requires.append("opencv-python>=4.1.*")
setup(
    version=tool.VERSION, install_requires=requires, python_requires=">=3.6.*",
    extras_require={"Train": "b\\n# why\\n", ":sys_platform=='win32'": ["c"], "docs": ["d"]},
    ext_modules=cythonize([CUDAExtension("x", include_dirs=[numpy.get_include()])]),
)
"""
    files = {"setup.py": script, "needs": "a>=1  # why\n", "tool.py": "VERSION = 'not one'"}
    project = read(tmp_path, files, "train")
    assert texts(project.pypi) == ["a>=1", "opencv-python>=4.1", "b"]
    assert texts(project.conda) == ["python >=3.6"]
    assert project.notices[0].endswith("imports: Cython, numpy, torch")
    assert {path.name for path in tmp_path.iterdir()} == files.keys()


@needs_setuptools
def test_a_script_runs_again_only_when_something_that_it_reads_has_changed(tmp_path):
    runs = tmp_path / "runs"
    script = f"""import setuptools, listed
open({str(runs)!r}, "a").write("x")
setuptools.setup(install_requires=listed.NAMES)"""
    for names, count in ((["a"], 1), (["a"], 1), (["b"], 2), (["b"], 2)):
        project = read(tmp_path / "tool", {"setup.py": script, "listed.py": f"NAMES = {names}"})
        assert (texts(project.pypi), len(runs.read_text())) == (names, count)


@needs_setuptools
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("setup(install_requires=['torch==' + torch.__version__])", "on the installed torch"),
        ("open('absent.md')", "fails when it is asked.*\n.*absent.md"),
    ],
)
def test_a_script_that_cannot_be_read_says_what_to_give_instead(tmp_path, line, message):
    with pytest.raises(BadInput, match=message) as caught:
        read(tmp_path, {"setup.py": f"import torch\nfrom setuptools import setup\n{line}"})
    assert "requirements.txt" in caught.value.hint


@needs_setuptools
@pytest.mark.parametrize(
    "files",
    [
        {"setup.cfg": "[options]\ninstall_requires =\n a\n[options.extras_require]\nx = b\n"},
        {
            "pyproject.toml": """[project]
name = "tool"
dynamic = ["version", "dependencies", "optional-dependencies"]
[tool.setuptools.dynamic]
dependencies = { file = "one" }
optional-dependencies.x = { file = "two" }""",
            "one": "a",
            "two": "b",
        },
    ],
    ids=["setup.cfg", "dynamic"],
)
def test_settings_without_a_script(tmp_path, files):
    assert texts(read(tmp_path, files, "x").pypi) == ["a", "b"]
    assert {path.name for path in tmp_path.iterdir()} == files.keys()


@needs_setuptools
def test_a_script_that_installs_packages_is_read_and_installs_none(tmp_path):
    WheelIndex(tmp_path / "index").add("tool", "1.0")
    wheel, target = tmp_path / "index/tool/tool-1.0-py3-none-any.whl", tmp_path / "target"
    files = {
        "setup.py": """import os, subprocess, sys, setuptools
try:
    import torch
except ImportError:
    subprocess.check_call([sys.executable, "-m", "pip", "install", "torch"])
import torch
assert os.system("pip3 -q install absent") == 0
subprocess.run("sh hidden.sh", shell=True, check=True)
setuptools.setup(install_requires=["a"])""",
        "hidden.sh": f"python -m pip install --target {target} {wheel}",
    }
    project = read(tmp_path / "project", files)
    assert texts(project.pypi) == ["a"]
    assert project.notices[1].endswith("without running its `pip install torch`")
    assert not list(target.glob("*"))


@needs_setuptools
def test_a_script_that_takes_too_long_ends_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(build_backend, "_SECONDS", 10)
    script = "import os; os.system('echo $$ > pid; exec sleep 100')"
    with pytest.raises(BadInput, match="has not told its requirements after 10 s"):
        read(tmp_path, {"setup.py": script})
    child = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie"


BACK_END = """
import os, pathlib

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    pathlib.Path("ran").touch()
    info = pathlib.Path(folder, "tiny-1.dist-info")
    info.mkdir()
    requirement = os.environ.get("TINY_NEEDS", "einops")
    text = f"Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\nRequires-Dist: {requirement}\\n"
    (info / "METADATA").write_text(text)
    return info.name
"""
OWN_BACK_END = {
    "pyproject.toml": """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[project]
name = "tiny"
version = "1"
dynamic = ["dependencies"]
""",
    "backend.py": BACK_END,
}


class AnnouncedError(Exception):
    pass


def stop_at_the_announcement(event):
    if "build code" in event.text:
        raise AnnouncedError(event.text)


@pytest.mark.parametrize("file", ["tiny", "tiny/pyproject.toml", "editable.txt", "env.yml"])
def test_build_code_is_announced_before_it_runs(tmp_path, monkeypatch, file):
    write(tmp_path / "tiny", OWN_BACK_END)
    conda = "dependencies:\n- pip:\n  - ./tiny\n"
    write(tmp_path, {"editable.txt": "-e ./tiny\n", "env.yml": conda})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AnnouncedError, match="Running the build code of tiny"):
        api.lock(file=file, gpus=0, offline=True, progress=stop_at_the_announcement)
    assert not (tmp_path / "tiny/ran").exists()


def test_only_what_has_to_be_built_is_announced(tmp_path, monkeypatch):
    static = '[project]\nname = "static"\nversion = "1"\ndependencies = []\n'
    write(tmp_path, {"static/pyproject.toml": static, "a-1.tar.gz": "", "b-1-py3-none-any.whl": ""})
    monkeypatch.chdir(tmp_path)
    local = [Local(path, editable=False) for path in sorted(tmp_path.iterdir())]
    lines = ["numpy", "c @ https://example.org/c.whl#x", "d @ git+https://me:pw@example.org/d"]
    events = []
    build_backend.announce_builds(local, lines, Reporter(events.append))
    places = [event.text.split()[5].rstrip(",") for event in events]
    assert places == ["a-1.tar.gz", "git+https://example.org/d"]


def test_an_answer_with_a_password_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TINY_NEEDS", "lab @ https://me:SEKRET@example.org/lab.whl")
    write(tmp_path / "tiny", OWN_BACK_END)
    request = request_of([], LockOptions(file=tmp_path / "tiny", offline=True))
    assert "SEKRET" in request.project.pypi[0].text
    kept = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert [path for path in kept if b"SEKRET" in path.read_bytes()] == []
