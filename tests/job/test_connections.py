"""The monitors of several tasks pool what they see, and do without each other if they must."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from support import cluster, jobs
from support.cli import ENVFIX, environment
from support.tiny_torch import stand_in_for_torch
from support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def tasks(tmp_path, no_driver):
    """Starts a task for each program, with srun's variables. They all write to one log."""
    everyone = []

    def start(*programs, options=(), env=None, folder=tmp_path):
        started = []
        step = {
            "SLURM_JOB_ID": jobs.free_port(),
            "SLURM_STEP_ID": 0,
            "SLURM_STEP_NUM_TASKS": len(programs),
            "SLURM_STEP_NODELIST": "localhost",
            "SLURM_NODEID": 0,
        }
        for task, program in enumerate(programs):
            variables = no_driver | step | {"SLURM_PROCID": task} | (env or {})
            with (folder / "log").open("a") as log:
                words = [sys.executable, "-c", program] if isinstance(program, str) else program
                command = [ENVFIX, "run", *options, f"--report={task}.json", "--", *words]
                started.append(
                    subprocess.Popen(
                        command, env=environment(variables), stdout=log, stderr=log, cwd=folder
                    )
                )
        everyone.extend(started)
        return started

    yield start
    for process in everyone:
        process.kill()


def codes(processes):
    return [process.wait(60) for process in processes]


def test_the_tasks_of_a_node_are_added_up_against_its_memory(tasks, tmp_path):
    hold = "import time; kept = b'x' * (90 << 20); time.sleep(4)"
    assert codes(tasks(hold, hold, env={"SLURM_MEM_PER_NODE": 200})) == [0, 0]
    assert (tmp_path / "log").read_text().count(", for 2 tasks [host-oom]") == 1


def test_a_quiet_task_is_not_stuck_while_another_works(tasks, tmp_path):
    waits = "import pathlib, time; time.sleep(6); pathlib.Path('done').touch()"
    works = "import os, time\nwhile not os.path.exists('done'): time.sleep(0.1)"
    options = ["--stall-timeout", "2", "--kill-on-stall"]
    assert codes(tasks(waits, works, options=options)) == [0, 0]
    assert "stuck" not in (tmp_path / "log").read_text()


def test_a_task_is_never_ended_after_its_coordinator_was_lost(tasks, tmp_path):
    waits = "import pathlib, time; time.sleep(2); pathlib.Path('ready').touch(); time.sleep(5)"
    options = ["--stall-timeout", "2", "--kill-on-stall"]
    works = "import time\nfor _ in range(50): time.sleep(0.1)"
    coordinator, other = tasks(works, waits, options=options)
    wait_for((tmp_path / "ready").exists, timeout=30)
    coordinator.send_signal(signal.SIGKILL)
    assert other.wait(60) == 0
    log = (tmp_path / "log").read_text()
    assert "is lost. The job goes on" in log
    assert "1 of the job's monitors gave no answer" in log


def test_independent_tasks_get_their_own_causes_and_codes(tasks, tmp_path):
    early = "import os, time\nwhile not os.path.exists('started'): time.sleep(0.1)\n{}['lr']"
    late = "import time; open('started', 'w'); time.sleep(7); import no_such_module"
    assert codes(tasks("import time; time.sleep(1)", early, late)) == [0, 1, 1]
    log = (tmp_path / "log").read_text()
    assert (log.count("[user-exception]"), log.count("[module-missing]")) == (1, 1), log


def until(name):
    return f"import os, time\nwhile not os.path.exists({name!r}): time.sleep(0.1)\n"


def report_of(folder, task):
    return json.loads((folder / f"{task}.json").read_text())


def test_one_task_that_hangs_is_ended_whatever_the_others_do(tasks, tmp_path):
    stand_in_for_torch(tmp_path)
    locked = "import threading, torch; threading.Event().wait(40)"
    asleep = "import time, torch; time.sleep(40)"
    sweeps = {
        "another has failed": (asleep, "raise SystemExit(1)"),
        "task 0 has ended": ("pass", asleep, "import time; time.sleep(1)"),
        "another works": ("pass", locked, f"import torch\n{until('1.json')}"),
    }
    started = {}
    for name, programs in sweeps.items():
        (tmp_path / name).mkdir()
        env = {"PYTHONPATH": tmp_path}
        started[name] = tasks(*programs, options=jobs.STRICT, env=env, folder=tmp_path / name)
    ended = -signal.SIGTERM
    assert {name: codes(each) for name, each in started.items()} == {
        "another has failed": [ended, 1],
        "task 0 has ended": [0, ended, 0],
        "another works": [0, ended, 0],
    }, [(tmp_path / name / "log").read_text() for name in sweeps]
    reports = [report_of(tmp_path / "another works", task) for task in range(3)]
    assert [each["recovery"] and each["recovery"]["action"] for each in reports] == [
        None,
        "retry",
        None,
    ]
    assert reports[1]["findings"][0]["id"] == "job-stalled"


@pytest.mark.network
def test_a_process_group_within_one_task_is_judged_and_ended_alone(tasks, oldest, tmp_path):
    def group(*arguments):
        variables = [f"{name}={value}" for name, value in jobs.rendezvous(3).items()]
        return ["env", *variables, oldest / "bin/python", *arguments]

    works = f"""
import torch.distributed as dist
dist.init_process_group("gloo", rank=0, world_size=1)
{until("1.json")}
"""
    hangs = group(jobs.SCRIPTS / "hangs.py", "another")
    first, second = codes(tasks(group("-c", works), hangs, options=jobs.STRICT))
    assert (first, second != 0) == (0, True), (tmp_path / "log").read_text()
    assert "Rank 1 called another collective" in report_of(tmp_path, 1)["findings"][0]["summary"]
    assert report_of(tmp_path, 0)["recovery"] is None


@pytest.mark.network
def test_torchrun_on_two_nodes_gives_one_report(modern, no_driver, needs, tmp_path):
    needs(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2")
    with contextlib.closing(cluster.Network(2)) as network:
        nodes = []
        for number, ranks in enumerate([1, 2]):
            launch = f"torchrun --nnodes=2 --node-rank={number} --nproc-per-node={ranks}".split()
            job = [*launch, "--master-addr=10.77.0.1", jobs.SCRIPTS / "hangs.py", "another"]
            variables = {"GLOO_SOCKET_IFNAME": "eth0", "SLURMD_NODENAME": f"node{number}"}
            nodes.append(
                subprocess.Popen(
                    [
                        *network.on(number + 1),
                        ENVFIX,
                        "run",
                        "-p",
                        modern,
                        *jobs.STRICT,
                        "--",
                        *job,
                    ],
                    env=environment(no_driver | variables),
                    stderr=subprocess.PIPE,
                    text=True,
                )
            )
        first, second = (node.communicate(timeout=120)[1] for node in nodes)
    assert 0 not in [node.returncode for node in nodes]
    assert first.count("envfix: error: ") == 1, first
    assert "Rank 1 called another collective" in first
    assert "ranks 0, 2 on node[0-1] are in all_reduce 6" in first
    assert "envfix: " not in second
