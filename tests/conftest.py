import os
import shutil
import subprocess

import pytest
from hypothesis import settings

from envfix.advice import database
from support.channel import torch_channel
from support.cli import REPOSITORY, envfix, with_tmpfs
from support.nvml import StandIn

settings.register_profile(
    "seeded", derandomize=True, max_examples=150, deadline=None, database=None
)
settings.load_profile("seeded")

os.environ["ENVFIX_CACHE_DIR"] = str(REPOSITORY / ".cache" / "envfix")
os.environ["XDG_DATA_HOME"] = os.environ["XDG_CONFIG_HOME"] = str(
    REPOSITORY / ".cache" / "no-settings"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests with real environments share one worker: they share the environments, /dev/shm and the package cache."""
    for item in items:
        if item.get_closest_marker("network") and item.path.name != "test_conda_forge.py":
            item.add_marker(pytest.mark.xdist_group("environments"))


@pytest.fixture(scope="session")
def db():
    return database.bundled()


@pytest.fixture(scope="session")
def nvml(tmp_path_factory):
    return StandIn(tmp_path_factory.mktemp("nvml"))


@pytest.fixture(scope="session")
def no_driver(nvml):
    """The variables of a machine without a driver, also where the tests run on one that has."""
    return nvml("535", init="!12")


@pytest.fixture(scope="session")
def likeness(tmp_path_factory):
    return torch_channel(tmp_path_factory.mktemp("likeness"))


@pytest.fixture(scope="session")
def real_env(tmp_path_factory):
    """Makes a CPU environment from conda-forge, once for each set of arguments to `lock`."""
    folder, made = tmp_path_factory.mktemp("envs"), {}

    def make(*arguments):
        if arguments not in made:
            prefix = folder / f"env{len(made)}"
            for command in (
                ["lock", "--gpus", "0", *arguments, "-o", f"{prefix}.lock"],
                ["install", f"{prefix}.lock", "-p", prefix],
            ):
                result = envfix(*command)
                assert result.code == 0, result.err
            made[arguments] = prefix
        return made[arguments]

    yield make
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def modern(real_env):
    return real_env("--python", "3.12")


@pytest.fixture(scope="session")
def oldest(real_env):
    return real_env("--python", "3.6", "--torch", "1.6")


@pytest.fixture(scope="session")
def needs():
    """Skips a test whose user lacks something. CI must have everything."""

    def require(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return require


@pytest.fixture(scope="session")
def mount_namespaces(needs, tmp_path_factory):
    command = [*with_tmpfs(tmp_path_factory.mktemp("mount"), "1m"), "true"]
    needs(
        shutil.which("unshare") and subprocess.run(command).returncode == 0,
        "root or user namespaces",
    )


@pytest.fixture(scope="session")
def no_network(needs):
    """A prefix for a command, which runs it in a network namespace of its own."""
    command = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    needs(
        shutil.which("unshare") and subprocess.run([*command, "true"]).returncode == 0,
        "root or user namespaces",
    )
    return command
