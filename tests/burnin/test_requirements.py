"""The requirements stage, with real processes and made-up packages."""

import os
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.base.progress import QUIET
from envfix.burnin.plan import BurninOptions
from envfix.burnin.requirements.outcome import ImportTargets
from envfix.burnin.requirements.stage import RequirementsStage
from envfix.burnin.requirements.targets import main_modules, modules_to_import
from envfix.check.conflicts import Dependencies
from envfix.environment.package import module_of
from envfix.environment.reader import Environment
from envfix.environment.survey import survey
from envfix.host.model import Host
from support.packages import Packages, write

BROKEN = "raise RuntimeError('broken')"


@pytest.fixture
def packages(tmp_path):
    return Packages(tmp_path / "env")


@pytest.fixture
def run(db, packages, tmp_path):
    def run(*names, environ=None, stall_timeout=60, **wanted):
        options = BurninOptions(stall_timeout=stall_timeout, log_dir=tmp_path / ".logs")
        environ = {"PATH": os.environ["PATH"], **(environ or {})}
        asked = ImportTargets(names, **wanted)
        stage = RequirementsStage(db, Host("linux-64"), packages.prefix, asked, options, environ)
        return stage.run(QUIET)

    return run


def column(tried, key):
    return {row["name"]: row[key] for row in tried.stage.figures["requirements"]}


def evidence(tried):
    return {finding.id: "\n".join(finding.evidence) for finding in tried.findings}


def test_every_way_of_not_importing_is_a_failure(run, packages, tmp_path):
    pid_file = tmp_path / "pid"
    modules = {
        "fine": "import threading, time; threading.Thread(target=time.sleep, args=[99]).start()",
        "raises": "raise ValueError('dtype size changed, may indicate binary incompatibility')",
        "lacks": "import undeclared",
        "exits": "import sys; sys.exit(0)",
        "leaves": "import os; os._exit(0)",
        "crashes": "import os; print('no NVIDIA driver, going on'); os.kill(os.getpid(), 11)",
        "hangs": f"""import subprocess, time
child = subprocess.Popen(["sleep", "99"], start_new_session=True)
open({str(pid_file)!r}, "w").write(str(child.pid))
time.sleep(99)""",
    }
    for name, text in modules.items():
        packages.pip(name, {f"{name}.py": text})
    tried = run(*modules, "absent", stall_timeout=1)
    assert column(tried, "result") == dict.fromkeys([*modules, "absent"], "fail") | {"fine": "pass"}
    found = evidence(tried)
    assert "raises 1.0: `import raises`: ValueError: dtype" in found["numpy-binary-mismatch"]
    assert "No module named 'undeclared'" in found["requirement-incomplete"]
    for words in ("SystemExit: 0", "exited with status 0", "signal 11"):
        assert words in found["requirement-fails"]
    assert "hangs" in found["requirement-hangs"]
    assert "hangs.py" in next(Path(tried.logs).glob("*-hangs/log")).read_text()
    child = int(pid_file.read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie"


@pytest.mark.slow
def test_an_import_that_computes_is_not_taken_for_a_hang(run, packages):
    busy = "import time\nend = time.time() + 1.7\nwhile time.time() < end: pass"
    packages.pip("slow", {"slow.py": busy})
    assert run("slow", stall_timeout=1).stage.status == "pass"


def test_an_import_is_told_not_to_report_to_its_makers(run, packages):
    code = "import os; assert os.environ['GRADIO_ANALYTICS_ENABLED'] == 'False'"
    packages.pip("chatty", {"chatty.py": code})
    assert not run("chatty").failures


def test_what_cannot_be_tried_here_is_skipped_only_if_its_need_is_unmet(run, packages):
    modules = {
        "gpu": "raise ImportError('libcuda.so.1: cannot open shared object file')",
        "runtime": "raise ImportError('libcudart.so.11.0: cannot open shared object file')",
        "gui": "raise KeyError('DISPLAY')",
        "asks": "input('Where is your data?')",
        "user": "import flash_attn",
    }
    for name, text in modules.items():
        packages.pip(name, {f"{name}.py": text})
    tried = run(*modules, left_out={"flash-attn": "it needs nvcc"})
    assert [item.what for item in tried.skipped] == [*modules, "flash-attn"]
    assert (tried.stage.status, tried.findings) == ("warn", ())
    tried = run("gpu", "runtime", "gui", is_for_gpus=True, environ={"DISPLAY": ":0"})
    assert column(tried, "result") == {"gpu": "skipped", "runtime": "fail", "gui": "fail"}


def test_the_modules_come_from_the_metadata(run, packages, tmp_path, monkeypatch):
    junk = dict.fromkeys(["tests/__init__.py", "setup.py", "_helper.py", "docs/conf.py"], BROKEN)
    packages.pip("scikit-thing", {"skthing/__init__.py": "", "stray.py": BROKEN} | junk)
    packages.pip("google-thing", {"google/thing/__init__.py": BROKEN})
    packages.pip("two", {"first/__init__.py": "", "second/__init__.py": BROKEN})
    packages.conda("plot", depends=["plot-base >=1", "qt", "python"])
    packages.conda("plot-base", {"plot/__init__.py": BROKEN, "lab.py": ""})
    packages.conda("qt", {"qt.py": ""})
    packages.conda("ninja", programs=["bin/ninja"], depends=["qt"])
    packages.conda("a-b", depends=["a_b"])
    packages.conda("a_b", {"a_b.py": BROKEN})
    assert run("a-b").stage.status == "fail"
    write(tmp_path, {"skthing.py": BROKEN})
    monkeypatch.chdir(tmp_path)
    tried = run("scikit-thing", "google-thing", "two", "plot", "ninja")
    assert list(column(tried, "modules").values()) == [
        ["skthing"],
        ["google.thing"],
        ["first", "second"],
        ["plot"],
        [],
    ]
    assert list(column(tried, "result").values()) == ["pass", "fail", "warn", "fail", "pass"]


@pytest.mark.parametrize(
    ("name", "files", "modules"),
    [
        ("pyyaml", "yaml/__init__.py _yaml/__init__.py", "yaml"),
        ("protobuf", "google/protobuf/__init__.py google/_upb/_message.abi3.so", "google.protobuf"),
        ("backports-lzma", "backports/__init__.py backports/lzma/__init__.py", "backports.lzma"),
        ("setuptools", "setuptools/__init__.py pkg_resources/__init__.py", "setuptools"),
        ("ujson", "ujson.cpython-311-x86_64-linux-gnu.so", "ujson"),
        ("nvidia-cublas-cu12", "nvidia/cublas/lib/libcublas.so ../../bin/x.py", ""),
    ],
)
def test_layouts_of_well_known_packages(db, name, files, modules):
    found = dict(filter(None, map(module_of, files.split())))
    assert main_modules(db, found, [name]) == modules.split()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def is_torch_available(): return False", "is_torch_available() is False"),
        (
            """def is_torch_available(): return True
def __getattr__(name):
    if name != "Trainer": return 1
    try: from torch import absent
    except ImportError as error: raise RuntimeError("Failed to import, look up") from error""",
            "`from transformers import Trainer`: ImportError: cannot import name 'absent'",
        ),
    ],
)
def test_a_lazy_module_is_made_to_load(run, packages, text, words):
    packages.pip("transformers", {"transformers.py": text}, version="4.40.0")
    assert not run("transformers").findings  # without torch, it needs none
    packages.pip("torch", {"torch.py": ""})
    assert words in evidence(run("transformers"))["requirement-fails"]


def test_a_local_project_is_imported_with_its_own_requirements(run, packages, tmp_path):
    folder = tmp_path / "my project"
    write(folder, {"src/mine/__init__.py": ""})
    requires = ["one", "two; extra == 'train'", "three; extra == 'docs'"]
    packages.pip("mine", {"mine.pth": f"{folder}/src"}, requires=requires, address=folder.as_uri())
    for name in ("one", "two", "three"):
        packages.pip(name, {f"{name}.py": ""})
    assert column(run(local={folder: ("train",)}), "modules") == {
        name: [name] for name in ("mine", "one", "two")
    }


def test_conflicts_are_those_that_nothing_settles(db, packages):
    packages.conda("pytorch", version="2.1.0", on_pypi=("torch", "2.1.0.post3", ["absent"]))
    packages.conda("msgpack-python")
    packages.conda("py-opencv")
    packages.pip("numpy", version="2.0.0")
    settled = ["torch==2.1.0", "msgpack", "opencv-python-headless>4", "triton", "nvidia-cudnn-cu12"]
    settled += ["flash-attn", "new; python_version >= '3.9'", "dev; extra == 'dev'", "odd (>=1.*x"]
    packages.pip("user", requires=[*settled, "numpy<2", "old; python_version < '3.9'"])
    conflicts = Dependencies(db, survey(packages.prefix, {})).conflicts({"flash-attn"})
    assert list(map(str, conflicts)) == [
        "user 1.0 requires numpy<2, and 2.0.0 is installed",
        "user 1.0 requires old, which is not installed",
    ]


def test_the_projects_source_is_read_and_not_run(run, packages, tmp_path):
    packages.pip("torch", {"torch/__init__.py": "", "torch/nn.py": ""})
    train = """import os, torch.nn, helper, lib.deep
from torch._six import inf
from torch import nn, gone
import absent
try:
    import apex
except ImportError:
    import fallback
if TYPE_CHECKING:
    import stubs
def later():
    import optional
"""
    root = tmp_path / "repository"
    write(
        root,
        {
            ".git/HEAD": "",
            "train.py": b"\xef\xbb\xbf" + train.replace("\n", "\r\n").encode(),
            "lib/deep.py": f"open({str(tmp_path / 'ran')!r}, 'w')",
            "helper.py": "",
            **dict.fromkeys(["third_party/a.py", "venv/a.py", "tests/a.py"], "import theirs"),
            "venv/pyvenv.cfg": "",
        },
    )
    tried = run(source=root)
    lines = evidence(tried)["entry-point-cannot-start"].splitlines()
    assert [line.partition("`: ")[0] for line in lines] == [
        "train.py:2: `from torch._six import inf",
        "train.py:3: `from torch import gone",
        "train.py:4: nothing provides absent, and envfix does not know its package",
    ]
    assert tried.stage.status == "fail" and not (tmp_path / "ran").exists()
    assert evidence(tried)["source-import-unmet"] == "train.py:12: nothing provides optional"
    write(root, {"train.py": "import torch", "unused.py": "import absent"})
    tried = run(source=root)
    assert (tried.stage.status, [*evidence(tried)]) == ("pass", ["source-import-unmet"])


@given(st.lists(st.sampled_from(["a", "/", ".", "py", ".so", "__init__", "-", "lib"])).map("".join))
def test_any_path_gives_a_module_that_is_only_names(path):
    name, _ = module_of(path) or ("none", False)
    assert all(map(str.isidentifier, name.split(".")))


def test_a_metapackage_is_proved_by_its_namesake_without_its_optional_parts(db, tmp_path):
    packages = Packages(tmp_path / "env")
    packages.conda("gui", depends=["gui-impl", "guibrowser"])
    packages.conda("gui-impl", {"Gui5/__init__.py": ""})
    packages.conda("guibrowser", {"Gui5/Browser.py": "1 / 0"})
    environment = Environment.read(packages.prefix)
    assert modules_to_import(db, environment, environment.named("gui")) == ["Gui5"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"toy/old.py": "print 'hi'", "toy/train.py": "import old"}, "toy/old.py: Python"),
        ({"toy/m.py": "", "toy/train.py": "from . import m"}, "start it with python -m"),
        ({".gitmodules": "  path = other", "toy/train.py": "import theirs"}, "git submodule"),
    ],
)
def test_a_fault_in_the_projects_own_code_stops_its_entry_point(run, tmp_path, files, words):
    write(tmp_path / "clone", {"README.md": "python toy/train.py", **files})
    assert words in evidence(run(source=tmp_path / "clone"))["entry-point-cannot-start"]
