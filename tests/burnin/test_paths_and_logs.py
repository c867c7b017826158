"""The logs of a burn-in that is cut short, and paths that are not one ASCII word."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from envfix.burnin import processes
from envfix.burnin.workload.beacon import FOLDER_VARIABLE
from support.cli import ENVFIX, environment
from support.waiting import wait_for

# The rank is real. It need get no further than this, so no torch is installed.
STUCK_TORCH = """\
import os, time
print("importing", flush=True)
open("/dev/shm/torch_%d_1" % os.getpid(), "w").close()
open("started", "w").close()
time.sleep(60)
"""


@pytest.mark.xdist_group("environments")  # every bench watches the whole of /dev/shm
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_logs_outlive_envfix_and_nothing_else_does(bench, tmp_path, number):
    (tmp_path / "env/bin").mkdir(parents=True)
    (tmp_path / "env/bin/python").symlink_to(psutil.Process().exe())
    (tmp_path / "torch.py").write_text(STUCK_TORCH)
    command = [ENVFIX, "burnin", "-p", "env", "--gpus=0", "--ranks=1", "--log-dir", "my logs"]
    env = environment(bench.env | {"PYTHONPATH": tmp_path})
    with subprocess.Popen(command, env=env, cwd=tmp_path) as process:
        wait_for((tmp_path / "started").exists, timeout=30)
        process.send_signal(number)
        assert process.wait(20) in (128 + number, -signal.SIGKILL)
    wait_for(lambda: not bench.litter(), timeout=20)  # the keeper counts as litter until it ends
    (log,) = (tmp_path / "my logs").rglob("rank0.log")
    assert "importing" in log.read_text()


@pytest.mark.parametrize("name", [b"my proj\xc3\xa9", b"latin-\xe9", b"crlf\r"])
def test_the_keeper_finds_ranks_by_any_folder(tmp_path, name):
    folder = tmp_path / os.fsdecode(name)
    env = os.environ | {FOLDER_VARIABLE: str(folder)}
    with subprocess.Popen(["sleep", "60"], env=env, start_new_session=True) as rank:
        try:
            found = wait_for(lambda: processes.members(folder), timeout=5)
        finally:
            rank.kill()
    assert [process.pid for process in found] == [rank.pid]


@pytest.mark.network
def test_libraries_in_an_odd_folder_are_told_from_foreign_ones(bench, oldest, tmp_path):
    prefix = tmp_path / "my projé\nnew" / "env"
    prefix.parent.mkdir()
    subprocess.run(["cp", "--archive", "--link", oldest, prefix], check=True)
    foreign = tmp_path / "site libs" / "libmkl_rt.so"
    foreign.parent.mkdir()
    shutil.copy(prefix / "lib/libz.so.1", foreign)
    (tmp_path / "sitecustomize.py").write_text(f"import ctypes; ctypes.CDLL({str(foreign)!r})")
    env = {"LC_ALL": "C.UTF-8", "PYTHONPATH": tmp_path}
    result = bench.run(prefix, "--gpus=0", "--ranks=1", "--stages=import", env=env)
    findings = {finding["id"]: finding for finding in result.json["findings"]}
    assert "burnin-other-torch" not in findings
    (line,) = findings["library-shadowed"]["evidence"]
    assert line.startswith(f"{foreign} was loaded from outside the environment")
