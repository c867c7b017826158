"""What must pass."""

import os
import re
import subprocess
import sys

import pytest

from support.cli import envfix as run_envfix

pytestmark = pytest.mark.network

STAGES = [
    "import",
    "compute",
    "dataloader (fork)",
    "dataloader (spawn)",
    "dataloader (forkserver)",
    "collectives",
    "ddp",
    "teardown",
]


@pytest.mark.alone
@pytest.mark.heavy
def test_the_default_run_passes_every_stage_with_all_cores_busy(bench, modern):
    hogs = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"])
        for _ in os.sched_getaffinity(0)
    ]
    try:
        result = bench.run(modern)
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    report = result.json
    assert (result.code, report["verdict"], report["findings"]) == (0, "pass", [])
    assert [(stage["name"], stage["status"]) for stage in report["stages"]] == [
        (name, "pass") for name in STAGES
    ]
    assert (report["backend"], report["devices"], report["logs"]) == ("gloo", ["cpu", "cpu"], None)
    assert report["stages"][2]["figures"]["shm_bytes"] > 64 << 20
    assert not list(bench.tmpdir.glob("envfix-*"))


def test_the_oldest_stack_as_the_active_environment_with_three_ranks_and_a_soak(bench, oldest):
    env = bench.env | {"CONDA_PREFIX": oldest}
    result = run_envfix(
        "burnin",
        "--ranks",
        "3",
        "--duration",
        "5",
        "--workers",
        "1",
        "--sample-shape",
        "3,8,8",
        env=env,
        before=bench.inside,
    )
    assert result.code == 0
    assert result.out.startswith("Burn-in: 3 ranks on cpu, gloo\n")
    # How many steps fit into the soak depends on the machine. Its length does not.
    assert float(re.search(r"ddp +([\d.]+) s", result.out)[1]) >= 5
    assert result.out.endswith("\nPASS\n")
    assert "\x1b" not in result.out + result.err


@pytest.mark.parametrize("dataset", ["Caching", "Stream", "ragged"])
def test_users_datasets(bench, oldest, dataset):
    arguments = ["--stages=dataloader,ddp,teardown", "--dataset", f"datasets:{dataset}"]
    assert bench.run(oldest, "--ranks", "1", *arguments).json["findings"] == []


def test_a_slow_first_import_is_not_a_stall(bench, oldest):
    result = bench.run(oldest, "--stages=collectives", "--stall-timeout", "3", fault="slow_import")
    assert result.json["findings"] == []


@pytest.mark.heavy
def test_compile(bench, modern):
    report = bench.run(modern, "--stages=teardown", "--compile", "--ranks=1").json
    assert (report["verdict"], report["stages"][1]["name"]) == ("pass", "compile")


def test_compile_is_skipped_on_a_torch_without_it(bench, oldest):
    report = bench.run(oldest, "--stages=compile", "--ranks=1").json
    assert (report["verdict"], report["skipped"][0]["what"]) == ("warn", "compile")


def test_a_venv_may_take_torch_from_the_python_that_it_was_made_from(oldest, no_driver, tmp_path):
    options = ["--without-pip", "--system-site-packages"]
    subprocess.run([oldest / "bin/python", "-m", "venv", *options, tmp_path / "v"], check=True)
    stage = ["--ranks", "1", "--stages", "import", "--json"]
    result = run_envfix("burnin", "-p", tmp_path / "v", *stage, env=no_driver)
    assert (result.code, result.json["stages"][0]["status"]) == (0, "pass"), result.out
