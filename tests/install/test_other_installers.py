"""Our locks in other people's tools, and theirs in ours."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from envfix.lock.formats import read_lock
from support import conda_env
from support.cli import envfix, environment
from support.project import Project
from support.site import SITE

pytestmark = [pytest.mark.heavy, pytest.mark.network, pytest.mark.xdist_group("installers")]

CONDA_LOCK = Path(sys.executable).with_name("conda-lock")


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("tools") / "env"
    conda_env.make(prefix, "micromamba", "conda>=26.7")
    yield prefix / "bin"
    shutil.rmtree(prefix)


@pytest.fixture(scope="module")
def locks(tmp_path_factory, oldest, no_driver):
    """Of a project with a file, so that their headers have the longest keys."""
    project = Project(tmp_path_factory.mktemp("locks"), oldest, no_driver)
    project.publish("tqdm", "1")
    (project.folder / "environment.yml").write_text("dependencies: [tqdm]")
    for name in ("env.lock", "conda-lock.yml"):
        project.run("lock", "--gpus", "0", "-f", "environment.yml", "-o", name)
    return project.folder


def run(*command, cache):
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
@pytest.mark.parametrize("tool", ["conda", "micromamba", "conda-lock"])
def test_every_installer_makes_the_same_working_environment(tools, locks, tmp_path, tool, name):
    lock, prefix = locks / name, tmp_path / "env"
    commands = {
        "micromamba": [tools / "micromamba", "create", "-y", "-p", prefix, "--file", lock],
        "conda": [tools / "conda", "create", "-y", "-p", prefix, "--file", lock],
        "conda-lock": [CONDA_LOCK, "install", "--conda", tools / "micromamba", "-p", prefix, lock],
    }
    run(*commands[tool], cache=tmp_path)
    expected = {f"{one.name}-{one.version}-{one.build}" for one in read_lock(lock).stack.packages}
    assert {path.stem for path in prefix.glob("conda-meta/*.json")} == expected
    assert (
        run(
            prefix / "bin/python",
            "-c",
            "import torch; print(torch.ones(2).sum().item())",
            cache=tmp_path,
        )
        == "2.0\n"
    )
    # envfix finds nothing to change in it, and so it holds the very files that envfix would.
    assert "already holds" in envfix("install", lock, "-p", prefix).out


def test_conda_reads_an_environment_of_ours(tools, oldest, tmp_path):
    exported = tmp_path / "exported.txt"
    exported.write_text(
        run(tools / "conda", "list", "-p", oldest, "--explicit", "--sha256", cache=tmp_path)
    )
    assert read_lock(exported).digest == read_lock(oldest.with_suffix(".lock")).digest


@pytest.mark.parametrize("tool", ["conda", "micromamba"])
def test_another_tool_removes_one_package_and_all_of_it_and_undo_keeps_what_it_added(
    tools, site, tmp_path, tool
):
    def use(command, name):
        channel = ["--override-channels", "-c", site.channel.folder.as_uri()]
        options = channel if command == "install" or tool == "conda" else []
        run(tools / tool, command, "-y", "-p", site.prefix, *options, name, cache=tmp_path)

    site.prefix, add = tmp_path / "env", site.channel.add
    lines = [
        add("python", "3.11.9", files={"bin/python": f'#!/bin/sh\nexec {sys.executable} "$@"'}),
        add("pytorch", "2.9"),
        add("tqdm", "4", files={f"{SITE}/tqdm/__init__.py": ""}),
    ]
    add("metrics", "1", depends=["pytorch"])
    add("mine", "1")
    site.install(site.lock(*lines, site.tool("1")))
    site.install(site.lock(*lines, site.tool("2")))
    use("install", "metrics")
    use("remove", "metrics")
    assert (site.prefix / "share/pytorch").exists()
    use("remove", "tqdm")
    assert not (site.prefix / SITE / "tqdm").exists()
    use("install", "mine")
    assert site.undo().code == 0
    assert (site.says()[0], (site.prefix / "share/mine").read_text()) == ("1", "1")
