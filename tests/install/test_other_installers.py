"""Our locks in other people's tools, and theirs in ours."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from envfix.lock.formats import read_lock
from support.cli import REPOSITORY, envfix, environment

pytestmark = pytest.mark.network

CONDA_LOCK = Path(sys.executable).with_name("conda-lock")


@pytest.fixture(scope="module")
def tools(real_env):
    return real_env("--python", "3.12", "micromamba", "conda>=26.7") / "bin"


@pytest.fixture(scope="module")
def locks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locks")
    for name in ("env.lock", "conda-lock.yml"):  # the smallest real stack
        assert (
            envfix(
                "lock", "--gpus", "0", "--torch", "1.6", "--python", "3.6", "-o", folder / name
            ).code
            == 0
        )
    return folder


def run(*command):
    cache = REPOSITORY / ".cache"
    places = {
        "CONDA_PKGS_DIRS": cache / "conda",
        "MAMBA_ROOT_PREFIX": cache / "mamba",
        "CONDA_REGISTER_ENVS": "false",
    }
    if bundle := os.environ.get("SSL_CERT_FILE"):  # conda and micromamba bring their own
        places |= {"CONDA_SSL_VERIFY": bundle, "MAMBA_SSL_VERIFY": bundle}
    done = subprocess.run(command, env=environment(places), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", ["env.lock", "conda-lock.yml"])
@pytest.mark.parametrize("tool", ["envfix", "micromamba", "conda", "conda-lock"])
def test_every_installer_makes_the_same_working_environment(tools, locks, tmp_path, tool, name):
    lock, prefix = locks / name, tmp_path / "env"
    commands = {
        "envfix": [CONDA_LOCK.with_name("envfix"), "install", lock, "-p", prefix],
        "micromamba": [tools / "micromamba", "create", "-y", "-p", prefix, "--file", lock],
        "conda": [tools / "conda", "create", "-y", "-p", prefix, "--file", lock],
        "conda-lock": [CONDA_LOCK, "install", "--conda", tools / "micromamba", "-p", prefix, lock],
    }
    run(*commands[tool])
    expected = {f"{one.name}-{one.version}-{one.build}" for one in read_lock(lock).stack.packages}
    assert {path.stem for path in prefix.glob("conda-meta/*.json")} == expected
    assert (
        run(prefix / "bin/python", "-c", "import torch; print(torch.ones(2).sum().item())")
        == "2.0\n"
    )
    if tool == "envfix":
        exported = tmp_path / "exported.txt"
        exported.write_text(run(tools / "conda", "list", "-p", prefix, "--explicit", "--sha256"))
        assert "already holds" in envfix("install", exported, "-p", prefix).out
