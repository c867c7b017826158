"""`envfix run` around real processes."""

import os
import pty
import random
import signal
import subprocess
import sys

import pytest

from envfix.host import cgroup
from envfix.job.memory import forecast
from support.cli import ENVFIX, envfix, environment
from support.waiting import wait_for

pytestmark = pytest.mark.slow


def command(job, *options):
    return [ENVFIX, "run", *map(str, options), "--", sys.executable, "-c", job]


def run(job, *options, env=None, **more):
    return subprocess.run(
        command(job, *options), env=environment(env), capture_output=True, timeout=120, **more
    )


@pytest.mark.parametrize("ending", ["pass", "sys.exit(42)", "os.kill(os.getpid(), 11)"])
@pytest.mark.parametrize("to_file", [False, True])
def test_input_output_variables_and_exit_code_are_the_same_as_without_it(tmp_path, ending, to_file):
    job = (
        "import os, sys; os.write(1, repr(sorted(os.environ.items())).encode());"
        f" sys.stdout.buffer.write(sys.stdin.buffer.read() * 9); sys.stdout.flush(); {ending}"
    )
    data, outcomes = random.Random(0).randbytes(300000), []
    for arguments in ([sys.executable, "-c", job], command(job, "--no-hook")):
        with (tmp_path / "out").open("wb") as file:
            done = subprocess.run(
                arguments,
                input=data,
                stdout=file if to_file else subprocess.PIPE,
                env=environment(),
            )
        outcomes.append((done.returncode, done.stdout or (tmp_path / "out").read_bytes()))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_signals_reach_the_job(number):
    job = (
        f"import signal, sys, time; signal.signal({int(number)}, lambda *_: sys.exit(7));"
        " print(flush=True); time.sleep(60)"
    )
    process = subprocess.Popen(command(job), stdout=subprocess.PIPE, env=environment())
    process.stdout.readline()
    process.send_signal(number)
    assert process.wait(20) == 7


def test_on_a_terminal_the_job_has_one_and_gets_one_ctrl_c():
    job = (
        "import os, signal, time; signal.signal(2, lambda *_: print('caught'));"
        " print('ready', os.isatty(1), os.isatty(2)); time.sleep(2)"
    )
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", *command(job)],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=environment(),
    )
    shown = b""
    while b"ready True True\r\n" not in shown:
        shown += os.read(ours, 4096)
    os.write(ours, b"\x03")
    assert process.wait(20) == 0
    assert os.read(ours, 4096).count(b"caught") == 1


def test_the_job_outlives_envfix_and_its_faults(tmp_path):
    job = "import os, time; os.kill(os.getppid(), 9); time.sleep(0.5); print('finished')"
    with (tmp_path / "out").open("wb") as file:
        subprocess.run(
            command(job),
            stdout=file,
            stderr=file,
            env=environment({"ENVFIX_ADVISORIES": "/no/such/folder"}),
        )
    wait_for(lambda: "finished" in (tmp_path / "out").read_text(), timeout=20)


def test_a_missing_command():
    assert envfix("run", "--", "no-such-command").code == 127


# A kernel that counts OOM kills can rule one out. Without the count, it stays possible.
UNEXPLAINED_KILL = "host-oom (possible)" if cgroup.oom_kills() is None else "killed"


@pytest.mark.parametrize(
    ("job", "megabytes", "cause"),
    [
        ("raise KeyError(3)", 4000, "user-code"),
        ("import os, time; time.sleep(1); os.kill(os.getpid(), 9)", 4000, UNEXPLAINED_KILL),
        (
            "import os, time; kept = b'x' * (95 << 20); time.sleep(3); os.kill(os.getpid(), 9)",
            110,
            "host-oom (likely)",
        ),
    ],
)
def test_a_failure_is_diagnosed_with_what_was_measured(job, megabytes, cause):
    err = run(job, env={"SLURM_MEM_PER_NODE": megabytes}).stderr.decode()
    assert f"envfix:   cause: {cause}" in err, err


def test_open_files_and_gpus_are_watched(nvml, tmp_path):
    job = (
        "import resource; resource.setrlimit(7, (50, 50));"
        " kept = [open('/dev/null') for _ in range(44)]; input()"
    )
    log, env = tmp_path / "log", environment(nvml("535.104.05", "A100", gpu0_xid=79))
    with (
        log.open("w") as errors,
        subprocess.Popen(command(job), env=env, stdin=subprocess.PIPE, stderr=errors) as process,
    ):
        for warning in ("of 50 files open [fd-limit]", "GPU 0: Xid 79"):
            wait_for(lambda warning=warning: warning in log.read_text(), timeout=60)
        process.communicate(b"\n")
    assert process.returncode == 0


def test_a_quiet_job_that_moves_is_not_stalled(needs, may_trace, no_driver):
    needs(may_trace, "leave to trace processes")
    job = "import time\n" + "time.sleep(0.1)\n" * 50 + "print('finished')"
    done = run(job, "--stall-timeout", 1, "--kill-on-stall", env=no_driver)
    assert (done.returncode, done.stdout) == (0, b"finished\n")
    assert done.stderr == b"envfix: the environment was not checked: no environment is active\n"


def test_a_quiet_job_that_stands_still_is_stalled(needs, may_trace, no_driver):
    needs(may_trace, "leave to trace processes")
    job = "import time\ntime.sleep(60)"
    done = run(job, "--stall-timeout", 1, "--kill-on-stall", env=no_driver)
    assert done.returncode == -signal.SIGTERM
    assert b"The job is stuck." in done.stderr
    assert b" is at <string>:2" in done.stderr


GIB = 1 << 30


def test_a_slow_leak_is_forecast_and_a_plateau_or_a_sawtooth_is_not():
    def memory(shape):
        return [(second, int(shape(second))) for second in range(0, 700, 5)]

    assert (
        "grows 210 MiB/min: killed in about 27 min"
        in forecast(memory(lambda t: 8 * GIB + t * 3.5 * (1 << 20)), 16 * GIB)[1]
    )
    assert forecast(memory(lambda t: min(t, 200) * 0.07 * GIB), 16 * GIB) is None
    assert forecast(memory(lambda t: (4 + t % 20 / 10) * GIB), 16 * GIB) is None
