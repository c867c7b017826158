"""A command that is typed again, or pasted from a hint: its request, its sources, its platform."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from envfix import api
from envfix.check.machines import TargetOptions, target_hosts
from envfix.host.model import Gpu, Host
from envfix.knowledge import database
from envfix.lock.formats import read_lock
from support.channel import WheelIndex, torch_channel
from support.cli import REPOSITORY, envfix, pasted
from support.project import Project

PYPROJECT = """[project]
name = "tiny"
dependencies = ["torch", "models", "for-arm; platform_machine == 'aarch64'"]
[dependency-groups]
dev = ["linter"]
"""
A100 = Host("linux-64", driver="535.104.05", glibc="2.28", gpus=(Gpu("NVIDIA A100", "8.0"),))
GH200 = {"gpu_model": "GH200", "driver": "580", "glibc": "2.35"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    channel, pypi = torch_channel(root), WheelIndex(root / "pypi")
    channel.add("pytorch", "2.14.1", "cuda130_py313_h0_303", ["python 3.13.*", "cuda-version 13.0"])
    channel.add("ffmpeg", "7.1")
    channel.add("models", "2.0", depends=["python"])
    channel.add("plots", "1.0", depends=["plots-base"])
    channel.add("plots-base", "1.0", depends=["python"])
    pypi.add("numpy", "1.26.4")
    for name in ("small", "middle", "tuner", "only-conda"):
        needs = {"small": [], "middle": ["models"]}.get(name, ["middle"])
        channel.add(name, "1.0", depends=["python", *needs])
    for name in ("models", "linter", "for-arm", "small", "ffmpeg", "tuner", "plots"):
        pypi.add(name, "2.0", ["models"] if name == "tuner" else [])
    index = shutil.copytree(channel.folder / "linux-64", channel.folder / "linux-aarch64")
    index /= "repodata.json"
    index.write_text(index.read_text().replace("linux-64", "linux-aarch64"))
    return channel.env | {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": pypi.folder.as_uri(),
        "ENVFIX_CACHE_DIR": str(root / "cache"),
    }


class User:
    def __init__(self, monkeypatch, env):
        self._monkeypatch, self.env, self.asked = monkeypatch, dict(env), []

    def moves_to(self, machine):
        self.env |= machine
        for name, value in self.env.items():
            self._monkeypatch.setenv(name, value)

    def lock(self, *specs, **options):
        def confirm(concern):
            self.asked.append(concern)
            return True

        api.lock(*specs, output="env.lock", confirm=confirm, **options)
        return read_lock(Path("env.lock"))

    def paste(self, text):
        """The first command in `text`."""
        return pasted(re.search("`(envfix [^`]*)`", text)[1], env=self.env, cwd=None)


@pytest.fixture
def user(served, no_driver, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "CONDA_"))]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(PYPROJECT)
    user = User(monkeypatch, served)
    user.moves_to(no_driver)
    return user


def of_pypi(lock):
    return {file.name for file in lock.pypi}


def gpus_of(lock):
    return sorted(gpu[1] for host in json.loads(lock.meta.made_for) for gpu in host.get("gpus", []))


@pytest.mark.slow
def test_target_extras_and_added_packages_stay(user):
    user.lock(file="pyproject.toml", extra="dev", host=A100, gpus=2)
    first = user.lock("ffmpeg")
    assert (of_pypi(first), gpus_of(first)) == ({"models", "linter"}, ["8.0"])
    for options in ({}, {"file": "pyproject.toml"}, {"file": "."}, {"latest": True}):
        again = user.lock(**options)
        assert (again.digest, again.meta.request) == (first.digest, first.meta.request)

    Path("more.txt").write_text("small\n")
    assert of_pypi(user.lock(file="more.txt")) == {"models", "linter", "small"}
    Path("more.txt").rename("renamed.txt")
    assert "renamed" in user.lock(file="renamed.txt").meta.project_files
    assert not user.asked
    plain = user.lock(forget=["extra", "target", "ffmpeg"])
    assert (of_pypi(plain), gpus_of(plain)) == ({"models", "small"}, [])
    assert not plain.stack.named("ffmpeg")
    assert api.lock().meta.request == "{}"  # to standard output


def test_an_extra_that_has_gone_can_be_forgotten(user):
    user.lock(file="pyproject.toml", extra="dev")
    Path("pyproject.toml").write_text(PYPROJECT.partition("[dependency-groups]")[0])
    with pytest.raises(api.BadInput, match="--forget extra"):
        user.lock()
    with pytest.raises(api.BadInput, match="did you mean --forget extra"):
        user.lock(forget=["extra", "extras"])
    assert of_pypi(user.lock(forget="extra")) == {"models"}


@pytest.mark.slow
def test_detected_gpus_stay_on_a_login_node_and_beside_others(user, nvml, no_driver):
    user.moves_to(nvml("535.104.05", "A100"))
    first = user.lock("small")
    user.moves_to(no_driver)
    for options in ({}, {"latest": True}, {"python": ">=3.6"}):
        again = user.lock(**options)
        assert (again.meta.cpu_reason, again.meta.made_for) == (None, first.meta.made_for)
    user.moves_to(nvml("550.54.15", "3090"))
    assert gpus_of(user.lock()) == ["8.0", "8.6"]
    user.moves_to(nvml("580.65.06", "A100"))
    assert "535" not in user.lock().meta.made_for
    user.moves_to(nvml("470.82.01", "V100"))
    assert gpus_of(user.lock()) == ["7.0"]


@pytest.mark.parametrize("name", ["explicit-1.txt", "conda-lock-1.yml"])
@pytest.mark.slow
def test_a_released_lock_keeps_its_target(user, name):
    shutil.copy(REPOSITORY / "tests/released" / name, "env.lock")
    with pytest.raises(api.BadInput, match="does not say which"):
        user.lock()
    assert gpus_of(user.lock(file="pyproject.toml")) == ["8.0"]


def test_a_lock_that_is_cut_short_keeps_its_request(user):
    first = user.lock("small", host=A100)
    Path("env.lock").write_text(Path("env.lock").read_text()[:-200])
    assert user.lock().header == first.header


def test_a_lock_from_another_keeps_its_target(user):
    user.lock("small", host=A100)
    Path("env.lock").rename("old.lock")
    new = user.lock("ffmpeg", from_="old.lock")
    assert (gpus_of(new), new.meta.named) == (["8.0"], ("ffmpeg", "small"))


@pytest.mark.slow
def test_a_bare_name_comes_from_where_the_others_do(user):
    user.lock(file="pyproject.toml")
    new = user.lock("tuner", "small=2", "ffmpeg", "models>=1", "numpy")
    assert of_pypi(new) == {"models", "tuner", "small"}
    assert of_pypi(user.lock("conda:small")) == of_pypi(user.lock("small")) == {"models", "tuner"}
    assert "plots" in of_pypi(user.lock("plots"))
    user.lock("pypi:numpy<2")  # which conda supplies, since its torch needs it
    assert "pypi:numpy<2" in user.lock("numpy").meta.request
    assert not user.asked


def test_a_conda_package_does_not_displace_one_of_pypi_unasked(user):
    user.lock("pypi:models", "ffmpeg", "jinja2")
    assert of_pypi(user.lock("small", "tuner")) == {"models", "tuner"}
    with pytest.raises(api.Declined):
        api.lock("only-conda", output="env.lock", confirm=lambda concern: False)
    assert "models" not in of_pypi(user.lock("only-conda"))
    assert user.asked == ["conda's only-conda brings conda's models, which the lock has from PyPI"]


@pytest.mark.parametrize(
    ("models", "platform"),
    [
        (["GH200", "NVIDIA GH200 480GB", "gb200", "GB300", "GB10", "DGX Spark"], "linux-aarch64"),
        (["Jetson AGX Orin", "Orin (nvgpu)", "NVIDIA Thor", "12.1", "sm_87"], "linux-aarch64"),
        (["H200", "H100", "B200", "B300", "9.0", "10.0", "10.7"], "linux-64"),
    ],
)
def test_the_gpu_decides_the_platform(db, models, platform):
    for model in models:
        (host,) = target_hosts(db, TargetOptions(gpu_models=(model,), driver="580"), None)
        assert host.platform == platform, model


def test_a_database_that_knows_no_arm_models_loads():
    files = {
        str(path.relative_to(database.BUNDLED)): re.sub("(?m)^arm_only.*", "", path.read_text())
        for path in database.BUNDLED.rglob("*.toml")
    }
    assert not database.load(files, "older").gpus.needs_arm(Gpu("GH200", "9.0"))


@pytest.mark.parametrize("options", [GH200, {"platform": "linux-aarch64"}], ids=str)
@pytest.mark.slow
def test_the_platform_reads_the_markers_and_is_kept(user, options):
    user.lock(file="pyproject.toml", **options)
    for lock in (read_lock(Path("env.lock")), user.lock("ffmpeg")):
        assert {package.subdir for package in lock.packages} == {"linux-aarch64"}
        assert of_pypi(lock) == {"models", "for-arm"}
        assert "platform of the machine" not in lock.meta.target
    assert api.check("env.lock", **options).verdict != "fail"
    back = user.lock(forget="target")
    assert (back.platform, of_pypi(back)) == ("linux-64", {"models"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (GH200 | {"platform": "linux-64"}, "contradicts --gpu-model GH200"),
        ({"host": A100, "platform": "linux-aarch64"}, "contradicts the profile"),
        ({"platform": "osx-arm64"}, "is linux-64 or linux-aarch64"),
    ],
)
def test_a_platform_that_cannot_be_is_refused(user, options, message):
    with pytest.raises(api.BadInput, match=message):
        user.lock(**options)


@pytest.mark.slow
def test_another_platform_is_not_installed_and_the_hint_locks_it(user):
    path = Path("it's arm.lock")
    typed = ["numpy<2", "-f", ".", "--extra", "dev", "--gpu-model", "DGX Spark", "--driver", "580"]
    refused = envfix("up", *typed, "--torch-from", "conda-forge", "-o", path, env=user.env)
    assert (refused.code, os.listdir()) == (1, ["pyproject.toml"])
    user.paste(refused.err)
    for command in (["add", "small"], ["remove", "numpy"]):
        user.paste(envfix(*command, "-o", path, env=user.env).err)
    lock = read_lock(path)
    assert (lock.platform, gpus_of(lock)) == ("linux-aarch64", ["12.1"])
    assert of_pypi(lock) == {"models", "linter", "for-arm", "small"}
    assert "numpy" not in lock.meta.request
    assert not Path("env").exists()


@pytest.mark.network
def test_the_hints_of_up_keep_the_target_the_lock_and_the_environment(
    tmp_path, oldest, no_driver, nvml
):
    project = Project(tmp_path, oldest, no_driver)
    project.channel.add("cuda-version", "10.2")
    project.publish_torch("cuda102_py36_h0_1", ["cuda-version 10.2.*"])
    for name in ("tqdm", "einops", "wandb"):
        project.publish(name, "1")
    file, project.prefix = project.folder / "my env.yml", project.folder / "the env"
    places = ["-o", "gpu's.lock", "-p", project.prefix.name]
    file.write_text("dependencies: [tqdm]\n")
    project.run("lock", "wandb", "-f", file, "--gpu-model=V100", "--driver=470", *places[:2])
    file.write_text("dependencies: [einops]\n")

    said = project.run("up", *places, env=nvml("418.87.01", "1080Ti"))
    assert "is for other machines" in said.err
    assert project.programs() == {"einops": "1", "wandb": "1"}
    assert gpus_of(read_lock(project.folder / places[1])) == ["7.0"]
    project.run("add", "tqdm", *places)
    project.run("undo", *places)
    project.paste(re.search("`(.*)`", project.run("undo", *places).out)[1])
    assert project.programs() == {"einops": "1", "wandb": "1"}

    project.run("lock", "--from", project.prefix, *places[:2])
    meta = read_lock(project.folder / places[1]).meta
    assert "V100" in meta.made_for and file.name in meta.project_files
    assert json.loads(meta.request)["specs"] == ["wandb"]
    assert not project.lock.exists() and not (project.folder / "env").exists()
