"""`srun envfix run` under a real Slurm with three nodes, as a user without root or ptrace."""

import functools
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from support import cluster, jobs, ordinary_user
from support.cli import ENVFIX, REPOSITORY
from support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.xdist_group("requeue")]

SCRIPT = """\
#!/bin/sh
#SBATCH --open-mode=append
#SBATCH --mem=1000
export MASTER_ADDR=127.0.0.1 MASTER_PORT=$((10000 + SLURM_JOB_ID))
srun $RUN {options} -- python {script} {fault}
"""


@pytest.fixture(scope="module")
def sbatch(needs, oldest, modern, no_driver):
    programs = ["ip", "slurmctld", "slurmd", "srun", "munged"]
    needs(os.geteuid() == 0 and all(map(shutil.which, programs)), "root and Slurm")
    oldest = oldest.resolve()
    as_user = ordinary_user.prefix(oldest, modern.resolve())
    daemons = ordinary_user.prefix(oldest, modern.resolve(), stay_root=True)
    with (
        cluster.slurm(nodes=3, before_slurmd=daemons) as slurm,
        tempfile.TemporaryDirectory() as name,
    ):
        home = Path(name)
        home.chmod(0o777)

        def run(text, *allocation):
            """Returns the job's record and its log. It runs in a folder of its own, WorkDir."""
            folder = Path(tempfile.mkdtemp(dir=home))
            folder.chmod(0o777)
            env = no_driver | jobs.users_variables(home)
            command = [*as_user, "sbatch", "--parsable", *(allocation or ["--nodes=2"])]
            text = text.replace("$RUN", f"{ENVFIX} run -p {oldest}")
            submitted = slurm(*command, input=text, cwd=folder, env=env)
            job = submitted.stdout.strip()
            assert job, submitted.stderr
            log = folder / f"slurm-{job}.out"
            wait_for(
                lambda: not slurm("squeue", "--noheader", "-j", job).stdout, timeout=120, pause=0.3
            )
            record = slurm("scontrol", "show", "job", job).stdout
            return dict(re.findall(r"(\w+)=(\S*)", record)), log.read_text()

        yield run


@pytest.fixture(scope="module")
def submit(sbatch):
    def run(fault, options, *allocation):
        script = jobs.SCRIPTS / "on_nodes.py"
        return sbatch(SCRIPT.format(options=options, script=script, fault=fault), *allocation)

    return run


@pytest.mark.parametrize(
    ("fault", "bad"),
    [("n2-ecc", "n2"), ("n2-dies", "n2"), pytest.param("n1-dies", "n1", marks=pytest.mark.heavy)],
)
def test_a_job_whose_node_fails_is_requeued_without_it_and_finishes(submit, fault, bad):
    record, log = submit(fault, "--requeue 2")
    assert (record["JobState"], record["Restarts"]) == ("COMPLETED", "1"), log
    assert record["ExcNodeList"] == bad
    assert set(re.findall(r"finished on (n.)", log)) == {"n1", "n2", "n3"} - {bad}
    assert log.count("envfix: error: ") == log.count(f"without {bad} (1 of 2)") == 1, log


def test_a_job_that_would_never_start_again_is_not_requeued(submit):
    record, log = submit("n2-ecc", "--requeue 2", "--nodes=3")
    assert (record["JobState"], record["Restarts"]) == ("FAILED", "0"), log
    assert "not requeued: without n2, its partition has too few nodes" in log


def test_a_key_error_is_not_requeued(submit):
    record, log = submit("key", "--requeue 2")
    assert (record["JobState"], record["Restarts"]) == ("FAILED", "0"), log
    assert log.count("envfix: error: ") == 1, log
    assert "not requeued: user-code [user-exception] would only happen again" in log


def test_a_passing_fault_is_requeued_as_often_as_asked_and_no_more(submit):
    record, log = submit("stale", "--requeue 1")
    assert (record["JobState"], record["Restarts"]) == ("FAILED", "1"), log
    assert record["ExcNodeList"] == "(null)"
    assert "not requeued: --requeue is 1, and this was run 2" in log


def test_the_tasks_print_one_report_of_a_hang(submit):
    options = " ".join([*jobs.STRICT, "--requeue", "1"])
    record, log = submit("barrier", options, "--nodes=2", "--ntasks=4")
    assert (record["JobState"], record["Restarts"]) == ("FAILED", "0"), log
    assert log.count("envfix: error: ") == 1, log
    assert "The job is stuck. Rank 2 called another collective" in log
    assert f"rank 2 on n2 is in barrier at {jobs.line_of('on_nodes.py', 'stray')}" in log
    assert "ranks 0-1, 3 on n[1-2] are in all_reduce" in log


# In the first run, task 1 fails as its first argument says, and the others finish 8 s after that.
TASK = """\
#!/bin/bash
#SBATCH --mem=500
#SBATCH --overcommit
cat >task.py <<'END'
import os, sys, time
task, run = sys.argv[2:] or os.environ["SLURM_PROCID"], os.environ.get("SLURM_RESTART_COUNT", "0")
print("task", *task, "began run", run, flush=True)
if run == "0" and "1" in task:
    open("failed", "w")
    raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
if run == "0" and sys.argv[1] == "joins":
    import torch.distributed as dist
    dist.init_process_group("gloo")
while run == "0" and not (os.path.exists("failed") and time.time() > os.stat("failed").st_mtime + 8):
    time.sleep(0.1)
open("task {} finished run {}".format(*task, run), "w")
END
"""
BATCHES = {
    "sweep": "srun -K -n3 -m cyclic $RUN --requeue 1 -- python task.py works",
    "steps": "for task in 0 1; do srun --overlap -N1 -n1 -r$task -o step$task.log"
    " $RUN --requeue 1 -- python task.py works $task & done; wait",
    "early": "export MASTER_ADDR=127.0.0.1 MASTER_PORT=9999 WORLD_SIZE=2; echo mine >0.run1.log;"
    " srun -o %t.log $RUN --requeue 1 --stall-timeout 8"
    " -- sh -c 'RANK=$SLURM_PROCID exec python task.py joins'",
    "inner": "$RUN --requeue 1 -- sh -c"
    " '(sleep 4; echo healthy $SLURM_RESTART_COUNT) | tee inner.txt; python task.py works 1'",
    "locked": "mkdir logs; touch logs/log; chmod 555 logs;"
    " $RUN --requeue 1 -- python task.py works 1 >logs/log",
}


@pytest.mark.heavy
class TestIndependentTasksAndTheirLogs:
    """Slurm empties these jobs' logs as it starts them again."""

    @pytest.fixture(scope="class")
    @staticmethod
    def ran(sbatch):
        def run(line):
            record, log = sbatch(TASK + line, "--nodes=2")
            files = [path for path in Path(record["WorkDir"]).iterdir() if path.is_file()]
            return record, log, {path.name: path.read_text() for path in files}

        return jobs.together({name: functools.partial(run, line) for name, line in BATCHES.items()})

    @pytest.mark.parametrize(("name", "healthy"), [("sweep", "02"), ("steps", "0")])
    def test_the_healthy_finish_before_the_one_requeue(self, ran, name, healthy):
        record, _, files = ran[name]
        assert all(f"task {task} finished run 0" in files for task in healthy), files
        assert (record["JobState"], record["Restarts"]) == ("COMPLETED", "1"), files
        assert re.fullmatch("n.", record["ExcNodeList"])

    def test_a_failure_before_the_group_exists_is_requeued(self, ran):
        record, _, files = ran["early"]
        assert (record["JobState"], record["Restarts"]) == ("COMPLETED", "1"), files

    def test_the_batch_scripts_log_is_kept_to_its_last_line(self, ran):
        record, log, files = ran["sweep"]
        name = f"slurm-{record['JobId']}.run1.out"
        assert "began run 0" not in log and "task 0 began run 1" in log
        for text in ("task 1 began run 0", "[xid-ecc-memory-errors]", name, "JOB REQUEUE"):
            assert text in files.get(name, ""), files

    def test_the_logs_of_srun_are_kept_and_no_file_is_replaced(self, ran):
        assert "task 0 began run 0" in ran["steps"][2].get("step0.run1.log", "")
        assert "[xid-ecc-memory-errors]" in ran["steps"][2]["step1.run1.log"]
        files = ran["early"][2]
        assert files["0.run1.log"] == "mine\n"
        assert "[xid-ecc-memory-errors]" in files["1.run1.log"]
        assert "task 0 began run 0" in files["0.run1-2.log"]

    def test_a_log_that_the_job_opened_itself_is_kept(self, ran):
        files = ran["inner"][2]
        assert (files.get("inner.run1.txt"), files["inner.txt"]) == ("healthy\n", "healthy 1\n")

    def test_a_job_whose_log_cannot_be_kept_is_not_requeued(self, ran):
        record, log, files = ran["locked"]
        assert record["Restarts"] == "0"
        assert re.search("not requeued: the log .*/logs/log cannot be kept", log), log
        assert not [name for name in files if ".run1" in name]


@pytest.mark.heavy
def test_the_job_script_of_the_guide(sbatch, modern):
    guide = (REPOSITORY / "docs/guides/cluster.md").read_text()
    script = re.search("```bash\n(.*?)```", guide, re.DOTALL)[1]
    train = "import torch.distributed as d; d.init_process_group(); print('of', d.get_world_size())"
    project = f"""set -e
PATH={Path(ENVFIX).parent}:$PATH
echo 'prefix = "{modern.resolve()}"' > envfix.toml
echo "{train}" > train.py
"""
    # These nodes have no GPUs, two cores between them, and names that only Slurm knows.
    for old, new in {
        "set -e\n": project,
        "--gpus-per-node=4": "--mem=3000",
        "burnin": "burnin --ranks 1 --stages collectives",
        "--nproc-per-node 4": "--nproc-per-node 1",
        "$head:": "${head/n1/127.0.0.1}:",
    }.items():
        assert old in script
        script = script.replace(old, new)
    record, log = sbatch(script)
    assert (record["JobState"], log.count("of 2"), "2 nodes" in log) == ("COMPLETED", 2, True), log
