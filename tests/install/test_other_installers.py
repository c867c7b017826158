"""Our locks in other people's tools, and theirs in ours."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rattler import package_streaming

from envfix.files import cache_dir
from envfix.lock.formats import read_lock
from support import conda_env
from support.cli import REPOSITORY, envfix, environment

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("installers")]

CONDA_LOCK = Path(sys.executable).with_name("conda-lock")
CONDA_CACHE = REPOSITORY / ".cache/conda"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("tools") / "env"
    conda_env.make(prefix, "micromamba", "conda>=26.7")
    yield prefix / "bin"
    shutil.rmtree(prefix)


@pytest.fixture(scope="module")
def locks(tmp_path_factory, oldest):
    folder = tmp_path_factory.mktemp("locks")
    for name in ("env.lock", "conda-lock.yml"):  # the smallest real stack
        assert (
            envfix(
                "lock", "--gpus", "0", "--torch", "1.6", "--python", "3.6", "-o", folder / name
            ).code
            == 0
        )
    lend(oldest, "mkl")
    return folder


def lend(prefix, name):
    """Unpacks a package of envfix's cache into conda's.

    MKL is two thirds of the download, and bzip2. conda fetches and checks all the others itself.
    """
    (record,) = prefix.glob(f"conda-meta/{name}-[0-9]*.json")
    (archive,) = cache_dir().glob(f"archives/*/{record.stem}.tar.bz2")
    lent = CONDA_CACHE / record.stem
    if not lent.exists():
        package_streaming.extract_tar_bz2(str(archive), str(lent))
        known = json.loads(record.read_text())
        wanted = {key: known[key] for key in ("url", "fn", "channel", "size", "sha256", "md5")}
        index = json.loads((lent / "info/index.json").read_text())
        (lent / "info/repodata_record.json").write_text(json.dumps(index | wanted))


def run(*command):
    places = {
        "CONDA_PKGS_DIRS": CONDA_CACHE,
        "MAMBA_ROOT_PREFIX": CONDA_CACHE.with_name("mamba"),
        "CONDA_REGISTER_ENVS": "false",
    }
    if bundle := os.environ.get("SSL_CERT_FILE"):  # conda and micromamba bring their own
        places |= {"CONDA_SSL_VERIFY": bundle, "MAMBA_SSL_VERIFY": bundle}
    done = subprocess.run(command, env=environment(places), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# conda goes first: micromamba takes packages from its cache, but not the other way round.
@pytest.mark.parametrize("name", ["env.lock", "conda-lock.yml"])
@pytest.mark.parametrize("tool", ["conda", "micromamba", "conda-lock"])
def test_every_installer_makes_the_same_working_environment(tools, locks, tmp_path, tool, name):
    lock, prefix = locks / name, tmp_path / "env"
    commands = {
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
    # envfix finds nothing to change in it, and so it holds the very files that envfix would.
    assert "already holds" in envfix("install", lock, "-p", prefix).out


def test_conda_reads_an_environment_of_ours(tools, oldest, tmp_path):
    exported = tmp_path / "exported.txt"
    exported.write_text(run(tools / "conda", "list", "-p", oldest, "--explicit", "--sha256"))
    assert read_lock(exported).digest == read_lock(oldest.with_suffix(".lock")).digest
