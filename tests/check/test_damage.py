"""`check` and `run` hold an environment against its records and its lock."""

import json
import os
import shutil
import subprocess

import pytest

from envfix import api
from support.cli import envfix
from support.packages import Packages, write

MODULE = 'def f():\n    """What it does."""\n    return 1\n\n\ndef g():\n    return 2\n'


@pytest.fixture
def packages(tmp_path):
    packages = Packages(tmp_path / "env")
    packages.pip("torch", {"torch/version.py": "cuda = None"}, version="2.9.1")
    return packages


def add_with_sizes(packages, name, files):
    packages.pip(name, files)
    rows = (f"{path},sha256=x,{len(content)}\n" for path, content in files.items())
    write(packages.site, {f"{name}-1.0.dist-info/RECORD": "".join(rows)})
    os.utime(packages.site / f"{name}-1.0.dist-info/RECORD", (1, 1))


def check(packages, *lock):
    result = api.check(*lock, prefix=packages.prefix, gpus=0)
    return {each.id: each for each in result.findings if each.cause != "security"}


def test_files_that_a_purge_took_are_missed_in_any_package(packages):
    packages.pip("transformers", {"transformers/a.py": "", "transformers/b.py": ""})
    packages.conda("sympy", {"sympy/core.py": ""}, on_pypi=("sympy", "1.0"))
    for name in ("transformers/a.py", "transformers/b.py", "sympy/core.py"):
        (packages.site / name).unlink()
    finding = check(packages)["files-missing"]
    assert finding.evidence == (
        "transformers 1.0 lacks 2 files, such as transformers/a.py",
        "sympy 1.0 lacks 1 file, such as sympy/core.py",
    )
    assert (finding.severity, "envfix install" in finding.remedy) == ("error", True)


@pytest.mark.parametrize(
    ("content", "is_damage"),
    [("", True), (MODULE[:20], True), (MODULE.partition("\n\n")[0], False), (MODULE * 2, False)],
)
def test_a_truncated_module_is_damage_and_an_edited_one_is_not(packages, content, is_damage):
    add_with_sizes(packages, "tool", {"tool.py": MODULE})
    write(packages.site, {"tool.py": content})
    assert ("files-missing" in check(packages)) == is_damage


def test_a_truncated_library_is_damage_and_a_stripped_one_is_not(packages, tmp_path):
    build = ["cc", "-g", "-shared", "-xc", "-", "-o", tmp_path / "x.so"]
    subprocess.run(build, input=b"int f(void) { return 1; }", check=True)
    add_with_sizes(packages, "tool", {"x.so": (tmp_path / "x.so").read_bytes()})
    subprocess.run(["strip", packages.site / "x.so"], check=True)
    assert not check(packages)
    os.truncate(packages.site / "x.so", 5000)
    evidence = check(packages)["files-missing"].evidence
    assert evidence == ("tool 1.0 has 1 truncated file, such as x.so",)


def test_a_slimmed_image_and_what_pip_uninstalled_are_no_damage(packages):
    spare = ["tool/tests/test_a.py", "tool/__pycache__/a.pyc", "tool/a.pyi", "tool/a.h"]
    packages.pip("tool", dict.fromkeys(spare, ""))
    packages.conda("pillow", {"PIL/Image.py": ""}, on_pypi=("pillow", "1.0"))
    for name in ("tool", "PIL", "pillow-1.0.dist-info"):
        shutil.rmtree(packages.site / name)
    assert not check(packages)


@pytest.mark.slow
def test_run_blames_the_lost_files_and_not_the_versions(packages, no_driver):
    packages.pip("tool", {"tool/__init__.py": "from tool.core import f", "tool/core.py": ""})
    (packages.site / "tool/core.py").unlink()
    report = packages.prefix.with_name("report.json")
    options = ["-p", packages.prefix, "--gpus", "0", "--report", report]
    result = envfix("run", *options, "--", "python", "-c", "import tool", env=no_driver)
    findings = json.loads(report.read_text())["findings"]
    assert (result.code, [each["id"] for each in findings]) == (1, ["files-missing"])
    assert "tool 1.0 lacks 1 file, such as tool/core.py" in result.err
    assert "versions-disagree" not in result.err


def lock_for(packages, *local):
    """The environment's Python and torch, as if envfix had installed them."""
    text = "\n".join(
        [
            "# platform: linux-64",
            "# envfix-lock: 1",
            *(f"# local-1: {entry}" for entry in local),
            "@EXPLICIT",
            f"file:///c/linux-64/python-3.8.20-0.conda#{'a' * 64}",
            f"# pip torch @ file:///w/torch-2.9.1-py3-none-any.whl#sha256={'b' * 64}\n",
        ]
    )
    write(packages.prefix, {"conda-meta/envfix/state.json": json.dumps({"lock_text": text})})
    write(packages.prefix.parent, {"env.lock": text})
    return packages.prefix.parent / "env.lock"


@pytest.mark.parametrize(
    ("entry", "folder"), [("-e .", ""), (".[dev]", ""), ("-e libs/a", "libs/a")]
)
def test_the_locks_own_project_is_no_drift(packages, tmp_path, entry, folder):
    lock = lock_for(packages, entry)
    packages.pip("mine", address=(tmp_path / folder).as_uri())
    assert not check(packages, lock)
    packages.pip("other", address="file:///elsewhere/other")
    assert check(packages, lock)["lock-additions"].evidence == ("other 1.0",)


def test_a_plain_check_sees_what_pip_has_changed(packages):
    lock_for(packages)
    assert not check(packages)
    shutil.rmtree(packages.site / "torch-2.9.1.dist-info")
    packages.pip("torch", {"torch/version.py": "cuda = None"}, version="2.9.0")
    packages.pip("einops")
    found = check(packages)
    assert [(name, each.severity) for name, each in found.items()] == [
        ("lock-drift", "warning"),
        ("lock-additions", "info"),
    ]
    assert "torch 2.9.0 from pip is installed" in found["lock-drift"].evidence[0]
