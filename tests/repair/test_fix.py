"""`fix` on an environment from a local channel, whose Python and torch lead to real ones."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess
import time

import psutil
import pytest

from envfix.base.progress import QUIET
from envfix.environment.survey import survey
from envfix.install.journal import Places
from envfix.install.state import NOTES, STAMP
from envfix.repair.examined import ExaminedPrefix
from support.channel import WheelIndex
from support.packages import write
from support.project import SITE, Project

pytestmark = pytest.mark.network

FIX = ("fix", "-p", "env")
STACK = ("python-3.6.15-0", "pytorch-1.6.0-cpu_py36_h0_1", "unrelated-1-0")


def publish_numpy(project, version, **files):
    """Enough files, and a script slow enough, for a signal to arrive in the middle."""
    files |= {f"share/numpy/{version}/{number}": "" for number in range(40)}
    project.publish("numpy", version, **files, **{"bin/.numpy-post-link.sh": "sleep 0.05"})


def install(project, *packages):
    """As conda would: with no regard for the database."""
    paths = [project.channel.folder / f"linux-64/{name}.tar.bz2" for name in packages]
    files = [f"{path.as_uri()}#{hashlib.sha256(path.read_bytes()).hexdigest()}" for path in paths]
    (project.folder / "made.txt").write_text("\n".join(["@EXPLICIT", *files]))
    project.run("install", "made.txt", "-p", "env")
    (project.prefix / "notes.txt").write_text("the user's")


@pytest.fixture
def project(tmp_path, oldest, no_driver):
    project = Project(tmp_path, oldest, no_driver)
    for version in ("1", "2"):
        project.publish("unrelated", version)
    publish_numpy(project, "2.0.0")
    return project


@pytest.fixture
def broken(project):
    publish_numpy(project, "1.26.4")
    install(project, *STACK, "numpy-2.0.0-0")
    return project


def state(project):
    """Its files, without bytecode, the record of passed stages and what `undo` keeps."""
    found = {}
    for folder, folders, names in os.walk(project.prefix):
        folders[:] = [name for name in folders if name not in ("__pycache__", "undo")]
        paths = (os.path.join(folder, name) for name in names if name != "proof.json")
        found |= {path: os.lstat(path).st_size for path in paths}
    return found


def test_a_healthy_environment_is_proved_and_not_changed(project):
    install(project, *STACK)
    before = state(project)
    report = project.run(*FIX, "--yes", "--json").json
    assert (report["outcome"], report["found"]) == ("unchanged", [])
    assert "ddp" in [stage["name"] for stage in report["stages"] if stage["status"] == "pass"]
    assert state(project) == before


def test_nothing_changes_without_a_yes(broken):
    before = state(broken)
    command = broken.run("check", "-p", "env", "--json", code=1).first["command"]
    assert command == f"envfix fix -p '{broken.prefix}'"
    planned = broken.run(*FIX, "--dry-run", code=1)
    assert "~ numpy 2.0.0 -> 1.26.4" in planned.out
    assert "add --yes" in broken.run(*FIX, code=1).err
    assert state(broken) == before


def test_a_repair_that_fails_its_proof_is_taken_back(project):
    publish_numpy(project, "1.26.4", **{f"{SITE}/numpy/__init__.py": "raise SystemError('bad')"})
    install(project, *STACK, "numpy-2.0.0-0")
    before = state(project)
    result = project.run(*FIX, "--yes", "--json", code=1)
    assert result.json["outcome"] == "taken-back"
    assert "SystemError: bad" in result.evidence
    assert state(project) == before


def test_a_dry_run_takes_back_nothing_after_a_power_cut_during_the_proof(broken):
    places, pipes = Places(broken.prefix), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with broken.start(*FIX, "--yes", text=True, **pipes) as process:
        assert any("Burn-in" in line for line in process.stdout)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(number)
    assert places.journal.exists()
    before = state(broken)
    assert "takes nothing back" in broken.run(*FIX, "--dry-run", code=2).err
    assert state(broken) == before


def test_a_kill_leaves_the_old_state_or_the_new_one_and_undo_goes_between_them(broken):
    old, places = state(broken), Places(broken.prefix)

    def kill(moment, delay):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with broken.start(*FIX, "--yes", start_new_session=True, **pipes) as process:
            while not moment.exists() and process.poll() is None:
                time.sleep(0.001)
            time.sleep(delay)
            assert process.poll() is None, process.stdout.read()
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate(timeout=300)

    for delay in (0, 0.03, 1):  # the last is during the proof
        kill(places.journal, delay)
        assert state(broken) == old
    kill(places.last_change, 0)  # between the proof and the end
    if state(broken) == old:
        broken.run(*FIX, "--yes")
    assert broken.programs() == {"numpy": "1.26.4", "unrelated": "1"}
    new = state(broken)
    assert not [path for path in new if "/2.0.0/" in path]
    for expected in (old, new):
        broken.run("undo", "-p", "env")
        assert state(broken) == expected


def test_a_fault_that_another_hides_is_mended_in_a_further_round(broken, tmp_path):
    broken.burns_in = False
    index = WheelIndex(tmp_path / "index")
    index.add("tool", "1", uploaded="2020-01-01")
    index.add("tool", "2", uploaded="2022-01-01", code="def new(): pass")
    index.add("app", "1", ["tool"], uploaded="2022-06-01")
    hidden = """import subprocess, sys
if b"2.0.0" in subprocess.check_output("numpy"): sys.exit("too new a numpy")
from tool import new"""
    for name, code in (("tool", ""), ("app", hidden)):
        folder = f"{name}-1.dist-info"
        files = {f"{name}.py": code, f"{folder}/INSTALLER": "pip"}
        files[f"{folder}/METADATA"] = f"Name: {name}\nVersion: 1\n" + "Requires-Dist: tool" * bool(
            code
        )
        files[f"{folder}/RECORD"] = "".join(f"{path},,\n" for path in files)
        write(broken.prefix / SITE, files)
    result = broken.run(*FIX, "--yes", "--json", env={"UV_DEFAULT_INDEX": index.folder.as_uri()})
    moved = {
        move["new"]["name"]: move["new"]["version"] for move in result.json["changes"]["moved"]
    }
    assert moved == {"numpy": "1.26.4", "tool": "2"}


def test_a_locked_package_that_is_gone_comes_back_in_the_locked_version(db, project):
    install(project, *STACK)
    notes = json.loads((project.prefix / NOTES).read_text())
    notes["lock_text"] += (
        f"\n# pip tool @ https://example.org/tool-1-py3-none-any.whl#sha256={'0' * 64}"
    )
    (project.prefix / NOTES).write_text(json.dumps(notes))
    (project.prefix / STAMP).unlink()
    examined = ExaminedPrefix(db, survey(project.prefix, {}), [], 0, None, True, QUIET)
    assert [examined.moving("tool", x).versions for x in ("", ">1")] == ["==1", ">1"]


def test_a_base_environment_stays_and_gets_a_new_one_beside_it(broken):
    broken.burns_in = False
    for name in ("condabin", "pkgs"):
        (broken.prefix / name).mkdir()
    before = state(broken)
    report = broken.run(*FIX, "--yes", "--json").json
    assert (report["outcome"], report["new_prefix"]) == ("rebuilt", f"{broken.prefix}-fixed")
    assert state(broken) == before
    broken.run("check", report["lock"], "-p", report["new_prefix"])
    broken.prefix = broken.folder / "env-fixed"
    assert broken.programs() == {"numpy": "1.26.4", "unrelated": "1"}


def test_a_new_environment_names_the_files_that_it_lacks(project):
    project.burns_in = False
    publish_numpy(project, "1.26.4", **{f"{SITE}/numpy/__init__.py": ""})
    install(project, *STACK, "numpy-1.26.4-0")
    mine = [f"{SITE}/conda.pth", f"{SITE}/dropped_in.py", "etc/conda/activate.d/mine.sh"]
    write(project.prefix, dict.fromkeys([*mine, "bin/unrelated"], "# the user's own, and longer"))
    write(project.prefix, {"conda-meta/state": '{"env_vars": {"DATA": "/data"}}'})
    report = project.run(*FIX, "--beside", "new", "--yes", "--json").json
    assert (report["outcome"], report["verdict"]) == ("rebuilt", "warn")
    (lacking,) = report["skipped"]
    for name in [*mine, "bin/unrelated", "notes.txt", "conda env config vars"]:
        assert name in lacking["reason"]


def test_a_cuda_that_the_driver_cannot_run_is_exchanged_or_left_to_the_administrator(project, nvml):
    project.publish_torch("cuda102_py36_h0_1")
    install(project, "python-3.6.15-0", "pytorch-1.6.0-cuda102_py36_h0_1")
    old_driver = nvml("418.87.01", "V100")
    report = project.run(*FIX, "--yes", "--json", env=old_driver, code=1).json
    assert report["outcome"] == "unchanged"
    assert "CUDA 10.2 needs driver 440.33 or later" in report["message_for_administrator"]

    project.publish_torch("cuda101_py36_h0_1")
    report = project.run(*FIX, "--dry-run", "--json", env=old_driver, code=1).json
    assert [move["new"]["build"] for move in report["changes"]["moved"]] == ["cuda101_py36_h0_1"]
    assert report["message_for_administrator"] is None


def test_an_environment_is_locked_for_another_gpu_with_its_versions(project):
    project.publish_torch("cuda102_py36_h0_1")
    install(project, *STACK)
    project.run("lock", "--from", "env", "--gpu-model=V100", "--driver=470", "-o", "gpu.lock")
    text = (project.folder / "gpu.lock").read_text()
    assert "/pytorch-1.6.0-cuda102" in text
    assert "/unrelated-1-0" in text
    assert "not an environment" in project.run("lock", "--from", ".", code=2).err
