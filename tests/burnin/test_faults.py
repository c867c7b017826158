"""Real faults, caused from outside the product. The bench fails a test that leaves litter."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.waiting import wait_for

pytestmark = pytest.mark.network

LOADER = "--stages=dataloader"
QUICK = ("--workers", "0", "--sample-shape", "4")  # for faults that are not the loader's


def assert_fails(result, cause):
    assert (result.code, result.json["verdict"], result.causes[0]) == (1, "fail", cause), (
        result.json["findings"]
    )


@pytest.mark.heavy
def test_signal_32(bench, real_env):
    prefix = real_env("--python", "3.6.5", "--torch", "1.6", "--allow", "python-signal-32-glibc")
    result = bench.run(prefix, LOADER, "--no-triage")
    assert_fails(result, "python-bug")
    assert "signal number 32 out of range" in result.evidence
    assert "signal number 32" in (Path(result.json["logs"]) / "launch1/rank0.log").read_text()


def test_dockers_default_shm(bench, modern):
    bench.shm_size = "64m"
    result = bench.run(modern, LOADER)
    assert_fails(result, "shm-exhausted")
    assert "need 220 MiB of /dev/shm, and 64 MiB is free" in result.evidence
    assert result.first["workaround"] == "DataLoader(..., num_workers=0)"


@pytest.mark.heavy
def test_open_file_limit(bench, oldest):
    limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh"]
    result = bench.run(
        oldest,
        LOADER,
        "--dataset",
        "datasets:ManyTensors",
        "--batch-size",
        "2",
        "--ranks",
        "1",
        before=limited,
    )
    assert_fails(result, "fd-limit")
    assert result.first["workaround"] == 'torch.multiprocessing.set_sharing_strategy("file_system")'


def test_long_tmpdir(bench, oldest):
    """The newest Pythons avoid such a folder by themselves."""
    tmpdir = Path(f"{bench.tmpdir}/".ljust(110, "x"))
    tmpdir.mkdir()
    result = bench.run(oldest, LOADER, "--ranks", "1", env={"TMPDIR": tmpdir})
    assert_fails(result, "tmpdir")
    assert result.first["workaround"] == "export TMPDIR=/tmp"
    assert [trial["passed"] for trial in result.json["stages"][1]["triage"]] == [False, True]


@pytest.mark.parametrize("victim", ["rank 1", "worker 1 of rank 1"])
@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGSTOP, "hang"), (signal.SIGKILL, "killed")]
)
def test_a_signal_from_outside(bench, oldest, needs, may_trace, victim, number, cause):
    process, rank, worker = bench.start_reading(oldest, "--stall-timeout", "3")
    pid = rank if victim == "rank 1" else worker
    os.kill(pid, number)
    result = bench.finish(process)
    assert_fails(result, cause)
    assert f"{victim} (pid {pid})" in result.first["evidence"][0]
    assert "rank 0" not in result.evidence
    assert "intermittent" in result.evidence
    assert result.first["workaround"] is None
    if cause == "hang":
        needs(may_trace, "leave to trace processes")
        assert ".py:" in result.first["evidence"][1]  # its stack, from py-spy


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_ending_envfix_ends_the_ranks_even_a_stopped_worker(bench, oldest, number):
    process, _, worker = bench.start_reading(oldest)
    os.kill(worker, signal.SIGSTOP)
    process.send_signal(number)
    assert process.wait(20) in (128 + number, -signal.SIGKILL)
    wait_for(lambda: not bench.litter() and not list(bench.tmpdir.iterdir()), timeout=20)


def test_a_lock_held_at_fork(bench, oldest):
    result = bench.run(
        oldest, LOADER, "--dataset", "datasets:HoldsLock", "--stall-timeout", "2", "--ranks", "1"
    )
    assert_fails(result, "fork-deadlock")
    assert result.first["workaround"] == 'DataLoader(..., multiprocessing_context="spawn")'
    assert "datasets.py" in result.evidence


@pytest.mark.parametrize("stack", ["oldest", "modern"])
def test_a_leak_under_a_slurm_limit(bench, request, stack):
    result = bench.run(
        request.getfixturevalue(stack),
        LOADER,
        "--dataset",
        "datasets:Leaking",
        env={"SLURM_MEM_PER_NODE": "4096"},
    )
    assert_fails(result, "host-oom")
    assert "killed in about" in result.evidence
    assert (
        35 <= int(result.evidence.split("it grows ")[1].split()[0]) <= 45
    )  # KiB; the dataset keeps 39


def test_a_job_that_does_not_fit_its_memory(bench, oldest):
    assert_fails(bench.run(oldest, LOADER, env={"SLURM_MEM_PER_NODE": "100"}), "host-oom")


@pytest.mark.parametrize(
    ("dataset", "shown"), [("datasets:Raising", "is not in the index"), ("missing:x", "No module")]
)
def test_a_dataset_that_raises(bench, oldest, dataset, shown):
    result = bench.run(oldest, LOADER, "--dataset", dataset)
    assert_fails(result, "user-code")
    assert shown in result.evidence


def test_failing_under_another_start_method_and_leaving_a_process_are_warnings(bench, oldest):
    result = bench.run(oldest, "--dataset", "datasets:Unpicklable", "--ranks", "1")
    assert (result.code, result.json["verdict"], result.causes) == (0, "warn", ["start-method"])
    assert [stage["status"] for stage in result.json["stages"]] == ["pass"] * 3 + ["warn"] * 2 + [
        "pass"
    ] * 3
    result = bench.run(
        oldest,
        "--dataset",
        "datasets:StartsServer",
        "--stages=dataloader,teardown",
        "--ranks",
        "1",
        *QUICK,
    )
    assert (result.code, result.causes) == (0, ["leak"])
    assert "sleep 600" in result.evidence


@pytest.mark.parametrize(
    ("fault", "stage", "shown"),
    [
        ("one_wrong_element", "collectives", "with 1 wrong: element 7777"),
        ("wrong_product", "compute", "float64 matrix product"),
        ("dead_tile", "compute", "rows' sums of a large float32"),
        ("drifting", "ddp", "differ from rank 0's"),
    ],
)
def test_wrong_results(bench, oldest, fault, stage, shown):
    result = bench.run(oldest, *QUICK, "--stages", stage, "--no-triage", fault=fault)
    assert_fails(result, "wrong-result")
    assert result.evidence.startswith("rank 1: ")
    assert shown in result.evidence


@pytest.mark.heavy
def test_one_lost_gradient_among_eight_ranks(bench, oldest):
    options = ("--stages=ddp", "--ranks=8", "--no-triage")
    result = bench.run(oldest, *QUICK, *options, fault="one_lost_gradient")
    assert_fails(result, "wrong-result")
    assert "in step 10" in result.evidence


def test_a_wrong_pythonhome(bench, oldest, tmp_path):
    (tmp_path / "env/bin").mkdir(parents=True)
    (tmp_path / "env/bin/python").symlink_to(oldest / "bin/python")
    result = bench.run(tmp_path / "env", "--stages=import", env={"PYTHONHOME": sys.base_prefix})
    assert (result.first["id"], result.first["workaround"]) == (
        "python-home-wrong",
        "unset PYTHONHOME",
    )


def test_a_file_that_hides_a_module_of_pythons(bench, oldest):
    (bench.folder / "signal.py").write_text("RATE = 16000")
    result = bench.run(
        oldest, LOADER, "--ranks=1", "--start-method=spawn", "--no-triage", "--stall-timeout=5"
    )
    assert_fails(result, "user-code")
    assert "signal.py has the name" in result.evidence


def test_compile_without_a_compiler(bench, modern):
    result = bench.run(modern, "--stages=compile", "--ranks=1", "--no-triage", env={"CXX": "/none"})
    assert_fails(result, "toolchain")


def test_the_rank_that_stays_out_of_a_collective_is_named_and_not_the_one_waiting(bench, oldest):
    result = bench.run(
        oldest,
        "--stages=collectives",
        "--no-triage",
        "--stall-timeout",
        "2",
        fault="skips_collective",
    )
    assert_fails(result, "hang")
    assert "rank 1 " in result.evidence
    assert "rank 0" not in result.evidence


def test_one_slowed_rank(bench, oldest):
    result = bench.run(oldest, *QUICK, "--stages=ddp", fault="slow")
    assert (result.code, result.json["verdict"], result.causes) == (0, "warn", ["straggler"])
    assert result.evidence.startswith("rank 1 computes")


@pytest.mark.heavy
def test_workers_confined_to_one_core_and_numpy_2_from_pip(bench, real_env, needs):
    needs(len(os.sched_getaffinity(0)) > 1, "two cores")
    openmp = ("llvm-openmp=17", "_openmp_mutex=*=*_llvm", "nomkl")  # MKL would double the download
    prefix = real_env("--torch", "2.1", "--python", "3.11", *openmp)
    result = bench.run(prefix, LOADER, "--ranks", "1", "--sample-shape", "4")
    assert (result.code, result.first["id"]) == (0, "llvm-openmp-fork-affinity")
    assert "may only run on CPU" in result.evidence
    prefix.with_suffix(".made").unlink()  # no later run may take the damaged environment
    subprocess.run([prefix / "bin/python", "-m", "pip", "install", "-q", "numpy>=2"], check=True)
    result = bench.run(prefix, "--stages=import", "--no-triage")
    assert_fails(result, "library-mismatch")
    assert (result.first["id"], result.json["stages"][0]["status"]) == ("torch-numpy2-abi", "fail")


def test_a_torch_that_fails_to_import(bench, oldest):
    result = bench.run(
        oldest,
        "--stages=compute",
        "--no-triage",
        fault="broken_release",
        env={"BROKEN_RELEASE": "1.6"},
    )
    assert_fails(result, "library-mismatch")
    assert [stage["status"] for stage in result.json["stages"][:2]] == ["fail", "not run"]


def test_a_library_from_outside_the_environment(bench, oldest):
    library = next(oldest.glob("lib/libstdc++.so.6.*[0-9]"))
    (bench.folder / library.name).write_bytes(library.read_bytes())
    result = bench.run(oldest, "--stages=import", env={"LD_PRELOAD": bench.folder / library.name})
    assert (result.code, result.first["id"]) == (0, "library-shadowed")


@pytest.mark.parametrize(
    ("models", "setting", "arguments", "cause"),
    [
        (None, {}, ["--gpus", "2"], "gpu-assignment"),
        (["A100"], {}, ["--gpus", "2"], "gpu-assignment"),
        (["A100", "A100"], {"gpu1_handle": "!15"}, [], "gpu-hardware"),
        (["A100"], {"init": "!18"}, [], "driver-mismatch"),
        (["A100"], {}, [], "cpu-only-build"),
    ],
)
def test_it_never_falls_back_to_the_cpu(bench, oldest, nvml, models, setting, arguments, cause):
    result = bench.run(
        oldest, *arguments, env=nvml("535.104.05", *models, **setting) if models else None
    )
    assert_fails(result, cause)
    assert result.json["stages"] == []
