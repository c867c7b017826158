"""`fix` on a venv of made-up wheels, with real uv and real imports, and no burn-in."""

import base64
import hashlib
import shlex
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

    def fix(self, *more):
        arguments = ["fix", "-p", self.prefix, "--gpus=0", "--yes", "--json", *more]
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


def python(code):
    return shlex.join(["python", "-c", code])


@pytest.fixture
def clash(venv):
    """`app.train()` passes an argument that `engine` has dropped in 4.1, and `app` in 1.2."""
    for minor in range(9):
        arguments = "self, speed=0" if minor == 0 else "self"
        code = f"class Engine:\n    def __init__({arguments}): pass"
        venv.index.add(
            "engine", f"4.{minor}", uploaded=f"202{minor // 2}-0{minor + 1}-01", code=code
        )
    for minor in range(6):
        code = f"import engine\ndef train(): engine.Engine({'speed=1' * (minor < 2)})"
        venv.index.add("app", f"1.{minor}", ["engine"], uploaded=f"202{minor}-02-01", code=code)
    venv.install("torch", "engine==4.8", "app==1.0")
    return venv


def test_the_users_line_chooses_the_nearest_release_of_either_package(clash):
    assert clash.fix().json["outcome"] == "unchanged"
    line = python("import app; app.train()")
    planned = clash.fix("--smoke", line, "--dry-run").json
    assert (planned["outcome"], clash.versions()["app"]) == ("planned", "1.0")
    report = clash.fix("--smoke", line).json
    assert (report["outcome"], report["verdict"]) == ("repaired", "pass")
    assert (report["stages"][-1]["name"], report["stages"][-1]["status"]) == ("smoke", "pass")
    assert clash.versions() == {"torch": "2.6.0", "engine": "4.8", "app": "1.2"}
    assert not list(clash.prefix.parent.glob("envfix-trial-*"))


def test_a_line_that_uses_a_library_as_it_once_was_takes_that_library_back(clash):
    report = clash.fix("--smoke", python("import engine; engine.Engine(speed=1)")).json
    assert (report["verdict"], clash.versions()["engine"]) == ("pass", "4.0")


@pytest.mark.parametrize("line", ["false", python("{}['mine']"), python("import app; app.never")])
def test_a_line_that_no_release_mends_changes_nothing_and_fails(clash, line):
    before, result = clash.versions(), clash.fix("--smoke", line)
    assert (result.code, result.json["verdict"], clash.versions()) == (1, "fail", before)
    assert [each["id"] for each in result.json["findings"]] == ["smoke-failed"]


def test_a_line_that_fails_only_once_changes_nothing(clash, tmp_path):
    ran = shlex.quote(str(tmp_path / "ran"))
    line = f"test -e {ran} || (touch {ran}; {python('import app; app.train()')})"
    report = clash.fix("--smoke", line).json
    assert (report["outcome"], report["verdict"]) == ("unchanged", "fail")
    assert [each["id"] for each in report["findings"]] == ["smoke-not-repeatable"]


def test_two_faults_in_one_line_that_sets_its_own_path_are_both_mended(venv):
    for name in ("one", "two"):
        venv.index.add(name, "1.0", code="old = 1")
        venv.index.add(name, "1.1")
    venv.install("torch", "one", "two")
    result = venv.fix("--smoke", f"PYTHONPATH=. {python('import one, two; one.old; two.old')}")
    assert (result.code, venv.versions()["one"], venv.versions()["two"]) == (0, "1.0", "1.0")


def test_no_secret_of_the_line_or_of_its_error_is_shown(clash):
    token = "hf_" + "a1" * 17
    result = clash.fix("--smoke", python(f"raise OSError('token={token}')") + " --key hunter2")
    assert "OSError" in result.out
    assert token not in result.out + result.err and "hunter2" not in result.out + result.err


@pytest.mark.parametrize(
    "error",
    [
        "ImportError: cannot import name 'old' from 'lib' (/content/lib.py)",
        "AttributeError: module 'lib' has no attribute 'old'",
    ],
)
def test_a_notebooks_missing_name_is_repeated(venv, tmp_path, error):
    venv.index.add("lib", "1.0", code="old = 1")
    venv.index.add("lib", "1.1")
    venv.install("torch", "lib")
    log = tmp_path / "pasted.txt"
    log.write_text(f"Traceback (most recent call last)\nCell In[3], line 1\n----> 1 ...\n\n{error}")
    assert (venv.fix("--log", log).json["verdict"], venv.versions()["lib"]) == ("pass", "1.0")


def logged(venv, code, change=lambda text: text):
    script, log = venv.prefix.with_name("train.py"), venv.prefix.with_name("job.log")
    script.write_text(code)
    done = subprocess.run([venv.prefix / "bin/python", script], capture_output=True, text=True)
    log.write_bytes(change(done.stderr).encode())
    return log


def as_saved(text):
    lines = ["$ python train.py", *(f"[rank0]: {line}" for line in text.splitlines())]
    return "\ufeff" + "\r\n".join(lines)


def test_diagnose_offers_to_repair_from_a_log_and_its_import_becomes_the_proof(venv):
    for version, code in (("2.0", "Old = 1"), ("2.1", "Old = 1"), ("2.2", ""), ("2.3", "")):
        venv.index.add("lib", version, code=code)
    venv.install("torch", "lib==2.3")
    ran = venv.prefix.with_name("ran")
    log = logged(venv, f"from lib import Old; open({str(ran)!r}, 'w')", as_saved)
    finding = envfix("diagnose", log, "-p", venv.prefix, "--json").json["findings"][0]
    assert finding["command"] == f"envfix fix -p {venv.prefix} --log {log}"
    assert (venv.fix("--log", log).json["verdict"], venv.versions()["lib"]) == ("pass", "2.1")
    assert not ran.exists()
    assert venv.fix("--log", log).json["verdict"] == "warn"  # there is nothing left to repeat


def test_a_log_whose_failure_cannot_be_repeated_is_no_pass(clash):
    log = logged(clash, "import app\napp.train()")
    result = clash.fix("--log", log)
    assert (result.code, result.json["findings"][0]["id"]) == (1, "failure-not-repeated")
    log.write_text("Killed")
    result = clash.fix("--log", log)
    assert (result.code, "no Python traceback" in result.err) == (2, True)


def test_a_measured_clash_is_mended(venv):
    for version in ("4.20.0", "4.30.2", "4.39.3", "4.43.0"):
        venv.index.add("transformers", version)
    venv.index.add("peft", "0.14.0", ["transformers"])
    venv.install("torch==2.6.0", "transformers==4.30.2", "peft==0.14.0")
    result = venv.fix()
    assert venv.versions()["transformers"] == "4.43.0", result.err
