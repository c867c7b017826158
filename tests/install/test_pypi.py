"""Installing the PyPI half, on a real Python."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from envfix.install.pypi import stage_source
from envfix.knowledge import database
from support.channel import WheelIndex, serving, source_tree
from support.cli import envfix

pytestmark = pytest.mark.network


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    index = WheelIndex(root / "pypi")
    for name, version in (
        ("torch", "2.2.2"),
        ("torch", "2.5.1"),
        ("numpy", "1.26.4"),
        ("tool", "1.0"),
        ("other", "1.0"),
        ("pip", "24.0"),
    ):
        index.add(name, version)
    index.add_source(
        "fused", "1.0", source_tree(root / "fused", "fused", "import torch"), static=True
    )
    for version in ("68.0", "80.0"):
        index.add("setuptools", version)
    for name, first_line, requires in [
        ("declares", "import torch; assert torch.VERSION == '2.2.2'", "torch"),
        ("ancient", "import setuptools; assert setuptools.VERSION == '68.0'", "setuptools"),
    ]:
        index.add_source(name, "1.0", source_tree(root / name, name, first_line, [requires]), True)
    with serving(root) as server:
        server.password = b"me:hunter2"
        address = server.url.replace("//", "//me:hunter2@") + "/pypi"
        server.env = {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "PIP_INDEX_URL": address}
        yield server


@pytest.mark.heavy
def test_a_project_from_lock_to_update(site, tmp_path, no_driver):
    env, prefix = site.env | no_driver, tmp_path / "env"

    def lock(text, output):
        (tmp_path / "requirements.txt").write_text(text)
        target = ["--gpu-model", "A100", "--driver", "535", "--python", "3.11"]
        assert (
            envfix(
                "lock", "-f", "requirements.txt", *target, "-o", output, cwd=tmp_path, env=env
            ).code
            == 0
        )
        return tmp_path / output

    def imports(*names):
        return (
            subprocess.run(
                [prefix / "bin/python", "-c", f"import {', '.join(names)}"], cwd="/"
            ).returncode
            == 0
        )

    source_tree(tmp_path / "mine", "mine")
    first = lock("torch==2.2.2\ntool\nfused\ndeclares\nancient\n-e ./mine\n", "env.lock")
    assert "# local-1: -e ./mine\n" in first.read_text()
    assert envfix("install", first, "-p", prefix, env=env).code == 0
    assert imports("torch", "tool", "fused", "declares", "ancient", "mine")
    assert "already holds" in envfix("install", first, "-p", prefix, env=env).out
    assert (
        subprocess.run(
            [Path(sys.executable).with_name("uv"), "pip", "check", "-q", "-p", prefix]
        ).returncode
        == 0
    )

    second = lock("torch==2.2.2\nother\n", "conda-lock.yml")
    tampered = tmp_path / "tampered.lock"
    tampered.write_text(re.sub(r"\w{8}(?=\n# end of lock)", "0" * 8, first.read_text()))
    failures = [envfix("install", tampered, "-p", prefix, env=env)]
    for fault in (500, 401, "cut"):
        site.faults["other-1.0"] = fault
        failures.append(envfix("install", second, "-p", prefix, env=env))
    assert [(one.code, site.url in one.err, "hunter2" in one.err) for one in failures] == [
        (3, True, False)
    ] * 4
    assert imports("tool")

    site.faults.clear()
    assert envfix("install", second, "-p", prefix, env=env).code == 0
    assert imports("torch", "other")
    assert not imports("tool")
    site.requests.clear()
    assert envfix("install", second, "-p", tmp_path / "again", "--offline", env=env).code == 0
    assert not site.requests


def test_a_build_that_imports_pip_gets_it_beside_its_own_tools(site, tmp_path, monkeypatch):
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    first_line = "import pip, setuptools; assert setuptools.VERSION == '68.0'"
    tree = source_tree(tmp_path / "old", "old", first_line, ["setuptools"])
    staging = tmp_path / "staging"
    stage_source(
        database.current().ecosystem,
        "old",
        tree.as_uri(),
        staging,
        Path(sys.executable),
        numpy=None,
        offline=False,
    )
    assert [path.name for path in staging.rglob("site-packages/*.py")] == ["old.py"]
