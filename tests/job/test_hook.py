"""The hook changes nothing that a job can rely on."""

import json
import signal
import subprocess
import sys

import pytest

from support import jobs
from support.cli import ENVFIX, envfix, environment

pytestmark = pytest.mark.slow

STATE = """
import faulthandler, json, os, signal, sys, threading
print(json.dumps({
    "path": sys.path,
    "variables": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
    "threads": threading.active_count(),
    "customised": getattr(sys.modules.get("sitecustomize"), "MINE", None),
    "handlers": [str(signal.getsignal(number)) for number in (2, 15)],
    "untouched": [len(os.listdir("/proc/self/task")), faulthandler.is_enabled(), repr(sys.exit)]
        if "torch" not in sys.modules else None,
}))
"""


def plain_and_watched(*command, env=None):
    runs = [
        subprocess.run([*before, *command], env=environment(env), capture_output=True, text=True)
        for before in ([], [ENVFIX, "run", "--"])
    ]
    return [
        (
            run.returncode,
            run.stdout,
            {line for line in run.stderr.splitlines() if "envfix: " not in line},
        )
        for run in runs
    ]


@pytest.mark.parametrize("own", [None, "MINE = 7", "import no_such_module", "raise ValueError(3)"])
def test_a_program_without_torch_finds_all_as_ever_and_its_own_sitecustomize(tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    plain, watched = plain_and_watched(sys.executable, "-c", STATE, env={"PYTHONPATH": tmp_path})
    assert watched == plain
    assert json.loads(watched[1])["customised"] == (7 if own == "MINE = 7" else None)


@pytest.mark.network
@pytest.mark.parametrize(
    "ending",
    [
        "sys.exit('no data')",
        "import pickle; type('A', (), {'quit': pickle.loads(pickle.dumps(exit))})().quit(3)",
        "{}['lr']",
        "os.kill(os.getpid(), 15)",
        "os.abort()",
        "os.fork() and os.wait()",
        "import shutil; shutil.rmtree(os.environ.get('PYTHONPATH', '/none'), ignore_errors=True)",
    ],
)
def test_a_program_with_torch_ends_as_ever(oldest, ending):
    program = f"import torch\n{STATE}\nsys.stdout.flush()\n{ending}"
    plain, watched = plain_and_watched(oldest / "bin/python", "-c", program)
    assert watched == plain


def test_a_hook_that_cannot_work_does_not_fail_the_job(tmp_path):
    """This torch has nothing of what the hook uses."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("from torch import part")
    (tmp_path / "torch/part.py").touch()
    program = "import time, torch; time.sleep(1); print('finished')"
    result = envfix("run", "--", sys.executable, "-c", program, cwd=tmp_path)
    assert (result.code, result.out) == (0, "finished\n")


def test_a_python_that_skips_the_hook_is_told_of_at_the_start():
    result = envfix("run", "--", sys.executable, "-uI", "-c", "pass")
    assert "python -uI skips the hook" in result.err


@pytest.fixture
def with_tiny_torch(tmp_path):
    """Enough to start the hook."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("from torch import version")
    (tmp_path / "torch/version.py").write_text("__version__ = '2.9.0'")
    return tmp_path


@pytest.mark.parametrize("names", ["", "INT QUIT", "TERM HUP USR1", "CHLD"])
def test_the_job_inherits_what_is_ignored_and_what_is_blocked(names):
    def arrange():
        for name in names.split():
            signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2] if names else [])

    job = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status", "no-such-file"]
    results = []
    for before in ([], [ENVFIX, "run", "--"]):
        done = subprocess.run([*before, *job], preexec_fn=arrange, capture_output=True, text=True)
        glibcs_own = 3 << 31
        masks = [int(line.split()[-1], 16) & ~glibcs_own for line in done.stdout.splitlines()]
        results.append((done.returncode, masks))
    assert results[0] == results[1]
    assert (results[1][0], len(results[1][1])) == (2, 2)


def test_short_lived_children_leave_no_files(with_tiny_torch):
    program = """
import multiprocessing, os, time, torch
def files(): return len(os.listdir(os.environ["PYTHONPATH"].split(":")[0]))
before = files()
for _ in range(200):
    child = multiprocessing.Process(target=int); child.start(); child.join()
deadline = time.time() + 30
while files() > before and time.time() < deadline: time.sleep(0.1)
print(files() - before)
"""
    result = envfix("run", "--", sys.executable, "-c", program, cwd=with_tiny_torch)
    assert (result.code, result.out) == (0, "0\n")


def test_py_spy_tells_the_line_of_a_process_that_holds_its_gil(with_tiny_torch, needs, may_trace):
    needs(may_trace, "leave to trace")
    (with_tiny_torch / "job.py").write_text("import ctypes, torch\nctypes.PyDLL(None).sleep(60)")
    result = envfix("run", *jobs.STRICT, "--", sys.executable, "job.py", cwd=with_tiny_torch)
    assert result.code == -signal.SIGTERM
    assert "is at job.py:2" in result.err


@pytest.mark.network
def test_a_job_is_still_watched_after_it_has_forked_and_as_it_exits(modern, no_driver):
    program = (
        "import atexit, os, threading; atexit.register(lambda: threading.Event().wait(60))\n"
        "import torch; os.waitpid(os.fork() or os._exit(0), 0)"
    )
    job = jobs.run(modern, "python", "-c", program, env=no_driver)
    assert job.code == -signal.SIGTERM
    assert "is at <string>:1" in job.ours, job.err


def test_a_process_that_has_lost_the_hook_is_not_taken_to_hold_its_gil(with_tiny_torch):
    """Its child, forked in C, keeps the hook's socket open."""
    program = """
import ctypes, os, time, torch
time.sleep(1)
if not ctypes.PyDLL(None).fork():
    ctypes.PyDLL(None).sleep(8); os._exit(0)
os.execvp("sleep", ["sleep", "8"])
"""
    result = envfix("run", *jobs.STRICT, "--", sys.executable, "-c", program, cwd=with_tiny_torch)
    assert result.code == 0, result.err


def test_an_exception_is_the_cause_although_a_thread_then_kept_the_job_from_exiting(
    with_tiny_torch,
):
    program = (
        "import threading, torch; threading.Thread(target=threading.Event().wait).start(); {}['lr']"
    )
    options = [*jobs.STRICT, "--report", "report.json"]
    envfix("run", *options, "--", sys.executable, "-c", program, cwd=with_tiny_torch)
    report = json.loads((with_tiny_torch / "report.json").read_text())
    assert (report["findings"][0]["cause"], report["recovery"]["action"]) == ("user-code", "stop")


def test_a_traceback_that_a_wrapper_sends_elsewhere_is_diagnosed(with_tiny_torch):
    wrapper = [
        "sh",
        "-c",
        '"$0" -c "import torch; import no_such_module" >log 2>&1',
        sys.executable,
    ]
    assert "[module-missing]" in envfix("run", "--", *wrapper, cwd=with_tiny_torch).err


def test_a_crash_is_not_somebodys_signal(tmp_path):
    envfix("run", "--report", "report.json", "--", "sh", "-c", "kill -ABRT $$", cwd=tmp_path)
    assert (
        "somebody" not in json.loads((tmp_path / "report.json").read_text())["recovery"]["reason"]
    )
