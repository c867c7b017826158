"""`check` reports an import between installed packages only if it is sure to fail."""

import os
import random
import subprocess
import sys

import pytest

from envfix import api
from envfix.check.broken_imports import broken_imports
from envfix.check.module_source import SourceTree
from envfix.environment.survey import survey
from support.packages import Packages, write

ASKS = "from lib.mod import gone\n"
LAZY = "import sys\nsys.modules[__name__] = _LazyModule(__name__, define_import_structure())\n"


def install(folder, files):
    packages = Packages(folder / "env")
    files = {"app/__init__.py": ASKS, "lib/__init__.py": "", "lib/mod.py": "here = 1\n"} | files
    of_lib = {path: text for path, text in files.items() if path.startswith("lib")}
    packages.pip("lib", of_lib, version="2.0")
    packages.pip("app", {path: files[path] for path in files.keys() - of_lib}, requires=["lib"])
    return packages


@pytest.fixture
def found(db, tmp_path):
    return lambda files: broken_imports(db, survey(install(tmp_path, files).prefix, {}))


def findings(packages):
    return {each.id: each for each in api.check(prefix=packages.prefix, gpus=0).findings}


def test_the_finding_names_both_packages_and_the_line_until_it_is_mended(tmp_path):
    part = '"""\nimport lib.absent\n\n"""\nfrom lib.mod import (  # )\n  here,\n  gone as g,\n)\n'
    packages = install(tmp_path, {"app/__init__.py": "from . import part", "app/part.py": part})
    finding = findings(packages)["import-will-fail"]
    assert finding.evidence == (
        "app 1.0 imports gone from lib.mod (app/part.py:5), which lib 2.0 does not have",
    )
    assert finding.severity == "error"
    assert finding.command == f"envfix fix -p {packages.prefix} --gpus 0"
    write(packages.site, {"app/part.py": "from lib.mod import here"})
    assert "import-will-fail" not in findings(packages)


def test_a_lost_file_is_not_blamed_on_the_version(tmp_path):
    packages = install(tmp_path, {"app/__init__.py": "import lib.mod"})
    (packages.site / "lib/mod.py").unlink()
    assert findings(packages).keys() & {"files-missing", "import-will-fail"} == {"files-missing"}


def test_no_source_is_read_again_until_one_changes(db, tmp_path, monkeypatch):
    packages = install(tmp_path, {"app/__init__.py": "import lib.new"})
    os.utime(packages.site / "lib", (1, 1))
    lines = broken_imports(db, survey(packages.prefix, {}))
    assert "imports the module lib.new" in lines[0]
    with monkeypatch.context() as patch:
        patch.delattr(SourceTree, "text")
        assert broken_imports(db, survey(packages.prefix, {})) == lines
    write(packages.site, {"lib/new.py": ""})
    assert not broken_imports(db, survey(packages.prefix, {}))


@pytest.mark.parametrize(("requires", "is_found"), [([], False), (["torch"], True)])
def test_a_package_that_another_needs_counts_only_if_it_needs_torch(
    db, tmp_path, requires, is_found
):
    packages = install(tmp_path, {"app/__init__.py": ""})
    packages.pip("top", {"top.py": ""}, requires=["middle"])
    packages.pip("middle", {"middle.py": ASKS}, requires=requires)
    assert bool(broken_imports(db, survey(packages.prefix, {}))) == is_found


def test_a_package_from_outside_is_not_judged(db, tmp_path):
    packages = install(tmp_path, {})
    write(tmp_path / "other", {"lib/__init__.py": ""})
    assert not broken_imports(db, survey(packages.prefix, {"PYTHONPATH": f"{tmp_path}/other"}))


FOLDER_IMPORT = """
names = [osp.splitext(osp.basename(v))[0] for v in scandir(folder) if v.endswith('_dataset.py')]
# all of them
_modules = [importlib.import_module(f'app.{name}') for name in names]
"""


@pytest.mark.parametrize(
    "files",
    [
        {"app/__init__.py": "from lib.gone import thing"},
        {"app/__init__.py": "import os, lib.gone.deeper as x"},
        {"app/__init__.py": "from lib.mod \\\n    import here, \\\n    gone"},
        {"app/__init__.py": "import app.a.b", "app/a/__init__.py": ASKS, "app/a/b.py": ""},
        {"app/__init__.py": FOLDER_IMPORT, "app/a_dataset.py": ASKS},
        {"lib/mod.py": "from .base import *", "lib/base.py": "gone_too = 1"},
        {"lib/mod.py": "log = getLogger(__name__)\nclass A:\n    def __getattr__(self, name): ..."},
        {"app/__init__.py": "from lib import Gone", "lib/__init__.py": LAZY},
    ],
)
def test_what_is_sure_is_found(found, files):
    assert len(found(files)) == 1


@pytest.mark.parametrize(
    "files",
    [
        {"app/__init__.py": "import absent"},
        {"app/__init__.py": "from lib.mod import __file__"},
        {"app/__init__.py": FOLDER_IMPORT, "app/other.py": ASKS},
        {"app/__init__.py": f"import sys\nsys.path.insert(0, VENDORED)\n{ASKS}"},
        {"app/__init__.py": "from json.tool import gone", "json/__init__.py": ""},
        {"app/__init__.py": "from lib.space.mod import gone", "lib/space/mod.py": ""},
        {"app/__init__.py": "import lib.gone", "lib/__init__.py": "__path__ += [OTHER]"},
        {"app/__init__.py": "import lib.gone", "lib/__init__.py": "sys.meta_path.append(finder)"},
        {"lib/mod.cpython-38-x86_64-linux-gnu.so": ""},
        {"lib/_native.abi3.so": "\0gone\0"},
        {"lib/mod.py": "from os.path import *"},
        {"lib/mod.py": "register_old_names(__name__)"},
        {"sitecustomize.py": "import lib.mod\nlib.mod.gone = 1"},
        {"a.pth": "import shim", "shim.py": "import lib.mod\nlib.mod.gone = 1"},
        {"app/__init__.py": "from lib import A", "lib/__init__.py": LAZY, "lib/b.py": "class A:"},
        {
            "app/__init__.py": "from lib import BertTokenizerFast",
            "lib/__init__.py": LAZY,
            "lib/lazy.py": 'class _LazyModule:\n    if name.endswith("TokenizerFast"):',
        },
    ],
)
def test_doubt_means_silence(found, files):
    assert not found(files)


IMPORTS = [
    "from lib.mod import here",
    "from lib.mod import gone",
    "import lib.gone",
    "from lib import gone",
    "from lib import mod",
    "from lib.mod import *",
    "import app.a",
    "from . import a",
    "from . import b",
    "import app.sub.c",
    "from .sub import c",
    "import app.b",
]
SETTINGS = [
    *["{}"] * 8,
    "try:\n    {}\nexcept ImportError:\n    pass",
    "if False:\n    {}",
    "def f():\n    {}",
    "'''\n{}\n'''",
    "# {}",
    'x = "\\\n{}"',
    "if False: {}",
    "import contextlib\nwith contextlib.suppress(ImportError):\n    {}",
]
SHIMS = [
    "import lib.mod\nlib.mod.gone = 1",
    "import lib.mod as m\nsetattr(m, 'gone', 1)",
    "import sys\nsys.modules['lib.gone'] = sys",
    "import sys\nsys.modules['app.a'] = sys",
    "a = b = c = None",
]
DEFINITIONS = [
    *[""] * 8,
    "gone = 1",
    "def __getattr__(name):\n    return 1",
    "globals()['go' + 'ne'] = 1",
    "from lib.base import *",
    "exec('go' + 'ne = 1')",
    "import sys\nsetattr(sys.modules[__name__], 'go' + 'ne', 1)",
    "import sys\nsys.modules['lib.go' + 'ne'] = sys",
]


def random_files(chance):
    def statement(path):
        if chance.random() < 0.1:
            return chance.choice(SHIMS)
        fitting = [each for each in IMPORTS if "/sub/" not in path or "from ." not in each]
        return chance.choice(SETTINGS).format(chance.choice(fitting))

    paths = ["app/__init__.py", "app/a.py", "app/b.py", "app/sub/__init__.py", "app/sub/c.py"]
    return {path: "\n".join(statement(path) for _ in range(3)) for path in paths} | {
        "lib/__init__.py": chance.choice(DEFINITIONS),
        "lib/mod.py": f"here = 1\n{chance.choice(DEFINITIONS)}",
        "lib/base.py": chance.choice(["", "gone = 1"]),
    }


@pytest.mark.slow
def test_no_alarm_is_raised_where_python_can_import(db, tmp_path):
    seeds, alarms = int(os.environ.get("ENVFIX_TEST_SEEDS", "150")), 0
    for seed in range(seeds):
        files = random_files(random.Random(seed))
        packages = install(tmp_path / str(seed), files)
        if lines := broken_imports(db, survey(packages.prefix, {})):
            alarms += 1
            command = [sys.executable, "-S", "-c", "import app"]
            real = subprocess.run(command, cwd=packages.site, capture_output=True, check=False)
            assert real.returncode, (seed, lines, files)
    assert alarms > seeds // 10
