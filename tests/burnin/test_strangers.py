"""Another user's envfix, given all of a job's variables, against `run` and the burn-in."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from support import cluster, jobs, ordinary_user
from support.cli import ENVFIX, environment
from support.waiting import wait_for

pytestmark = pytest.mark.slow

QUICK = ("--json", "--ranks=1", "--workers=0", "--sample-shape=4")
MADE_UP = "echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered' >&2; exit 1"
UNTIL_TOLD = "while [ ! -e {} ]; do echo step; sleep 0.2; done"


class Nodes:
    """Node 1 has task 0. The job is root's, and the stranger is nobody."""

    def __init__(self, network, folder, variables):
        self.network, self.folder, self._variables = network, folder, variables

    def start(self, node, variables, *command, home="shared"):
        as_user = ordinary_user.prefix() if home == "stranger" else []
        own = jobs.users_variables(self.folder) | {"XDG_DATA_HOME": self.folder / home}
        return subprocess.Popen(
            [*self.network.on(node), *as_user, ENVFIX, *map(str, command)],
            env=environment(self._variables | own | variables),
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def has_socket(self, *selection):
        """On node 1."""
        command = [*self.network.on(1), "ss", "--no-header", "--tcp", *selection]
        return bool(subprocess.check_output(command))


@pytest.fixture(scope="module")
def side_by_side(needs, no_driver):
    """Runs each scenario on three nodes of its own. Returns their results by name."""
    needs(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2")

    def alone(scenario):
        with tempfile.TemporaryDirectory() as name, contextlib.closing(cluster.Network(3)) as net:
            Path(name).chmod(0o777)
            return scenario(Nodes(net, Path(name), no_driver | {"GLOO_SOCKET_IFNAME": "eth0"}))

    return lambda **named: jobs.together({key: partial(alone, each) for key, each in named.items()})


def srun(task):
    return {
        "SLURM_JOB_ID": 7,
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": 2,
        "SLURM_STEP_NODELIST": "10.77.0.[1-2]",
        "SLURM_PROCID": task,
        "SLURM_NODEID": task,
        "SLURMD_NODENAME": f"10.77.0.{task + 1}",
    }


def ended(process):
    out, err = process.communicate(timeout=240)
    return jobs.Job(process.returncode, out, err, json.loads(out) if out[:1] == "{" else None)


class TestRun:
    @pytest.fixture(scope="class")
    @staticmethod
    def heads(side_by_side):
        def scenario(launcher, strangers_node, nodes):
            def start(node, task, script, *options, **more):
                if launcher == "srun":
                    command = ["sh", "-c", script]
                    return nodes.start(node, srun(task), "run", *options, "--", *command, **more)
                # As around torchrun: only the ranks have the variables that place a task.
                rank = f"import torch, os, time; time.sleep(3); exit(os.system({script!r}) >> 8)"
                place = "MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 WORLD_SIZE=3 LOCAL_WORLD_SIZE=1"
                command = ["env", *place.split(), f"RANK={task}", "LOCAL_RANK=0", sys.executable]
                return nodes.start(node, {}, "run", *options, "--", *command, "-c", rank, **more)

            (nodes.folder / "torch.py").write_text("__version__ = '2.9.0'\n")
            head = start(1, 0, UNTIL_TOLD.format("done"), "--report=report.json")
            wait_for(lambda: nodes.has_socket("--listening"), pause=0.1)
            ended(start(strangers_node, 1, f"sleep 1; {MADE_UP}", home="stranger"))
            (nodes.folder / "done").touch()
            result = ended(head)
            result.report = json.loads((nodes.folder / "report.json").read_text())
            return result

        return side_by_side(
            **{
                f"{launcher} {node}": partial(scenario, launcher, node)
                for launcher in ("srun", "torchrun")
                for node in (1, 3)
            }
        )

    @pytest.mark.parametrize("launcher", ["srun", "torchrun"])
    def test_another_user_of_the_node_is_not_heard(self, heads, launcher):
        head = heads[f"{launcher} 1"]
        assert (head.code, head.report["recovery"]) == (0, None)
        assert "ECC" not in head.err
        assert "could not prove" not in head.err

    @pytest.mark.parametrize("launcher", ["srun", "torchrun"])
    def test_one_who_could_be_a_task_is_marked_and_decides_nothing(self, heads, launcher):
        head = heads[f"{launcher} 3"]
        assert (head.code, head.report["recovery"]) == (0, None)
        assert "envfix: error" not in head.err
        assert "could not prove" in head.err


@pytest.mark.network
class TestBurnIn:
    @pytest.fixture(scope="class")
    @staticmethod
    def results(side_by_side, oldest):
        prefix = oldest.resolve()

        def start(nodes, node, task, *options, prefix=prefix, **more):
            command = ["burnin", "-p", prefix, *QUICK, "--stages=import", *options]
            return nodes.start(node, srun(task), *command, **more)

        def stranger_first(nodes):
            head = start(nodes, 1, 0, "--join-timeout=200")
            start(nodes, 3, 1, "--join-timeout=200", prefix="/absent", home="stranger")
            wait_for(lambda: head.poll() or nodes.has_socket("dst", "10.77.0.3"), pause=0.1)
            other = start(nodes, 2, 1, "--join-timeout=30")
            return ended(head), ended(other)

        def separate_homes(nodes):
            options = "--join-timeout=10", "--stages=collectives"
            tasks = [start(nodes, n + 1, n, *options, home=f"home{n}") for n in range(2)]
            return [*map(ended, tasks)]

        def broken_with_separate_homes(nodes):
            head = start(nodes, 1, 0, "--join-timeout=10", home="home0")
            other = start(nodes, 2, 1, "--join-timeout=10", prefix="/absent", home="home1")
            return ended(head), ended(other)

        return side_by_side(
            first=stranger_first, separate=separate_homes, broken=broken_with_separate_homes
        )

    def test_a_stranger_who_comes_first_gives_way(self, results):
        head, other = results["first"]
        assert (head.code, head.report["verdict"], head.report["exclude"]) == (0, "pass", None)
        assert (other.code, head.report["nodes"]) == (0, ["10.77.0.1", "10.77.0.2"])

    def test_without_a_shared_secret_it_runs_but_does_not_pass(self, results):
        head, other = results["separate"]
        assert (head.code, other.code, head.report["verdict"]) == (0, 0, "warn")
        last = head.report["stages"][-1]
        assert (last["name"], last["status"]) == ("collectives (all nodes)", "pass")
        assert last["summary"].endswith("(unproven)")
        assert "ENVFIX_KEY_FILE" in head.report["skipped"][0]["reason"]

    def test_an_unproven_fault_fails_only_the_task_that_saw_it(self, results):
        head, other = results["broken"]
        (finding,) = head.report["findings"]
        assert (head.code, head.report["verdict"], head.report["exclude"]) == (0, "warn", None)
        assert finding["evidence"][0].startswith("unproven: ")
        assert (other.code, other.report["findings"][0]["id"]) == (1, finding["id"])


@pytest.mark.heavy
@pytest.mark.xdist_group("slurm")
def test_under_slurm_munge_proves_tasks_that_have_no_home_and_refuses_another_user(
    needs, no_driver
):
    programs = ["ip", "slurmctld", "slurmd", "srun", "munged"]
    needs(os.geteuid() == 0 and all(map(shutil.which, programs)), "root and Slurm")
    with cluster.slurm() as slurm, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        as_nobody = " ".join(ordinary_user.prefix())
        (folder / "task.sh").write_text(f"""\
export XDG_DATA_HOME=/proc/no-home
[ $SLURM_PROCID = 0 ] && exec {ENVFIX} run -- sh -c '{UNTIL_TOLD.format("done")}' 2>head.log
until ss -Hltn | grep -qE ':2[0-9]{{4}} '; do sleep 0.1; done
{as_nobody} {ENVFIX} run -- sh -c "sleep 2; {MADE_UP}" 2>stranger.log
{ENVFIX} run -- timeout 60 bash joined.sh > task.log
touch done
""")
        # A connection that is refused is closed at once, so one that stays has been admitted.
        (folder / "joined.sh").write_text("""\
lines() { ss -Htn state established '( dport >= :20000 and dport < :29400 )' | awk '{print $3}'; }
until first=$(lines); sleep 2; [ -n "$first" ] && [ "$first" = "$(lines)" ]; do :; done
echo joined
""")
        env = no_driver | jobs.users_variables(folder)
        done = slurm("srun", "--nodes=2", "bash", "task.sh", cwd=folder, env=env)
        logs = {log.stem: log.read_text() for log in folder.glob("*.log")}
    assert done.returncode == 0, done.stderr
    assert logs["task"] == "joined\n", logs
    assert "[xid-ecc-memory-errors]" in logs["stranger"]  # it had to report for itself
    assert "ECC" not in logs["head"]
    assert "could not prove" not in logs["head"]
