"""`add`, `remove`, `update`, `undo`, `diff` and a bare `up`, on a local channel."""

import os
import pty
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from envfix.install.cache import archive_of
from envfix.lock.formats import read_lock
from support.channel import WheelIndex, source_tree
from support.cli import envfix
from support.project import SITE, Project

pytestmark = [pytest.mark.network, pytest.mark.heavy]

BREAKS_PYTHON = {"etc/conda/activate.d/bad.sh": "export PYTHONHOME=/nowhere"}


@pytest.fixture
def project(tmp_path, oldest, no_driver):
    project = Project(tmp_path, oldest, no_driver)
    project.burns_in = False
    for name in ("tqdm", "einops", "wandb"):
        project.publish(name, "1")
    return project


def install(project, *specs):
    """As `up`, but without the time of a burn-in."""
    project.run("lock", *specs, "-o", "env.lock")
    project.run("install", "env.lock", "-p", "env")


def stages_run(result):
    return [stage["name"] for stage in result.json["stages"] if stage["status"] != "not run"]


def test_each_command_moves_as_little_as_it_can_and_reruns_only_what_it_can_affect(project):
    project.burns_in = True
    project.publish("lib", "1")
    project.publish("einops", "2", ["lib"])
    project.run("up", "tqdm", "wandb")
    for name in ("tqdm", "wandb"):
        project.publish(name, "2")

    added = project.run("add", "einops", "--json")
    assert project.programs() == {"tqdm": "1", "wandb": "1", "einops": "2", "lib": "1"}
    assert "  + einops 2\n" in added.err
    assert [package["name"] for package in added.json["changes"]["added"]] == ["einops", "lib"]
    assert stages_run(added) == []

    assert "~ tqdm 1 -> 2" in project.run("update", "tqdm").err
    assert "tqdm stays at 2: no newer version fits" in project.run("update", "tqdm").err
    project.run("remove", "einops")
    assert project.programs() == {"tqdm": "2", "wandb": "1"}
    project.run("update")
    assert project.programs() == {"tqdm": "2", "wandb": "2"}
    assert (
        project.run("diff", ".envfix/env.lock.previous", "env").out == "~ wandb 1 -> 2\n1 moved\n"
    )

    project.publish("tqdm", "3", **{f"{SITE}/tqdm.py": ""})  # torch looks for this module
    assert "ddp" in stages_run(project.run("update", "tqdm", "--json"))


def test_a_change_that_fails_its_burn_in_is_taken_back(project):
    project.burns_in = True
    project.publish("bad", "1", **BREAKS_PYTHON)
    install(project, "tqdm")
    before = project.lock.read_text()
    result = project.run("add", "bad", "--json", code=1)
    assert result.json["taken_back"]
    assert (project.lock.read_text(), project.programs()) == (before, {"tqdm": "1"})
    assert {path.name for path in project.folder.iterdir()} == {"env", "env.lock", ".envfix"}
    assert [path.name for path in project.folder.glob(".envfix/*")] == [".gitignore"]

    hint = project.run("add", "bad", code=1).out.partition("to install it unproven: ")[2]
    project.paste(hint.splitlines()[0])
    assert project.programs() == {"tqdm": "1", "bad": "1"}


def test_a_failed_download_leaves_the_lock(project):
    install(project, "tqdm")
    before = project.lock.read_text()
    (project.channel.folder / "linux-64/einops-1-0.tar.bz2").unlink()
    project.run("up", "einops", code=3)
    assert (project.lock.read_text(), project.programs()) == (before, {"tqdm": "1"})


def test_a_bare_up_installs_a_colleagues_gpu_lock_and_repairs_what_a_purge_took(project):
    project.channel.add("cuda-version", "10.2")
    project.publish_torch("cuda102_py36_h0_1", ["cuda-version 10.2.*"])
    project.run("lock", "tqdm", "wandb", "--gpu-model", "V100", "--driver", "470", "-o", "env.lock")
    before = project.lock.read_text()
    project.run("install", "env.lock", "-p", "env")
    (project.prefix / "bin/tqdm").unlink()
    (project.prefix / "bin/wandb").write_text("#!/bin/sh\necho patched")

    result = project.run("up")
    assert project.lock.read_text() == before
    assert project.programs() == {"tqdm": "1", "wandb": "patched"}
    assert "Left as you changed them: wandb 1" in result.err
    assert "not proven on GPUs" in result.out


@pytest.mark.parametrize(("answer", "code"), [("n", 1), ("", 1), ("y", 0)])
@pytest.mark.parametrize("command", ["lock", "install"])
def test_on_a_terminal_it_asks_before_a_named_package_goes(project, command, answer, code):
    project.run("lock", "einops", "-o", "other.lock")
    install(project, "tqdm", "wandb")
    arguments = ["other.lock", "-p", "env"]
    if command == "lock":
        arguments = ["einops", "--forget", "packages", "-o", "env.lock"]
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    with project.start(command, *arguments, stdin=theirs, stderr=theirs, stdout=-1) as process:
        os.close(theirs)
        shown = read_to_the_end(ours)
    assert process.returncode == code
    assert b"tqdm, wandb" in shown and b"Go on? [y/N]" in shown
    has_tqdm = "tqdm" in (project.lock.read_text() if command == "lock" else project.programs())
    assert has_tqdm == bool(code)


def read_to_the_end(terminal):
    data = b""
    try:
        while chunk := os.read(terminal, 4096):
            data += chunk
    except OSError:  # how Linux says that the other side has closed
        pass
    os.close(terminal)
    return data


def test_up_with_other_packages_says_what_goes_and_undo_brings_it_back(project):
    install(project, "tqdm", "wandb")
    before = project.lock.read_text()
    result = project.run("up", "einops", "--forget", "all")
    assert "  - wandb 1\n" in result.err
    assert "this removes tqdm, wandb" in result.err
    project.run("undo")
    assert (project.lock.read_text(), project.programs()) == (before, {"tqdm": "1", "wandb": "1"})
    project.run("undo")
    assert project.programs() == {"einops": "1"}


def test_undo_takes_back_only_what_changed_last(project):
    assert "no earlier state" in project.run("undo", code=2).err
    install(project, "tqdm")
    before = project.lock.read_text()
    project.run("lock", "einops", "-o", "env.lock")
    project.run("undo")
    assert (project.lock.read_text(), project.programs()) == (before, {"tqdm": "1"})

    project.run("lock", "wandb", "-o", "other.lock")
    project.run("install", "other.lock", "-p", "env")
    project.run("undo")
    assert (project.lock.read_text(), project.programs()) == (before, {"tqdm": "1"})


def test_lock_overwrites_only_locks_and_keeps_another_tools(project):
    (project.folder / "environment.yml").write_text("dependencies: [tqdm]\n")
    assert "is not a lock" in project.run("lock", "-o", "environment.yml", code=2).err
    assert (project.folder / "environment.yml").read_text() == "dependencies: [tqdm]\n"

    foreign = f"@EXPLICIT\n{project.channel.add('samtools', '1.9')}\n"
    project.lock.write_text(foreign)
    project.lock.chmod(0o600)
    assert "- samtools 1.9" in project.run("lock", "-o", "env.lock").err
    kept = project.folder / "env.lock.before-envfix"
    assert (kept.read_text(), kept.stat().st_mode & 0o777) == (foreign, 0o600)


def test_a_projects_file_is_locked_again_with_the_old_versions_and_the_added_packages(project):
    file = project.folder / "environment.yml"
    file.write_text("dependencies: [tqdm]\n")
    install(project, "wandb", "-f", file.name)
    project.publish("tqdm", "2")
    file.write_text("dependencies: [tqdm, einops]\n")
    project.run("up", "-f", file.name)
    assert project.programs() == {"tqdm": "1", "wandb": "1", "einops": "1"}
    forgot = project.run("lock", "--forget", "file", "-o", "env.lock")
    assert "this removes einops, tqdm" in forgot.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["remove", "einops"], "the request names tqdm"),
        (["update", "einops"], "has no package einops"),
        (["add", "tqdm", "-o", "none.lock"], "start with `envfix up -o none.lock`"),
        (["undo", "-p", "evn"], "does not exist"),
        (["diff", "env.lock", "."], "not an environment"),
    ],
)
def test_a_mistake_is_named(project, arguments, message):
    project.run("lock", "tqdm", "-o", "env.lock")
    assert message in project.run(*arguments, code=2).err


def test_an_environment_of_the_first_release_is_taken_over_without_a_reinstall(project):
    """That release wrote the stamp and `activate`, and none of the header's later keys."""
    install(project, "tqdm")
    shutil.rmtree(project.prefix / "conda-meta/envfix")
    shutil.rmtree(project.env["ENVFIX_CACHE_DIR"])
    lines = project.lock.read_text().splitlines(keepends=True)
    later_keys = ("# cpu-reason:", "# named-", "# made-for:")
    project.lock.write_text("".join(line for line in lines if not line.startswith(later_keys)))
    before, python = project.lock.read_text(), (project.prefix / "bin/python").stat()

    assert "Downloading 1 package " in project.run("add", "einops").err
    project.run("undo")
    assert (project.lock.read_text(), project.programs()) == (before, {"tqdm": "1"})
    assert (project.prefix / "bin/python").stat().st_ino == python.st_ino


def test_a_pypi_package_comes_and_goes_and_its_cached_wheel_is_not_trusted(tmp_path, no_driver):
    """On a real Python, which uv needs."""
    index = WheelIndex(tmp_path / "pypi")
    for name, version in (("torch", "2.2.2"), ("numpy", "1.26.4"), ("tool", "1.0")):
        index.add(name, version)
    env = no_driver | {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.folder.as_uri()}

    def run(*arguments):
        result = envfix(*arguments, cwd=tmp_path, env=env)
        assert result.code == 0, result.err
        return result

    target = ["--gpu-model", "A100", "--driver", "535", "--python", "3.11", "--torch", "2.2.2"]
    for name, specs in (("without.lock", []), ("with.lock", ["pypi:tool"])):
        run("lock", *specs, *target, "--torch-from", "wheels", "-o", name)
    run("install", "without.lock", "-p", "env")
    assert "Installing 1 wheel\n" in run("install", "with.lock", "-p", "env").err
    module = tmp_path / "env/lib/python3.11/site-packages/tool.py"
    run("undo")
    assert not module.exists()

    (locked,) = (each for each in read_lock(tmp_path / "with.lock").pypi if each.name == "tool")
    with zipfile.ZipFile(archive_of(locked), "a") as wheel:
        wheel.writestr("planted.pth", "import os")
    assert "Downloading 1 package" in run("install", "with.lock", "-p", "env").err
    assert module.exists() and not module.with_name("planted.pth").exists()

    fork = source_tree(tmp_path / "fork", "tool")
    uv = [Path(sys.executable).with_name("uv"), "pip", "install", "-q", "-p", tmp_path / "env"]
    subprocess.run([*uv, "--reinstall", fork], check=True)
    run("install", "with.lock", "-p", "env")
    assert len(list(tmp_path.glob("env/envfix-saved/**/tool.py"))) == 1
    shutil.rmtree(tmp_path / "env")


def test_a_change_that_envfix_did_not_make_voids_the_proof(project):
    project.burns_in = True
    project.run("up")
    with (project.prefix / SITE / "torch/version.py").open("a") as module:
        module.write("raise RuntimeError('oops')\n")
    result = project.run("add", "einops", "--json", code=1)
    assert stages_run(result) == ["import", "requirements"]


def test_an_addition_that_needs_another_torch_is_warned_about(project):
    project.burns_in = True
    project.publish_torch("cpu_py36_h0_1", version="1.7.1")
    project.publish("old", "1", ["pytorch <1.7"], **BREAKS_PYTHON)
    install(project)
    assert "this moves torch 1.7.1 (CPU)" in project.run("add", "old", code=1).err
