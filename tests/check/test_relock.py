"""The command that `check` suggests for a lock, put to the test."""

import json
import shlex

import pytest

from support.cli import envfix

V100 = {"name": "V100", "compute_capability": "7.0"}
A100 = {"name": "A100", "compute_capability": "8.0"}
RTX_5090 = {"name": "RTX 5090", "compute_capability": "12.0"}
OLD_GLIBC = [(V100, "470.82.01", "2.17"), (A100, "535.104.05", "2.28")]
FAR_APART = [(V100, "450.80.02", "2.28"), (RTX_5090, "580.65.06", "2.28")]


def profiles(nodes):
    common = {"schema": 1, "platform": "linux-64"}
    return "\n".join(
        json.dumps(common | {"hostname": driver, "driver": driver, "glibc": glibc, "gpus": [gpu]})
        for gpu, driver, glibc in nodes
    )


@pytest.fixture
def run(tmp_path, no_driver):
    def run(*arguments, input=""):
        return envfix(*arguments, env=no_driver, cwd=tmp_path, input=input)

    made = run("lock", "--gpu-model=A100", "--driver=550", "--glibc=2.28", "-o", "old.lock")
    assert made.code == 0, made.err
    return run


def remedies(result):
    return {finding["command"] for finding in result.json["findings"]} - {None}


@pytest.mark.parametrize(
    "target",
    [
        ["--host", "my nodes.json"],
        ["--host", "-"],
        ["--host", "new.json", "--gpu-model=V100", "--driver=470.82.01", "--glibc=2.17"],
        ["--gpu-model=V100", "--driver=470.82.01", "--glibc=2.17"],
    ],
)
@pytest.mark.network
def test_the_remedys_lock_passes_the_same_check(run, tmp_path, target):
    nodes = profiles(OLD_GLIBC)
    (tmp_path / "my nodes.json").write_text(nodes)
    (tmp_path / "new.json").write_text(profiles(OLD_GLIBC[1:]))
    (command,) = remedies(run("check", "old.lock", *target, "--json", input=nodes))
    assert ("--host=" in command) == target[1].endswith(".json")
    assert run(*shlex.split(command)[1:]).code == 0
    assert run("check", "new-old.lock", *target, input=nodes).code == 0


def test_no_remedy_describes_a_machine_that_cannot_exist(run, tmp_path):
    nodes = profiles(FAR_APART)
    (tmp_path / "nodes.json").write_text(nodes)
    named = run("check", "old.lock", "--host", "nodes.json", "--json")
    (command,) = remedies(named)
    assert command.endswith(f"-o {tmp_path}/new-old.lock --host=nodes.json")
    assert remedies(run("check", "old.lock", "--host", "-", "--json", input=nodes)) == set()
