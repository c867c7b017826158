"""The burn-in across nodes: in network namespaces, under torchrun, and under a real Slurm."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from envfix.host.profile import parse_profiles
from support import cluster
from support.cli import ENVFIX, Result, envfix, environment
from support.waiting import wait_for

pytestmark = pytest.mark.network

QUICK = ("--json", "--ranks", "1", "--workers", "0", "--sample-shape", "4")


@pytest.fixture
def network(needs):
    needs(
        os.geteuid() == 0 and shutil.which("ip") and shutil.which("nft"),
        "root, iproute2 and nftables",
    )
    with contextlib.closing(cluster.Network(4)) as network:
        yield network


def on_nodes(bench, network, prefixes, *arguments):
    """Starts a task, as srun would, on each node that has a prefix. Returns the one report."""
    step = {
        "SLURM_JOB_ID": 7,
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": len(prefixes),
        "SLURM_STEP_NODELIST": f"10.77.0.[1-{len(prefixes)}]",
    }
    tasks = []
    for index, prefix in enumerate(prefixes):
        own = {
            "SLURM_PROCID": index,
            "SLURM_NODEID": index,
            "SLURMD_NODENAME": f"10.77.0.{index + 1}",
        }
        env = environment(bench.env | step | own | {"GLOO_SOCKET_IFNAME": "eth0"})
        node = [*bench.inside, *network.on(index + 1)]
        command = [*node, ENVFIX, "burnin", "-p", prefix, *QUICK, *arguments]
        tasks += (
            [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)]
            if prefix
            else []
        )
    out = "".join(task.communicate(timeout=240)[0] for task in tasks)
    (code,) = {task.returncode for task in tasks}
    return Result(code, out, "")


def test_four_healthy_nodes(bench, network, oldest):
    result = on_nodes(bench, network, [oldest] * 4)
    assert (
        result.code,
        result.json["findings"],
        len(result.json["nodes"]),
        result.json["exclude"],
    ) == (0, [], 4, None)
    assert [stage["status"] for stage in result.json["stages"] if "all nodes" in stage["name"]] == [
        "pass",
        "pass",
    ]


@pytest.mark.parametrize(
    ("stage", "together"),
    [("compute", []), ("collectives", ["collectives"]), ("ddp", ["collectives", "ddp"])],
)
def test_nodes_run_together_only_for_collectives_or_ddp(bench, network, oldest, stage, together):
    result = on_nodes(bench, network, [oldest] * 2, "--stages", stage)
    assert (result.code, len(result.json["nodes"])) == (0, 2)
    names = [report["name"] for report in result.json["stages"]]
    assert names[names.index("import") :] == [
        "import",
        stage,
        *(f"{name} (all nodes)" for name in together),
    ]


def test_a_soak_under_torchrun_on_one_node(bench, oldest, modern):
    burnin = [ENVFIX, "burnin", "-p", oldest, *QUICK, "--stages=ddp", "--duration=4"]
    launcher = [modern / "bin/torchrun", "--standalone", "--nproc-per-node=2", "--no-python"]
    out = subprocess.check_output([*bench.inside, *launcher, *burnin], env=environment(bench.env))
    assert json.loads(out)["stages"][-1]["seconds"] >= 4


@pytest.mark.heavy
def test_a_cut_link(bench, network, oldest):
    network.cut(2, 3)
    patience = ["--stall-timeout", "4", "--join-timeout", "60"]
    result = on_nodes(bench, network, [oldest] * 4, "--stages=collectives", *patience)
    assert (result.code, result.first["evidence"]) == (
        1,
        ["the link between 10.77.0.2 and 10.77.0.3 fails"],
    )
    assert result.json["exclude"] == "10.77.0.3"


def test_a_missing_node(bench, network, oldest):
    result = on_nodes(bench, network, [oldest, oldest, None, oldest], "--join-timeout", "6")
    assert (result.code, result.evidence, result.json["exclude"]) == (
        1,
        "10.77.0.3 never arrived",
        "10.77.0.3",
    )


def test_a_node_with_another_torch(bench, network, oldest, modern):
    result = on_nodes(bench, network, [modern, oldest, oldest, oldest])
    assert (result.code, result.json["exclude"]) == (1, "10.77.0.1")
    assert re.fullmatch(r"10.77.0.1: torch is 2\S+, and 1.6.0 on 3 others", result.evidence)


@pytest.mark.heavy
def test_under_torchrun_two_tasks_on_each_of_two_nodes(bench, network, oldest, modern):
    meeting = [
        "--nnodes=2",
        "--nproc-per-node=2",
        "--master-addr=10.77.0.1",
        "--no-python",
        ENVFIX,
        "burnin",
        "-p",
        oldest,
    ]
    env = environment(bench.env | {"GLOO_SOCKET_IFNAME": "eth0"})
    agents = [
        subprocess.Popen(
            [
                *bench.inside,
                *network.on(rank + 1),
                modern / "bin/torchrun",
                f"--node-rank={rank}",
                *meeting,
                *QUICK,
            ],
            env=env,
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    report = json.loads(b"".join(agent.communicate(timeout=240)[0] for agent in agents))
    assert ([agent.returncode for agent in agents], report["verdict"], report["devices"]) == (
        [0, 0],
        "pass",
        ["cpu"] * 2,
    )
    assert report["stages"][-1]["name"] == "ddp (all nodes)"


@pytest.mark.xdist_group("slurm")
class TestSlurm:
    @pytest.fixture(scope="class")
    @staticmethod
    def slurm(needs):
        needs(
            os.geteuid() == 0
            and all(map(shutil.which, ["ip", "slurmctld", "slurmd", "srun", "munged"])),
            "root and Slurm",
        )
        with cluster.slurm() as run:
            yield run

    @pytest.fixture
    def submit(self, slurm, tmp_path, no_driver):
        def run(script, *options):
            (tmp_path / "job.sh").write_text(script)
            env = no_driver | {
                "PATH": f"{Path(ENVFIX).parent}:{os.environ['PATH']}",
                "HOME": "/nonexistent",
            }
            job = slurm(
                "sbatch",
                "--parsable",
                "--output=job.out",
                *options,
                "job.sh",
                cwd=tmp_path,
                env=env,
            ).stdout.strip()
            wait_for(lambda: not slurm("squeue", "--noheader").stdout, timeout=240, pause=0.5)
            return "JobState=COMPLETED" in slurm("scontrol", "show", "job", job).stdout, (
                tmp_path / "job.out"
            ).read_text()

        return run

    @pytest.mark.parametrize("options", [[], ["--label"]])
    def test_profiles_of_all_tasks_arrive_whole_and_make_one_lock(
        self, slurm, nvml, likeness, options
    ):
        node = nvml("580.65.06", *["V100"] * 8)
        profiles = slurm(
            "srun", "--nodes=2", "--ntasks=4", *options, ENVFIX, "detect", "--json", env=node
        ).stdout
        assert [len(host.gpus) for host in parse_profiles(profiles, "srun")] == [8] * 4
        assert (
            "/pytorch-2.11.0-cuda129"
            in slurm(ENVFIX, "lock", "--host", "-", input=profiles, env=likeness.env).stdout
        )

    def test_a_job_over_its_memory_is_warned_first(self, submit, tmp_path):
        leak = "import time\nkept = []\nwhile True: kept.append(b'x' * (3 << 20)); time.sleep(0.1)"
        (tmp_path / "leak.py").write_text(leak)
        completed, out = submit("#!/bin/sh\nexec envfix run -- python leak.py\n", "--mem=400")
        assert not completed
        assert out.index("killed in about") < out.lower().index("exceeded"), out
        # Slurm kills envfix too, so the cause comes from the log.
        assert envfix("diagnose", "-", "--json", input=out).causes == ["host-oom"], out

    @pytest.mark.parametrize(
        ("script", "outcome", "causes"),
        [
            ("echo step 1", "finished", []),
            ("echo step 1; exit 3", "failed", ["unknown"]),
            ("python -c 'import absent'; echo Job finished", "failed", ["missing-package"]),
            ("scancel $SLURM_JOB_ID; sleep 60", "interrupted", ["killed"]),
        ],
    )
    def test_diagnose_asks_for_a_job(self, slurm, submit, tmp_path, script, outcome, causes):
        _, out = submit(f"#!/bin/sh\necho $SLURM_JOB_ID\n{script}\n", "--error=my errors-%j")
        job = out.split()[0]
        done = slurm(ENVFIX, "diagnose", "--job", job, "--json")
        result = Result(done.returncode, done.stdout, done.stderr)
        assert (result.json["outcome"], result.causes) == (outcome, causes)
        assert result.json["logs"] == [f"{tmp_path}/job.out", f"{tmp_path}/my errors-{job}"]

    def test_diagnose_of_a_job_that_slurm_does_not_know(self, slurm):
        done = slurm(ENVFIX, "diagnose", "--job", "999999")
        assert done.returncode == 2
        assert "no record of job 999999" in done.stderr

    def test_a_signal_to_the_step_reaches_the_job_once(self, slurm, tmp_path):
        job = """\
import os, signal, subprocess, time
signal.signal(signal.SIGUSR1, lambda *ignored: print("checkpoint"))
subprocess.Popen(["scancel", "--signal=USR1", os.environ["SLURM_JOB_ID"]])
time.sleep(3)
"""
        assert (
            slurm("srun", ENVFIX, "run", "--", Path(ENVFIX).with_name("python"), "-c", job).stdout
            == "checkpoint\n"
        )
