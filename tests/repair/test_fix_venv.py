"""`fix` on a venv of made-up wheels, with real uv and real imports, and no burn-in."""

import base64
import hashlib
import subprocess
import sys
from pathlib import Path

import pytest

from support import without_burn_in
from support.channel import WheelIndex
from support.cli import envfix

pytestmark = pytest.mark.slow

UV = Path(sys.executable).with_name("uv")


class Venv:
    def __init__(self, root, no_driver):
        self.prefix, self.index = root / "venv", WheelIndex(root / "index")
        self.env = no_driver | {
            "UV_DEFAULT_INDEX": self.index.folder.as_uri(),
            "ENVFIX_CACHE_DIR": root / "cache",
            "TMPDIR": root,
        }
        self.index.add("torch", "2.6.0")

    def install(self, *specs):
        subprocess.run([UV, "venv", "-q", "--python", sys.executable, self.prefix], check=True)
        pip = [UV, "pip", "install", "-q", "--no-cache", "--python", self.prefix / "bin/python"]
        index = ["--default-index", self.index.folder.as_uri()]
        subprocess.run([*pip, "--no-deps", *index, *specs], check=True)
        (self.site,) = self.prefix.glob("lib/python*/site-packages")
        for name, version in self.versions().items():  # the made-up wheels list no files
            data = (self.site / f"{name}.py").read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record = self.site / f"{name}-{version}.dist-info/RECORD"
            others = [line for line in record.read_text().splitlines() if "-info/" in line]
            record.write_text("\n".join([f"{name}.py,sha256={digest},{len(data)}", *others, ""]))

    def fix(self):
        arguments = ["fix", "-p", self.prefix, "--gpus=0", "--yes", "--json"]
        return envfix(*arguments, env=self.env, **without_burn_in.COMMAND)

    def versions(self):
        return dict(path.stem.split("-") for path in self.site.glob("*.dist-info"))


@pytest.fixture
def venv(tmp_path, no_driver):
    return Venv(tmp_path, no_driver)


def test_a_move_out_of_an_advisorys_range_is_taken_back_if_the_import_fails_as_before(venv):
    for version in ("1.26.4", "2.0.2"):
        venv.index.add("numpy", version)
    venv.index.add("torch", "2.1.2")
    abi = (
        "raise RuntimeError('A module that was compiled using NumPy 1.x cannot be run in NumPy 2')"
    )
    venv.index.add("app", "1", ["torch"], code=abi)
    venv.install("torch==2.1.2", "numpy==2.0.2", "app")
    result = venv.fix()
    assert "-> 1.26.4" in result.err
    assert (result.json["outcome"], venv.versions()["numpy"]) == ("taken-back", "2.0.2")


def test_a_later_round_that_finds_no_repair_ends_with_a_report(venv):
    """The index loses numpy and torch while the first repair is being proved."""
    for version in ("1.26.4", "2.0.2"):
        venv.index.add("numpy", version)
    venv.index.add("torch", "2.1.2")
    code = f"""import numpy, pathlib
if numpy.VERSION == "1.26.4":
    for page in pathlib.Path("{venv.index.folder}").glob("*/index.html"):
        page.write_text("")
    import six"""
    venv.index.add("app", "1", ["torch"], code=code)
    venv.install("torch==2.1.2", "numpy==2.0.2", "app")
    result = venv.fix()
    assert "NoRepair" not in result.err
    assert (result.json["outcome"], venv.versions()["numpy"]) == ("taken-back", "2.0.2")


@pytest.fixture
def app(venv):
    """It needs the end of `lib`, whose older release would do too."""
    venv.index.add("lib", "1", uploaded="2020-01-01", code="def last(): pass")
    venv.index.add("lib", "2", uploaded="2024-01-01", code="def last(): pass")
    venv.index.add("app", "1", ["lib"], uploaded="2020-06-01", code="from lib import last")
    venv.install("torch", "app", "lib==2")
    return venv.site / "lib.py"


@pytest.mark.parametrize(
    "damage", [lambda text: text[:14], lambda text: text.replace("last", "lost")]
)
def test_a_damaged_file_is_restored_before_any_version_moves(venv, app, damage):
    whole = app.read_text()
    app.write_text(damage(whole))
    result = venv.fix()
    assert (result.code, result.json["outcome"]) == (0, "repaired"), result.err
    assert (venv.versions()["lib"], app.read_text()) == ("2", whole)


def test_an_edit_stays_if_it_is_not_what_breaks_the_import(venv):
    venv.index.add("lib", "1")
    venv.index.add("app", "1", ["lib"], code="raise ValueError")
    venv.install("torch", "app", "lib")
    edited = (venv.site / "lib.py").read_text() + "PATCHED = True"
    (venv.site / "lib.py").write_text(edited)
    assert venv.fix().code == 1
    assert (venv.site / "lib.py").read_text() == edited
