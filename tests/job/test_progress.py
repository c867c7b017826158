"""What counts as progress in a GPU job, whose processes are never idle."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from envfix.diagnose.ranks.model import Collective, Frame
from envfix.job import ras, verdicts
from envfix.job.activity import Counters, Work
from envfix.job.process_table import ProcessTable
from envfix.job.snapshot import ProcessSnapshot
from envfix.job.stall import StallClock
from support import jobs

ITEM = (Frame("/project/train.py", 71, "main", code="total += loss.item()"),)
PENDING = (Collective("all_reduce", 412, "0", on_gpu=True),)
ANOTHER = (Collective("broadcast", 412, "0", on_gpu=True),)
READINGS = Work(cpu=0.01, transferred=200_000, wakes=9)
SPINNING = Work(cpu=1)


class Answering(ProcessTable):
    """Its made-up processes answer with what is already known of them."""

    def examine(self, pids, *, in_detail):
        return {pid: self.snapshots[pid] for pid in pids}


def after_a_minute(
    *, recorded=(PENDING, ANOTHER), has_run=False, state="R", logger=READINGS, ranks=2
):
    """The ranks spin, in collectives that do not match. Rank 0 has a logger's process."""
    processes = Answering(1, None)
    for rank in range(ranks):
        processes.snapshots[10 + rank] = ProcessSnapshot(
            10 + rank,
            is_python=True,
            stack=ITEM,
            own_pid=10 + rank,
            has_run=has_run,
            group_rank=rank,
            group_size=ranks,
            uses_cuda=True,
            recorded=recorded[rank],
        )
    processes.snapshots[20] = ProcessSnapshot(20, parent=10, is_python=True)
    processes.numbers, processes.world_size = {10 + rank: rank for rank in range(ranks)}, ranks
    totals = dict.fromkeys(processes.snapshots, Work())

    def counters(snapshot):
        totals[snapshot.pid] += logger if snapshot.pid == 20 else SPINNING
        own_state = "S" if snapshot.pid == 20 else state
        return Counters(own_state, totals[snapshot.pid], totals[snapshot.pid], Work())

    clock = StallClock(processes, 30, counters)
    for _ in range(60):
        clock.tick(1, has_output=False)
    return clock


def severity(clock):
    return verdicts.of_a_stall([clock.report("node", {})], clock.quiet, ()).severity


def test_ranks_that_spin_in_a_collective_are_stuck_whatever_their_logger_does():
    clock = after_a_minute()
    assert (clock.quiet > 50, severity(clock)) == (True, "error")


def test_ranks_that_are_on_that_line_at_every_look_but_run_in_between_are_not():
    assert after_a_minute(has_run=True).quiet == 0


def test_a_checkpoint_in_another_process_is_progress():
    assert after_a_minute(logger=Work(transferred=50 << 20)).quiet == 0


@pytest.mark.parametrize(
    "change",
    [{"recorded": ((), ())}, {"recorded": (PENDING, PENDING)}, {"ranks": 1}, {"state": "D"}],
)
def test_a_long_kernel_or_a_slow_disk_cannot_be_ruled_out(change):
    clock = after_a_minute(logger=Work(), **change)
    assert (clock.quiet > 50, severity(clock)) == (True, "warning")


@pytest.mark.parametrize(("state", "is_progress"), [("R", True), ("S", False)])
def test_a_long_import_on_a_crowded_node_is_progress(state, is_progress):
    processes, totals = Answering(1, None), [Work()]
    stack = (Frame("/project/train.py", 1, "<module>", code="import torch"),)
    processes.snapshots[10] = ProcessSnapshot(
        10, is_python=True, stack=stack, own_pid=10, has_run=False
    )
    processes.numbers, processes.world_size = {10: 0}, 1

    def counters(snapshot):
        totals.append(totals[-1] + Work(cpu=0.05))
        return Counters(state, totals[-1], totals[-1], Work())

    clock = StallClock(processes, 30, counters)
    for _ in range(10):
        clock.tick(1, has_output=False)
    assert (clock.quiet == 0) == is_progress


def test_a_rank_that_is_not_seen_may_be_working():
    report = after_a_minute().report("node", {})
    finding = verdicts.of_a_stall([replace(report, world_size=4)], 60, ())
    assert (finding.severity, finding.evidence[-1]) == ("warning", "nothing is known of ranks 2-3")


RAS_STATUS = """Job summary
===========

Errors
======

DEAD
  Process 77 on node 10.0.0.3 managing GPU 5

Warnings
========

"""


RAS_SERVER = """
import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])), reuse_port=True)
print(server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as connection:
        if connection.recv(99) == b"VERBOSE STATUS\\n":
            connection.sendall(sys.argv[2].encode())
"""


@pytest.fixture
def ras_server():
    """Starts a process that listens as NCCL's do. Returns its pid and its port."""
    servers = []

    def start(status, port=0):
        command = [sys.executable, "-c", RAS_SERVER, str(port), status]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        return servers[-1].pid, int(servers[-1].stdout.readline())

    yield start
    for server in servers:
        server.kill()
        server.communicate()


def test_ras_is_asked_only_if_it_is_this_jobs(ras_server):
    pid, port = ras_server(RAS_STATUS)
    environ = {"NCCL_RAS_ADDR": f"127.0.0.1:{port}"}
    assert ras.troubles([os.getpid()], environ) == ()
    assert ras.troubles([pid], environ) == (
        "NCCL's RAS: DEAD",
        "NCCL's RAS: Process 77 on node 10.0.0.3 managing GPU 5",
    )


@pytest.mark.slow
def test_the_answer_of_another_job_on_the_same_port_is_not_taken(ras_server):
    pid, port = ras_server(RAS_STATUS)
    ras_server(RAS_STATUS.replace("DEAD", "ANOTHER JOB"), port)
    environ = {"NCCL_RAS_ADDR": f"127.0.0.1:{port}"}
    answers = jobs.together(dict.fromkeys(range(12), lambda: ras.troubles([pid], environ)))
    assert {answer[0] for answer in answers.values() if answer} == {"NCCL's RAS: DEAD"}
