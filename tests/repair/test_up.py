"""`envfix up`, from real conda-forge."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from envfix.base.errors import Unfit
from envfix.check.fit import build_in
from envfix.curate.binary import confirmed_archs
from envfix.environment.reader import read_prefix
from envfix.knowledge.hardware import ArchList
from support.cli import REPOSITORY, envfix
from support.project import Project

pytestmark = [pytest.mark.network, pytest.mark.xdist_group("up")]


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path / "env", ignore_errors=True)


@pytest.mark.large
def test_on_a_login_node_it_is_not_proven_on_gpus(db, folder, no_driver, nvml):
    target = ["--gpus", "2", "--gpu-model", "TITAN V", "--driver", "418"]
    result = envfix("up", "--json", "--ranks", "1", *target, cwd=folder, env=no_driver)
    assert (result.code, result.json["verdict"], result.json["backend"]) == (0, "warn", "gloo")
    assert "not proven on GPUs" in result.json["skipped"][0]["reason"]
    assert result.json["next"] == f"envfix burnin -p {folder}/env --gpus 2"
    build = build_in(db, read_prefix(folder / "env"), "linux-64")
    assert str(confirmed_archs(folder / "env", build)) == "3.5 5.0+PTX 6.0 6.1 7.0 7.5"
    with pytest.raises(Unfit, match="does not have the true architecture list"):
        confirmed_archs(
            folder / "env", replace(build, archs=ArchList.parse("3.5 5.0 6.0 6.1 7.0 7.5+PTX"))
        )
    quick = [
        "burnin",
        "-p",
        folder / "env",
        "--json",
        "--workers",
        "0",
        "--ranks",
        "1",
        "--no-triage",
    ]
    assert envfix(*quick, env=no_driver).json["verdict"] == "warn"
    # NVML shows GPUs that CUDA cannot open.
    result = envfix(
        *quick, env=nvml("418.87.00", "TITANV", "TITANV") | {"CUDA_VISIBLE_DEVICES": "0,1"}
    )
    assert (result.code, result.json["backend"], result.json["stages"][0]["status"]) == (
        1,
        "nccl",
        "fail",
    )


@pytest.fixture
def built(folder):
    """The folder that a wheel of envfix has been installed into."""
    source = folder / "source"
    shutil.copytree(
        REPOSITORY,
        source,
        symlinks=True,
        ignore=shutil.ignore_patterns(".*", "env", "build", "*.egg-info"),
    )
    subprocess.run(
        [sys.executable, "-m", "build", "-o", folder / "dist", source],
        check=True,
        capture_output=True,
    )
    shutil.rmtree(source)
    (wheel,) = folder.glob("dist/*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder / "site", wheel],
        check=True,
    )
    assert {path.name.partition("-")[0] for path in (folder / "site").iterdir()} == {
        "envfix",
        "bin",
    }
    return folder / "site"


def test_it_locks_around_a_broken_stack_and_then_reuses_what_it_made(tmp_path, oldest, no_driver):
    project = Project(tmp_path, oldest, no_driver)
    project.publish_torch("cpu_py36_h0_1", version="1.7.1")
    broken = {
        "PYTHONPATH": REPOSITORY / "tests/burnin/faults",
        "FAULT": "broken_release",
        "BROKEN_RELEASE": "1.7",
    }

    def up(*more, env):
        arguments = ["up", "--json", "--python", "3.6", *more]
        return envfix(*arguments, cwd=project.folder, env=project.env | env)

    first = up(env=broken)
    assert (first.code, first.json["verdict"]) == (0, "pass")
    assert first.json["stack"].startswith("torch 1.6.0")
    assert "# failed-burn-in: pytorch 1.7.1" in project.lock.read_text()
    stamps = [path.stat().st_mtime_ns for path in (project.lock, project.prefix)]
    unreachable = {"CONDA_CHANNEL_ALIAS": (tmp_path / "nowhere").as_uri()}
    assert up(env=unreachable).code == 0
    assert [path.stat().st_mtime_ns for path in (project.lock, project.prefix)] == stamps
    for change in ("--latest", "numpy"):
        assert up(change, env=unreachable).code == 3


def test_another_tools_lock_is_not_overwritten(folder):
    (folder / "env.lock").write_text("@EXPLICIT\n")
    result = envfix("up", cwd=folder)
    assert (result.code, (folder / "env.lock").read_text()) == (2, "@EXPLICIT\n")


TRAINS_AND_RESUMES = """
import pyarrow, torch, torchvision
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

sizes = dict(vocab_size=16, hidden_size=8, num_attention_heads=1, num_hidden_layers=1)
samples = [{"input_ids": torch.tensor([n, 1, 2]), "labels": n % 2} for n in range(16)]
for steps, resumes in ((2, False), (4, True)):
    model = BertForSequenceClassification(BertConfig(**sizes, intermediate_size=8))
    arguments = TrainingArguments("run", max_steps=steps, save_steps=2, report_to=[])
    trainer = Trainer(model, arguments, train_dataset=samples)
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))
    trainer.train(resume_from_checkpoint=resumes)
    assert (trainer.state.global_step, len(calls)) == (steps, 2)
"""


@pytest.mark.heavy
def test_from_a_built_wheel_to_a_trainer_that_saves_and_resumes(built, folder, no_driver):
    request = ["up", "torchvision", "pypi:transformers", "pypi:pyarrow", "--json"]
    env = no_driver | {"PYTHONPATH": built}
    result = envfix(*request, cwd=folder, env=env, program=built / "bin/envfix")
    assert (result.code, result.json["verdict"]) == (0, "pass"), result.out + result.err
    subprocess.run([folder / "env/bin/python", "-c", TRAINS_AND_RESUMES], cwd=folder, check=True)


@pytest.mark.heavy
def test_an_unpinned_torch_moves_so_that_the_pinned_timm_imports(folder, no_driver):
    (folder / "requirements.txt").write_text("torch\ntorchvision\ntimm==0.3.2\n")
    smoke = "python -c 'import timm; assert timm.__version__ == \"0.3.2\"'"
    request = ["-f", ".", "--relax", "--as-of", "2022-04-20", "--torch-from", "conda-forge"]
    result = envfix("up", *request, "--ranks=1", "--smoke", smoke, cwd=folder, env=no_driver)
    assert result.code == 0, result.out + result.err


@pytest.mark.heavy
def test_from_a_built_wheel_to_day_two_in_a_folder_with_a_space(built, tmp_path, no_driver):
    folder = tmp_path / "my project"
    folder.mkdir()

    def run(*arguments):
        env = no_driver | {"PYTHONPATH": built}
        result = envfix(*arguments, cwd=folder, env=env, program=built / "bin/envfix")
        assert result.code == 0, result.out + result.err
        return result

    def imports(name):
        return subprocess.run([folder / "env/bin/python", "-c", f"import {name}"]).returncode == 0

    assert run("up", "tqdm", "--ranks", "1", "--json").json["verdict"] == "pass"
    assert "verified entry cpu" in (folder / "env.lock").read_text()
    subprocess.run([folder / "env/bin/torchrun", "--help"], check=True, capture_output=True)
    added = run("add", "einops", "--ranks", "1", "--json").json
    assert [package["name"] for package in added["changes"]["added"]] == ["einops"]
    assert (added["changes"]["moved"], added["changes"]["removed"]) == ([], [])
    (tried,) = (stage for stage in added["stages"] if stage["status"] != "not run")
    assert [(row["name"], row["detail"]) for row in tried["figures"]["requirements"]] == [
        ("einops", None),
        ("tqdm", "it passed before"),
    ]
    with_both = (folder / "env.lock").read_text()

    removed = run("remove", "tqdm", "--ranks", "1", "--json").json
    of_ranks = [stage for stage in removed["stages"] if stage["name"] != "requirements"]
    assert {stage["status"] for stage in of_ranks} == {"pass"}  # torch looks for tqdm
    assert (imports("einops"), imports("tqdm")) == (True, False)
    run("undo")
    assert ((folder / "env.lock").read_text(), imports("tqdm")) == (with_both, True)

    paths = [folder / "env.lock", *folder.glob("env/conda-meta/*.json")]
    before = [path.stat().st_mtime_ns for path in paths]
    shown = run("up", "--ranks", "1").out
    assert shown.endswith("PASS\n") and f"source '{folder}/env/activate'" in shown
    assert [path.stat().st_mtime_ns for path in paths] == before
    shutil.rmtree(folder)
