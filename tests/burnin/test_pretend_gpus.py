"""The CUDA and NCCL branches of the burn-in, under support/pretend_cuda/."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from envfix.host.profile import parse_profiles
from support.cli import ENVFIX, REPOSITORY, Result, environment, with_tmpfs
from support.packages import write
from support.pretend import machine
from support.waiting import wait_for

pytestmark = pytest.mark.network

QUICK = ("--workers", "0", "--sample-shape", "4")


def statuses(result):
    return {stage["name"]: stage["status"] for stage in result.json["stages"]}


def figures(result, name):
    return next(stage["figures"] for stage in result.json["stages"] if stage["name"] == name)


def assert_passes(result):
    assert (result.code, result.json["findings"], result.json["verdict"]) == (0, [], "pass")
    assert set(statuses(result).values()) == {"pass"}


def launches(result):
    return len(list(Path(result.json["logs"]).glob("launch*")))


def test_one_gpu_through_every_stage(bench, pretend_env, nvml):
    result = bench.run(pretend_env, "--sample-shape", "4", "--workers", "1", env=machine(nvml, 1))
    assert_passes(result)
    assert (result.json["backend"], len(statuses(result))) == ("nccl", 8)
    assert figures(result, "compute")["memory_checked_bytes"] > 40 << 20  # of 64 MiB


@pytest.mark.heavy
def test_two_exclusive_gpus_that_are_slow_to_start_and_to_exit(bench, pretend_env, nvml, tmp_path):
    exclusive = {"gpu0_mode": 3, "gpu1_mode": 3}
    env = machine(nvml, 2, exclusive, exclusive=tmp_path, nccl_start=30, exit=10)
    result = bench.run(pretend_env, *QUICK, "--stall-timeout", "15", env=env)
    assert_passes(result)
    assert figures(result, "collectives")["transports"] == {"P2P": 1}


@pytest.mark.heavy
def test_nccl_may_start_slowly_as_the_group_is_joined(bench, pretend_env, nvml):
    env = machine(nvml, 2, nccl_start=12, nccl_eager=1)
    options = ("--stages", "collectives", "--stall-timeout", "8")
    assert_passes(bench.run(pretend_env, *options, env=env))


@pytest.mark.alone
@pytest.mark.heavy
def test_eight_gpus(bench, pretend_env, nvml, tmp_path):
    result = bench.run(pretend_env, *QUICK, "--log-dir", tmp_path, env=machine(nvml, 8))
    assert_passes(result)
    assert figures(result, "gpu-to-gpu")["pairs"] == 56
    assert launches(result) == 1


@pytest.mark.heavy
def test_ten_gpus_have_too_many_peers_for_one_group(bench, pretend_env, nvml):
    assert_passes(bench.run(pretend_env, "--stages=gpu-to-gpu", env=machine(nvml, 10)))


def test_a_gpu_that_another_job_uses_is_left_its_memory(bench, pretend_env, nvml):
    env = machine(nvml, 1, {"gpu0_process": "4242 1000000"})
    result = bench.run(pretend_env, "--stages=compute", env=env)
    assert figures(result, "compute")["memory_checked_bytes"] < 7 << 20


def test_among_mixed_models_the_ranks_get_the_gpus_that_nvml_watches(bench, pretend_env, nvml):
    env = machine(nvml, 2, {"gpu1_name": "NVIDIA H200"})
    result = bench.run(pretend_env, "--stages=import", "--gpus=1", env=env)
    assert result.json["changed_variables"] == {"CUDA_VISIBLE_DEVICES": "GPU-0a0b,GPU-1a1b"}


@pytest.mark.heavy
def test_messages_reach_256_mib_where_there_is_room(bench, pretend_env, nvml):
    result = bench.run(pretend_env, "--stages=collectives", env=machine(nvml, 1, memory=80 << 30))
    assert figures(result, "collectives")["largest_message_bytes"] == 256 << 20


@pytest.mark.parametrize(
    ("fault", "stage", "cause", "shown"),
    [
        ("flipped-bit", "compute", "wrong-result", "differs from the first in 1 of"),
        ("bad-memory", "compute", "wrong-result", "1 values changed in block 7"),
        ("one-size-corrupt", "collectives", "wrong-result", "all-reduce of 262,144 bytes"),
        ("slow", "ddp", "straggler", "computes at 50%"),
    ],
)
def test_a_fault_of_one_gpu(bench, pretend_env, nvml, fault, stage, cause, shown):
    env = machine(nvml, 2, fault=fault)
    result = bench.run(pretend_env, *QUICK, "--stages", stage, "--no-triage", env=env)
    assert (result.code, result.causes) == (int(cause != "straggler"), [cause])
    assert result.evidence.startswith("rank 1")
    assert shown in result.evidence


@pytest.mark.heavy
def test_a_peer_copy_that_hangs(bench, pretend_env, nvml):
    env = machine(nvml, 2, fault="peer-hang")
    result = bench.run(pretend_env, "--stages=gpu-to-gpu", "--stall-timeout", "2", env=env)
    assert (result.code, result.causes) == (1, ["p2p-hang"])
    assert result.first["workaround"] == "export NCCL_P2P_DISABLE=1"
    assert "protects DDP alone" in result.evidence


@pytest.mark.parametrize(
    ("switches", "variables", "expected"),
    [
        ({}, {"NCCL_P2P_DISABLE": 1}, "nccl-avoids-nvlink"),
        ({"fault": "slow-link"}, {}, "gpu-links-slow"),
    ],
)
def test_a_poor_link_within_the_node(bench, pretend_env, nvml, switches, variables, expected):
    env = machine(nvml, 2, **switches) | variables
    result = bench.run(pretend_env, "--stages=collectives", env=env)
    assert (result.json["verdict"], result.first["id"]) == ("warn", expected)


@pytest.mark.heavy
def test_make_gpu_test(bench, pretend_env, nvml, tmp_path):
    """Its planted faults need a real GPU."""
    arguments = f"ARGS=-p {pretend_env} -o {tmp_path} --only detect check node_health"
    command = ["make", "-C", REPOSITORY, "gpu-test", f"PYTHON={sys.executable}", arguments]
    subprocess.run(command, env=environment(bench.env | machine(nvml, 1)), check=True)
    assert len(parse_profiles((tmp_path / "host.json").read_text(), "host")[0].gpus) == 1
    assert subprocess.run(command, env=environment(bench.env)).returncode != 0
    assert "NVML shows no GPU" in (tmp_path / "report.json").read_text()


class TestNodeHealth:
    def test_needs_one_launch(self, bench, pretend_env, nvml, tmp_path):
        result = bench.run(
            pretend_env, "--node-health", "--log-dir", tmp_path, env=machine(nvml, 2)
        )
        assert_passes(result)
        assert launches(result) == 1

    @pytest.mark.heavy
    def test_a_peer_copy_that_hangs(self, bench, pretend_env, nvml):
        result = bench.run(pretend_env, "--node-health", env=machine(nvml, 2, fault="peer-hang"))
        assert (result.code, result.causes) == (1, ["p2p-hang"])

    def test_a_failed_fabric(self, bench, pretend_env, nvml):
        env = machine(nvml, 2, {"gpu1_fabric": "3 9"})
        result = bench.run(pretend_env, "--node-health", env=env)
        assert (result.code, result.causes[0]) == (1, "fabric-manager")


def on_two_nodes(bench, prefix, machines, *arguments, meanwhile=lambda: None):
    """Two tasks as srun would start them, each on a node with an active InfiniBand port."""
    port = {"state": "4: ACTIVE", "link_layer": "InfiniBand", "rate": "400 Gb/sec (4X NDR)"}
    write(bench.folder / "infiniband/mlx5_0/ports/1", port)
    with_port = [*with_tmpfs("/sys/class", "1m"), "sh", "-c"]
    with_port += ['cp -r infiniband /sys/class && exec "$@"', "sh"]
    step = {"SLURM_JOB_ID": time.monotonic_ns(), "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
    step["SLURM_STEP_NODELIST"] = "127.0.0.[1-2]"
    tasks = []
    for index, variables in enumerate(machines):
        own = {"SLURM_PROCID": index, "SLURM_NODEID": index, "SLURMD_NODENAME": f"n{index}"}
        command = [ENVFIX, "burnin", "-p", prefix, "--json", *QUICK, *arguments]
        env = environment(bench.env | step | own | variables)
        command = [*bench.inside, *with_port, *command]
        tasks.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
    meanwhile()
    out = "".join(task.communicate(timeout=300)[0] for task in tasks)
    return Result(tasks[0].returncode, out, "")


def test_nodes_that_fall_back_to_sockets(bench, pretend_env, nvml):
    machines = [machine(nvml, 1, network="Socket")] * 2
    result = on_two_nodes(bench, pretend_env, machines, "--stages=collectives")
    assert (result.json["verdict"], result.first["id"]) == ("warn", "nccl-avoids-infiniband")
    assert "mlx5_0" in result.evidence
    assert result.json["exclude"] is None


@pytest.mark.heavy
def test_an_xid_during_a_soak_across_nodes(bench, pretend_env, nvml, tmp_path):
    def strike_in_the_soak():
        def is_soaking():
            words = (path.read_text() for path in bench.tmpdir.glob("*/group1/*.status"))
            return any("repeating a" in each for each in words)

        wait_for(is_soaking, timeout=240, pause=0.01)
        (tmp_path / "now").touch()

    machines = [
        machine(nvml, 1),
        machine(nvml, 1, {"gpu0_xid": 79, "gpu0_xid_after": tmp_path / "now"}),
    ]
    arguments = ("--stages=ddp", "--duration", "4")
    result = on_two_nodes(bench, pretend_env, machines, *arguments, meanwhile=strike_in_the_soak)
    assert (result.code, result.causes, result.json["exclude"]) == (1, ["gpu-hardware"], "n1")
    assert "Xid 79" in result.evidence
    assert figures(result, "collectives (all nodes)")["transports"] == {"NET/IB": 1}
