"""A project's settings and targets, with the real solvers. Nothing is installed."""

import os
import re
import subprocess
import sys

import pytest
from uv import find_uv_bin

from envfix.project.settings import read_settings
from support.team import Clone, Mirror

pytestmark = pytest.mark.slow

PYPROJECT = '[project]\nname = "tiny"\nversion = "1"\ndependencies = ["models"]\n'
LAPTOP = "[targets.laptop]\ngpus = 0\n"
CLUSTER = '[targets.cluster]\ngpu-model = "A100"\ndriver = "535"\ngpus = 2\n'
ARM = '[targets.arm]\ngpu-model = "GH200"\ndriver = "580"\nglibc = "2.35"\n'
LOCKS = ("env.laptop.lock", "env.cluster.lock", "env.arm.lock")
NO_SCHEDULER = {"PATH": os.devnull}


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    mirror = Mirror(tmp_path_factory.mktemp("mirror"))
    for name in ("ffmpeg", "codec"):
        mirror.channel.add(name, "1")
    for name in ("models", "linter", "ffmpeg", "plots"):
        mirror.pypi.add(name, "2")
    mirror.pypi.add("numpy", "2.2.0")
    for name in ("aged", "limited"):
        for version in "12":
            mirror.pypi.add(name, version)
    mirror.channel.add("pytorch", "2.5.1", "cpu_py311_h0_303", ["python 3.11.*", "numpy"])
    mirror.copy_to_arm()
    mirror.channel.add("codec", "2")
    mirror.channel.add("for-x86", "1")
    return mirror


@pytest.fixture
def project(tmp_path, mirror, no_driver):
    return Clone(tmp_path / "project", mirror.env | no_driver)


@pytest.fixture
def three(project):
    project["pyproject.toml"] = PYPROJECT
    project["envfix.toml"] = LAPTOP + CLUSTER + ARM
    assert project("lock").out == ""
    return project


def test_all_targets_get_the_same_versions_where_they_can(three):
    three("lock", "--target", "laptop", "codec")
    for name in ("codec", "models", "pytorch", "python"):
        assert len({three.versions(lock)[name] for lock in LOCKS}) == 1, name
    assert three.versions(LOCKS[0])["codec"] == "1"  # 2 is for x86 alone
    assert "/linux-aarch64/" in three["env.arm.lock"]
    assert "/pytorch-2.10.0-cpu" in three["env.laptop.lock"]
    assert "/pytorch-2.10.0-cuda" in three["env.cluster.lock"]
    assert read_settings(three.folder).settings.packages == ("codec",)


def test_a_new_target_changes_no_other_lock_and_its_exceptions_are_listed(three):
    before = three.files()
    told = three("lock", "--target", "old", "--gpu-model", "V100", "--driver", "470").err
    assert "torch 2.10.0 (arm, cluster, laptop), 2.5.1 (old)" in told
    assert {name: three[name] for name in LOCKS} == {name: before[name] for name in LOCKS}
    assert "old has 2.5.1" in three("list", "torch").out
    assert "2.5.1 (old)" not in three("lock", "--target", "old", "codec").err


@pytest.mark.parametrize(
    ("gpu", "driver", "versions"),
    [("A100", "535", ["2.10.0", "2.10.0"]), ("V100", "470", ["2.14.1", "2.5.1"])],
)
def test_latest_joins_the_versions_unless_that_brings_known_flaws(project, gpu, driver, versions):
    project("lock", "--target", "laptop", "--gpus", "0")
    told = project("lock", "--target", "gpu", "--gpu-model", gpu, "--driver", driver).err
    assert "`envfix lock --latest` joins what it can" in told
    assert project("lock", "--latest").out == ""
    assert [project.versions(f"env.{x}.lock")["pytorch"] for x in ("laptop", "gpu")] == versions


@pytest.mark.network
def test_a_target_takes_a_wheel_to_have_the_same_torch(tmp_path, no_driver):
    project = Clone(tmp_path, no_driver)
    project("lock", "--target", "cpu", "--gpus", "0", "--torch", "2.14")
    project["envfix.toml"] = project["envfix.toml"].replace('torch = "2.14"', "")
    project("lock", "--target", "gpu", "--gpu-model", "A100", "--driver", "580")
    torches = [project("list", "torch", "--target", x).out.split()[1] for x in ("cpu", "gpu")]
    assert torches[0] == torches[1]
    assert torches[0].startswith("2.14")


def test_a_misspelt_name_is_not_blamed_on_torch(three):
    told = three("add", "modelz", "--dry-run", "--target", "laptop", code=1).err
    assert ("has no package modelz" in told, "torch" in told) == (True, False)


@pytest.mark.network
def test_a_project_that_is_found_by_its_setup_py_is_installed_too(tmp_path, no_driver):
    project = Clone(tmp_path, no_driver)
    project["setup.py"] = "import setuptools; setuptools.setup(name='a', install_requires=['six'])"
    project("lock", "-o", "env.lock")
    assert "# local-1: -e .\n" in project["env.lock"]


def test_a_translation_is_told_once(project):
    project["requirements.txt"] = "models\nargparse\n"
    assert "Translated" in project("lock", "--target", "cpu", "--gpus", "0").err
    assert "Translated" not in project("lock", "--target", "cpu", "plots").err


def test_a_package_that_one_target_cannot_have_changes_nothing(three):
    before = three.files()
    assert "for the target arm" in three("lock", "--target", "laptop", "for-x86", code=1).err
    assert three.files() == before


def test_check_sees_every_edit_and_writes_nothing(three):
    three("lock", "--check")
    for name, text in (
        ("pyproject.toml", PYPROJECT.replace('"models"', '"models", "plots"')),
        ("envfix.toml", three["envfix.toml"].replace("gpus = 2", "gpus = 1")),
        ("envfix.toml", 'conda = ["ffmpeg"]\n' + three["envfix.toml"]),
    ):
        three[name] = text
        before = three.files()
        assert "env.cluster.lock: the settings" in three("lock", "--check", code=1).err
        assert three.files() == before
        three("lock")
        three("lock", "--check")
    (three.folder / "env.arm.lock").unlink()
    assert "env.arm.lock: it does not exist" in three("lock", "--check", code=1).err


def test_check_sees_a_deleted_line_and_a_forgotten_default_lock(project):
    project["pyproject.toml"] = PYPROJECT
    project("lock", "-o", "env.lock")
    project("lock", "--target", "gpu", "--gpu-model", "A100", "--driver", "535")
    whole = project["env.lock"]
    project["env.lock"] = re.sub("# pip models .*\n", "", whole)
    assert "env.lock: it lacks models" in project("lock", "--check", code=1).err
    (project.folder / "env.lock").unlink()
    assert "env.lock: it does not exist" in project("lock", "--check", code=1).err
    project("lock")
    assert project.versions().keys() >= {"models", "pytorch"}
    assert "CPU stack" not in project("lock", "-o", "env.lock", "plots").err


def test_a_project_of_uvs_starts_from_its_versions_and_can_then_change(project, mirror):
    project["pyproject.toml"] = PYPROJECT.replace('"models"', '"aged==1", "limited"')
    project["pyproject.toml"] += '[tool.uv]\nconstraint-dependencies = ["limited<2"]\n'
    options = ["--no-cache", "--python", sys.executable, "--default-index", mirror.pypi.folder]
    subprocess.run([find_uv_bin(), "lock", *options], cwd=project.folder, check=True)
    project["pyproject.toml"] = project["pyproject.toml"].replace("==1", "")
    project[".python-version"] = "# ours\r\n3.11.2\r\n"
    assert "Starting from the versions in uv.lock. " in project("lock", "-o", "env.lock").err
    assert [project.versions()[x] for x in ("aged", "python")] == ["1", "3.11.9"]
    project("update", "aged", "limited", "--no-install")
    project("add", "plots", "--no-install")
    assert [project.versions()[x] for x in ("aged", "limited", "plots")] == ["2", "1", "2"]
    assert '"plots"' in project["pyproject.toml"]
    project[".python-version"] = "3.13"
    assert "`envfix up --python 3.13` follows that file" in project("lock", "--check").err


def test_undo_takes_back_the_settings_and_all_locks(three):
    before = three.files()
    three("lock", "--target", "cluster", "ffmpeg")
    after = three.files()
    for expected in (before, after):
        three("undo")
        assert three.files() == expected


@pytest.mark.parametrize(
    ("gpus", "env", "lock"),
    [
        ((), NO_SCHEDULER, "env.laptop.lock"),
        (("A100",), {}, "env.cluster.lock"),
        (("H100",), {}, "env.cluster.lock"),
    ],
)
def test_a_machine_picks_its_own_target(three, nvml, gpus, env, lock):
    machine = nvml("535", *gpus) if gpus else {}
    report = three("up", "--dry-run", "--json", env=env | machine).json
    assert os.path.basename(report["lock"]) == lock
    assert {x["name"] for x in report["changes"]["added"]} == three.versions(lock).keys()


def test_a_login_node_picks_the_gpus(three, tmp_path):
    (tmp_path / "sbatch").touch(0o755)
    assert "Target: cluster" in three("up", "--dry-run", env={"PATH": str(tmp_path)}).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["up", "--target", "clustr"], "has no target clustr"),
        (["up", "--gpu-model", "H100", "--driver", "580"], "say which target"),
        (["add", "--dev", "conda:ffmpeg"], "cannot go into a group"),
        (["sync"], "use `envfix up`"),
        (["add", "./nothing"], "is not a Python project"),
        (["remove", "--dev", "models"], "is not in the group dev"),
        (["add", "--group", "a]", "x"], "cannot be the name of a group"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(three, arguments, message):
    before = three.files()
    assert message in three(*arguments, code=2).err
    assert three.files() == before


def test_lock_to_standard_output_reads_and_writes_no_settings(project):
    project["pyproject.toml"] = PYPROJECT
    for settings in (None, 'pypi = ["plots"]\n' + CLUSTER):
        if settings:
            project["envfix.toml"] = settings
        before, text = project.files(), project("lock", "--gpus", "0").out
        assert ("@EXPLICIT" in text, "# pip " in text, project.files()) == (True, False, before)


def test_the_projects_file_is_found_unless_that_is_unwanted(project):
    project["pyproject.toml"] = PYPROJECT + '[dependency-groups]\ndev = ["linter"]\n'
    (project.folder / "other").mkdir()
    for options, expected in (([], {"models", "linter"}), (["--no-project"], set())):
        added = project("up", "--dry-run", "--json", *options).json["changes"]["added"]
        assert {each["name"] for each in added if each["origin"] == "pypi"} == expected
    (project.folder / "pyproject.toml").rename(project.folder / "other/pyproject.toml")
    assert "models" not in project("up", "--dry-run").err
    assert project.files() == {}


def test_a_locked_target_of_another_platform_is_not_to_be_locked_again(three):
    told = three("up", "--dry-run", "--target", "arm", code=1).err
    assert "it is locked already" in told
