"""A project over time: its settings, its environment, and its clones. The packages are made up."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from envfix.project.settings import read_settings
from support import without_burn_in
from support.channel import WheelIndex, serving
from support.project import SITE, Project
from support.team import Clone

pytestmark = pytest.mark.network

BREAKS_IMPORT = {"lib/python3.6/site-packages/broken.py": "raise ValueError"}


@pytest.fixture
def served(tmp_path, oldest, no_driver):
    project = Project(tmp_path, oldest, no_driver)
    for name in ("tqdm", "einops", "wandb"):
        project.publish(name, "1")
    project.channel.add("cuda-version", "10.2")
    project.publish_torch("cuda102_py36_h0_1", ["cuda-version 10.2.*"])
    return project


@pytest.fixture
def mine(served):
    clone = Clone(served.folder, served.env, **without_burn_in.COMMAND)
    clone.git("init", "-b", "main")
    return clone


def settings_of(clone):
    return read_settings(clone.folder).settings


def test_the_settings_are_the_truth(mine, served):
    mine("up", "tqdm", "--python", "3.6")
    mine("add", "conda:einops")
    assert mine["envfix.toml"].splitlines()[1:] == [
        'packages = ["tqdm"]',
        'python = "3.6"',
        'conda = ["einops"]',
    ]
    mine["envfix.toml"] = mine["envfix.toml"].replace("tqdm", "wandb")
    mine("up")
    assert served.programs() == {"einops": "1", "wandb": "1"}
    served.lock.unlink()
    mine("up")
    assert served.programs() == {"einops": "1", "wandb": "1"}
    mine.commit()
    assert mine.git("ls-files").split() == ["env.lock", "envfix.toml"]


def test_a_change_that_fails_and_a_dry_run_leave_the_settings(mine, served):
    served.publish("broken", "1", **BREAKS_IMPORT)
    mine("up", "tqdm")
    before = mine.files()
    assert "taken back" in mine("add", "broken", "--no-triage", code=1).out
    assert "+ einops 1" in mine("add", "einops", "--dry-run").err
    assert (mine.files(), served.programs()) == (before, {"tqdm": "1"})


def test_undo_takes_the_settings_back_unless_they_were_edited_since(mine, served):
    mine("up", "tqdm")
    before = mine.files()
    mine("add", "einops")
    after = mine.files()
    for expected in (before, after):
        mine("undo")
        assert mine.files() == expected
    mine["envfix.toml"] += "# a note\n"
    assert "stays as it is" in mine("undo").err
    assert mine["envfix.toml"].endswith("# a note\n")


def test_a_colleagues_gpu_adds_a_target_and_leaves_the_lock(mine, nvml, tmp_path):
    mine("up", "tqdm")
    mine.commit()
    theirs = mine.cloned_to(tmp_path / "theirs", nvml("470", "V100"))
    theirs("up", "--gpus", "1")
    assert theirs.git("status", "--short").split() == ["M", "envfix.toml", "??", "env.v100.lock"]
    assert "-cuda102_" in theirs["env.v100.lock"]
    theirs("add", "einops")
    assert "-cpu_" in theirs["env.lock"]
    assert theirs.versions()["einops"] == "1"
    theirs.commit()

    third = theirs.cloned_to(tmp_path / "third", {})
    assert "Target: v100" in third("up").err
    assert third.git("status", "--short") == ""
    mine.git("pull", theirs.folder)
    assert "Target: default" in mine("up").err
    assert mine.git("status", "--short") == ""


def test_a_machine_without_a_gpu_is_told_before_it_gets_cuda(mine):
    mine("lock", "--target", "gpu", "--gpu-model", "V100", "--driver", "470")
    assert "`envfix up --gpus 0` adds a target" in mine("up").err
    before = mine["env.gpu.lock"]
    mine("up", "--gpus", "0", "-p", "small")
    assert (mine["env.gpu.lock"], "-cpu_" in mine["env.cpu.lock"]) == (before, True)


def test_up_resolves_a_conflict_with_the_versions_of_both_branches(mine, served):
    mine["envfix.toml"] = 'conda = [\n]\n\n\n\npackages = [\n"tqdm",\n]\n'
    mine("up")
    mine.commit()
    mine.git("branch", "other")
    mine("add", "conda:einops")
    mine.commit()
    mine.git("switch", "other")
    mine("add", "wandb")
    mine.commit()
    for name in ("einops", "wandb"):
        served.publish(name, "2")
    assert "CONFLICT (content): Merge conflict in env.lock" in mine.git(
        "merge", "main", check=False
    )
    assert "merge conflict" in mine("install", "env.lock", "-p", "env", code=2).err
    assert "merge conflict" in mine("lock", "--check", code=1).err
    mine("up")
    assert served.programs() == {"tqdm": "1", "einops": "1", "wandb": "1"}
    mine("lock", "--check")


def test_all_commands_mean_the_environment_on_another_path(mine, served, tmp_path):
    scratch = tmp_path / "scratch/tiny"
    mine("up", "tqdm", "-p", scratch)
    for command in (["add", "einops"], ["check"], ["list"], ["run", "einops"], ["undo"]):
        assert f"Environment: {scratch}" in mine(*command).err
    mine["envfix.toml"] += 'prefix = "$SCRATCH/other"\n'
    assert f"Environment: {scratch}" in mine("list").err
    variables = {"SCRATCH": scratch.parent}
    mine("add", "wandb", env=variables | {"CONDA_PREFIX": scratch})
    assert ((scratch / "bin/wandb").exists(), served.prefix.exists()) == (True, False)
    mine("up", env=variables)
    assert (scratch.parent / "other/bin/wandb").exists()


def test_another_projects_active_environment_is_left_alone(mine, served, tmp_path):
    mine("up")
    mine.commit()
    theirs = mine.cloned_to(tmp_path / "theirs", {"CONDA_PREFIX": served.prefix})
    assert "is not from this project" in theirs("add", "tqdm").err
    assert (served.programs(), (theirs.folder / "env/bin/tqdm").exists()) == ({}, True)


def test_a_lock_without_settings_goes_on_working_and_its_first_change_writes_them(mine, served):
    mine("lock", "tqdm", "--gpu-model", "V100", "--driver", "470", "-o", "env.lock")
    mine["requirements.txt"] = "not-for-this-lock"
    before = mine.files()
    assert "requirements.txt is not read" in mine("up").err
    assert mine.files() == before
    mine("add", "einops")
    settings = settings_of(mine)
    assert (settings.packages, settings.file) == (("tqdm", "einops"), ())
    assert settings.targets["default"].gpu_model == ("V100",)
    mine("undo")
    mine("up")
    assert (served.programs(), mine["env.lock"]) == ({"tqdm": "1"}, before["env.lock"])


def test_list_says_what_asked_for_a_package(mine, served):
    served.publish("middle", "1", ["tqdm"])
    served.publish("top", "1", ["middle"])
    mine("up", "top>0")
    assert [line.split(maxsplit=3)[::3] for line in mine("list", "tqdm").out.splitlines()] == [
        ["tqdm", "needed by middle"],
        ["middle", "needed by top"],
        ["top", "top>0 in envfix.toml"],
    ]
    assert "did you mean tqdm" in mine("list", "tqdn", code=2).err


def test_no_file_of_the_project_gets_a_password(mine, served):
    mine["pyproject.toml"] = '[project]\nname = "a"\nversion = "1"\ndependencies = []\n'
    wheels = WheelIndex(served.channel.folder.parent / "wheels")
    wheels.add("private", "1")
    with serving(served.channel.folder.parent) as server:
        server.password, private = b"me:s3cret", server.url.replace("//", "//me:s3cret@")
        wheel = next(wheels.folder.glob("**/*.whl")).relative_to(wheels.folder.parent)
        typed = ["--channel", f"{private}/conda-forge", f"pypi:private @ {private}/{wheel}"]
        told = mine("lock", "--target", "cpu", "--gpus", "0", *typed).err
    assert mine["envfix.toml"].count(server.url) == 2
    texts = [path.read_text() for path in mine.folder.glob("**/*.*") if path.is_file()]
    assert "s3cret" not in "".join([told, *texts])


def test_commands_work_in_a_subfolder_unless_it_is_a_project_itself(mine, served):
    mine["envfix.toml"] = 'smoke = "test -f envfix.toml"'
    below = Clone(mine.folder / "src", mine.env, **without_burn_in.COMMAND)
    for command in (["up"], ["add", "tqdm"], ["add", "einops"], ["undo"], ["lock", "--check"]):
        assert f"Project: {mine.folder}" in below(*command).err
    assert (below("run", "tqdm").out, served.programs()) == ("1\n", {"tqdm": "1"})
    assert list(below.folder.iterdir()) == []
    below["requirements.txt"] = "wandb"
    assert "there is no lock env.lock" in below("list", code=2).err


def test_an_environment_that_is_behind_its_project_is_not_passed(mine, served):
    def told():
        findings = mine("check", "--json").json["findings"]
        return [x["evidence"][0] for x in findings if x["id"] == "behind-its-project"]

    mine("up", "tqdm")
    mine["envfix.toml"] += "# no news\n"
    assert told() == []
    mine["envfix.toml"] += 'conda = ["wandb"]\n'
    assert "env.lock is out of date" in told()[0]
    mine("add", "einops", "--no-install")
    assert (told()[0].endswith("2 added"), served.programs()) == (True, {"tqdm": "1"})
    assert "behind-its-project" in mine("run", "sleep", "2").err
    assert "Changes to env: 2 added" in mine("up", "--dry-run").err
    mine("up")
    assert told() == []
    mine["envfix.toml"] += 'python = "3.6"\n'
    assert "`envfix up` follows the project again" in mine("undo").err


def test_a_job_keeps_its_environment_while_the_settings_have_a_conflict(mine):
    mine("up", "tqdm")
    mine["envfix.toml"] += "<<<<<<< HEAD\n"
    assert mine("run", "tqdm").out == "1\n"


def test_a_job_is_told_that_the_projects_environment_is_missing(mine):
    mine["envfix.toml"] = 'prefix = "elsewhere"'
    assert "environment elsewhere does not exist" in mine("run", "true").err


def test_a_machine_without_the_variable_of_the_prefix_names_a_place_once(mine, served):
    mine["envfix.toml"] = 'prefix = "$NOT_SET/env"\n'
    assert "$NOT_SET, which is not set" in mine("up", code=2).err
    mine("up", "-p", "env")
    mine("add", "tqdm")
    assert served.programs() == {"tqdm": "1"}


def test_two_additions_at_once_both_arrive(mine, served):
    mine("up")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: mine("add", name), ["tqdm", "einops"]))
    assert served.programs() == {"tqdm": "1", "einops": "1"}
    mine("lock", "--check")


def test_lost_files_of_the_users_own_package_are_a_warning(mine, served):
    mine("up")
    record = served.prefix / SITE / "mine-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (record / "RECORD").write_text("mine.py,sha256=0,1\n")
    report = mine("up", "--json").json
    assert (report["verdict"], report["findings"][0]["id"]) == ("warn", "files-missing")


def test_the_smoke_command_of_the_settings_ends_the_proof(mine):
    mine["envfix.toml"] = 'smoke = "exit 7"'
    assert "exit 7" in mine("up", code=1).err
