"""Processes that are slow to go."""

import ctypes
import os
import subprocess
import sys
import threading
import time

import pytest

from envfix.burnin import processes

PTRACE_SEIZE, PTRACE_DETACH, STOP_AT_EXIT = 0x4206, 17, 0x40


def test_a_killed_process_may_take_seconds_over_its_exit(tmp_path):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    is_held = threading.Event()

    def hold_the_exit():
        ptrace = ctypes.CDLL(None).ptrace
        if ptrace(PTRACE_SEIZE, child.pid, None, ctypes.c_void_p(STOP_AT_EXIT)) == 0:
            is_held.set()
            os.waitpid(child.pid, 0)
            time.sleep(3)
            ptrace(PTRACE_DETACH, child.pid, None, None)

    holder = threading.Thread(target=hold_the_exit)
    holder.start()
    assert is_held.wait(10)
    assert processes.sweep(tmp_path, [child.pid], timeout=0.5)
    assert not processes.sweep(tmp_path, [child.pid])
    holder.join()
    child.wait()


@pytest.mark.slow
def test_only_a_process_that_sleeps_is_left_over(tmp_path):
    busy = "import time\nend = time.time() + 2\nwhile time.time() < end: pass"
    leaving = subprocess.Popen([sys.executable, "-c", busy], start_new_session=True)
    staying = subprocess.Popen(["sleep", "600"], start_new_session=True)
    left = processes.wait_until_idle(tmp_path, [leaving.pid, staying.pid], grace=0.5, timeout=60)
    staying.kill()
    assert [process.pid for process in left] == [staying.pid]
    assert (leaving.wait(), staying.wait()) == (0, -9)
