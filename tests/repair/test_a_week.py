"""A week in a project's life, with the real conda-forge and PyPI."""

import shutil
import subprocess

import pytest

from envfix.lock.formats import read_lock
from support import without_burn_in
from support.team import Clone

pytestmark = [pytest.mark.network, pytest.mark.heavy]

PYPROJECT = """\
[project]
name = "tinylm"
version = "0.1"
dependencies = [
    "torch",  # the model
    "transformers",
]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
LOCKS = ("env.lock", "env.a100.lock", "env.grace.lock")
NAMED = ("transformers", "accelerate", "peft", "einops", "termcolor", "tabulate", "iniconfig")


def imports(prefix, *modules):
    command = [prefix / "bin/python", "-c", f"import {', '.join(modules)}"]
    return subprocess.run(command, cwd="/", capture_output=True).returncode == 0


@pytest.fixture
def laptop(tmp_path, no_driver):
    # A machine with sbatch may be a login node, for which `up` would take the GPUs' lock.
    (tmp_path / "bin").mkdir()
    for program in ("bash", "sh", "git"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    env = no_driver | {"PATH": str(tmp_path / "bin")}
    clone = Clone(tmp_path / "laptop", env, **without_burn_in.COMMAND)
    (clone.folder / "tinylm").mkdir()
    clone["tinylm/__init__.py"], clone["pyproject.toml"] = "", PYPROJECT
    clone[".gitignore"] = "__pycache__\n"
    clone.git("init", "-b", "main")
    yield clone
    shutil.rmtree(tmp_path)


def test_nothing_is_forgotten_and_no_machine_changes_anothers_lock(laptop, nvml, tmp_path):
    # Monday: a new project, whose environment is on another path.
    prefix = tmp_path / "scratch/tinylm"
    laptop("up", "-p", prefix)
    laptop("add", "accelerate", "peft")
    assert imports(prefix, "tinylm", "peft")
    assert laptop("add", "safetensors", "--json").json["rest_proved_at"]  # it was there already
    (tmp_path / "broken/broken").mkdir(parents=True)
    (tmp_path / "broken/broken/__init__.py").write_text("raise ValueError")
    (tmp_path / "broken/pyproject.toml").write_text(PYPROJECT.replace("tinylm", "broken"))
    before = laptop.files()
    assert "taken back" in laptop("add", "-e", "../broken", "--no-triage", code=1).out
    assert laptop.files() == before
    laptop.commit()

    # Tuesday: two colleagues lock for their own machines.
    for gpu, driver, name in (("A100", "535", "a100"), ("GH200", "580", "grace")):
        theirs = laptop.cloned_to(tmp_path / name, nvml(driver, gpu) if gpu == "A100" else {})
        described = [] if gpu == "A100" else ["--gpu-model", gpu, "--driver", driver]
        theirs("lock", "--target", name, "--gpus", "1", *described)
        changed = theirs.git("status", "--short").split()
        assert changed == ["M", "envfix.toml", "??", f"env.{name}.lock"]
        theirs.commit()
        laptop.git("pull", theirs.folder)

    # Wednesday: one branch adds a package by command, another by editing the file.
    laptop.git("branch", "other")
    laptop("add", "einops")
    laptop.commit()
    laptop.git("switch", "other")
    last = '"transformers",\n'
    laptop["pyproject.toml"] = laptop["pyproject.toml"].replace(last, last + '    "termcolor",\n')
    laptop("lock", "--check", code=1)
    laptop("lock")
    laptop.commit()

    # Thursday: they are merged, and only the locks conflict.
    laptop.git("merge", "main", check=False)
    assert laptop.git("diff", "--name-only", "--diff-filter=U").split() == sorted(LOCKS)
    laptop("up")
    laptop.commit()
    assert imports(prefix, "einops", "termcolor")

    # Friday: a mistake is undone.
    before = laptop.files()
    laptop("add", "--dev", "iniconfig")
    laptop("undo")
    assert (laptop.files(), imports(prefix, "iniconfig")) == (before, False)
    laptop("add", "--dev", "iniconfig", "tabulate")
    laptop.commit()

    laptop("lock", "--check")
    for name in NAMED:
        assert len({laptop.versions(lock)[name] for lock in LOCKS}) == 1, name
    locks = [read_lock(laptop.folder / name) for name in LOCKS]
    assert [(lock.platform, "CUDA" in lock.meta.stack) for lock in locks] == [
        ("linux-64", False),
        ("linux-64", True),
        ("linux-aarch64", True),
    ]
    assert locks[0].meta.stack.split()[1] == locks[2].meta.stack.split()[1]  # of torch
    assert '"torch",  # the model\n' in laptop["pyproject.toml"]
    assert not (laptop.folder / "env").exists()

    for name, machine, lock in (("cpu", {}, LOCKS[0]), ("gpu", nvml("535", "A100"), LOCKS[1])):
        fresh = laptop.cloned_to(tmp_path / name, machine)
        planned = fresh("up", "--dry-run", "--json")
        assert planned.json["lock"] == str(fresh.folder / lock)
        assert "would write" not in planned.err
