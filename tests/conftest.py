import hashlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from envfix.knowledge import database
from support.channel import torch_channel
from support.cli import REPOSITORY, envfix, with_tmpfs
from support.nvml import StandIn
from support.sharing import locked, turn

settings.register_profile(
    "seeded", derandomize=True, max_examples=150, deadline=None, database=None
)
settings.load_profile("seeded")

os.environ["ENVFIX_CACHE_DIR"] = str(REPOSITORY / ".cache" / "envfix")
os.environ["XDG_DATA_HOME"] = os.environ["XDG_CONFIG_HOME"] = str(
    REPOSITORY / ".cache" / "no-settings"
)
for name in list(os.environ):
    if name.startswith(("CONDA", "MAMBARC", "MAMBA_ROOT_PREFIX")):
        del os.environ[name]
os.environ["CONDA_ROOT"] = os.environ["XDG_DATA_HOME"]  # in place of a conda on the PATH
NO_WHEELS = REPOSITORY / ".cache" / "no-wheels"
os.environ["ENVFIX_TORCH_INDEX"] = os.environ["ENVFIX_EXTENSION_WHEELS"] = NO_WHEELS.as_uri()

# The tests of a group run on one worker, because they share something that is dear to make. The
# first ones start at once, and between them download nearly all that the others need.
GROUPS = ["up", "compiling", "docs", "installers", "slurm", "requeue"]


def pytest_configure():
    NO_WHEELS.mkdir(parents=True, exist_ok=True)
    # After a script's `&` it is ignored, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The long tests go first, so that the short ones even out the workers' shares."""

    def place(item):
        group = item.get_closest_marker("xdist_group")
        return (
            bool(item.get_closest_marker("alone")),
            GROUPS.index(group.args[0]) if group and group.args[0] in GROUPS else len(GROUPS),
            not item.get_closest_marker("network"),
        )

    items.sort(key=place)


def is_worker(config):
    return hasattr(config, "workerinput")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if not is_worker(item.config):
        return (yield)
    run_folder = Path(item.config.option.basetemp).parent
    with turn(run_folder, alone=bool(item.get_closest_marker("alone"))):
        return (yield)


def pytest_sessionfinish(session):
    """The environments take gigabytes, and pytest keeps the folders of the last three runs."""
    if not is_worker(session.config):
        run_folder = session.config._tmp_path_factory.getbasetemp()
        shutil.rmtree(run_folder / "envs", ignore_errors=True)


@pytest.fixture(scope="session", autouse=True)
def outside_any_project(tmp_path_factory):
    """After `make up`, the repository is a project, whose settings and environment would count."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("working"))
        yield


@pytest.fixture(autouse=True)
def without_the_developers_home(request, monkeypatch):
    """A test that needs the network keeps it, for the mirror that its .condarc may name."""
    if not request.node.get_closest_marker("network"):
        monkeypatch.setenv("HOME", os.environ["XDG_DATA_HOME"])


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
def real_env(tmp_path_factory, pytestconfig):
    """Makes a CPU environment from conda-forge, once a run for each set of arguments to `lock`.

    They are kept for later runs if ENVFIX_TEST_ENVS names a folder for them.
    """
    own_folder = tmp_path_factory.getbasetemp()
    run_folder = own_folder.parent if is_worker(pytestconfig) else own_folder
    folder = Path(os.environ.get("ENVFIX_TEST_ENVS") or run_folder / "envs")
    folder.mkdir(exist_ok=True)

    def make(*arguments):
        prefix = folder / hashlib.sha256(repr(arguments).encode()).hexdigest()[:8]
        lock, made = prefix.with_suffix(".lock"), prefix.with_suffix(".made")
        with locked(prefix.with_suffix(".turn")):
            if not made.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                for command in (
                    ["lock", "--gpus", "0", *arguments, "-o", lock],
                    ["install", lock, "-p", prefix],
                ):
                    result = envfix(*command)
                    assert result.code == 0, result.err
                made.touch()
        return prefix

    return make


@pytest.fixture(scope="session")
def modern(real_env):
    """The catalog's CPU stack, whose packages the tests of `up` and of the docs need too."""
    return real_env()


@pytest.fixture(scope="session")
def oldest(real_env):
    return real_env("--python", "3.6", "--torch", "1.6")


@pytest.fixture(scope="session")
def middle(real_env):
    """A torch that has a flight recorder, but not for gloo."""
    return real_env("--torch", "2.5")


@pytest.fixture(scope="session")
def needs():
    """Skips a test whose user lacks something. CI must have everything."""

    def require(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return require


@pytest.fixture(scope="session")
def may_trace():
    """Whether py-spy may read a process that is not its child."""
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    return os.geteuid() == 0 or not scope.exists() or scope.read_text().strip() == "0"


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
