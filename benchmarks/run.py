"""What `envfix run` costs a two-rank CPU training job. Usage: run.py PREFIX [PAIRS]

Whole runs of one job differ by far more than the 1% in question. So two copies of the job live side
by side, one under envfix with its hook and one bare. They are stopped and continued in turn, and
neighbouring windows are compared. envfix catches up on waking, which counts against it. Then
the watched copy runs on by itself, to count the CPU time of the watching.
"""

import contextlib
import itertools
import os
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from measure import ENVFIX, compare, print_row, seconds

WINDOW = 0.5
UNINTERRUPTED = 60  # seconds for which CPU time is counted
SETTLING = 0.05  # at the start of a window, which is not counted
prefix, pairs = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 240
watching = [ENVFIX, "run", "-p", prefix, "--"]


class Training:
    def __init__(self, before):
        launch = [prefix / "bin/torchrun", "--standalone", "--nproc-per-node", "2"]
        command = [*before, *launch, Path(__file__).with_name("training.py")]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        if not self.process.stdout.readline():
            sys.exit(f"the job did not start: {command}")
        self.output = ThreadPoolExecutor().submit(self.process.stdout.read)
        self.family = psutil.Process(self.process.pid).children(recursive=True)
        self.windows = []
        self.send(signal.SIGSTOP)

    def send(self, number):
        for pid in (self.process.pid, *(each.pid for each in self.family)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def take_turn(self):
        self.send(signal.SIGCONT)
        start = time.monotonic()
        time.sleep(WINDOW)
        self.windows.append((start + SETTLING, time.monotonic()))
        self.send(signal.SIGSTOP)

    def cpu_seconds(self):
        """Those of envfix with the hook's threads, and those of everything else."""
        ours, rest = sum(psutil.Process(self.process.pid).cpu_times()[:4]), 0
        for member in self.family:
            for thread in Path(f"/proc/{member.pid}/task").iterdir():
                spent = int((thread / "schedstat").read_text().split()[0]) / 1e9
                # Only the hook's thread blocks every signal.
                if "SigBlk:\tfffffffe7ffbfeff" in (thread / "status").read_text():
                    ours += spent
                else:
                    rest += spent
        return ours, rest

    def end(self):
        self.send(signal.SIGCONT)
        self.process.terminate()

    def step_seconds(self):
        """The mean of the steps that lie wholly in each window."""
        ends = [float(line.split()[1]) for line in self.output.result().splitlines()]
        steps = list(itertools.pairwise(ends))
        return [
            statistics.mean(end - begin for begin, end in steps if start < begin < end < stop)
            for start, stop in self.windows
        ]


start = [prefix / "bin/python", "-c", "import torch"]
compare(
    "`import torch` under `run` / alone",
    lambda: seconds([*watching, *start]),
    lambda: seconds(start),
    rounds=7,
    warm=True,
)

with contextlib.ExitStack() as running:
    jobs = []
    for before in (watching, []):
        jobs.append(Training(before))
        running.callback(jobs[-1].end)
    for job in jobs * pairs:
        job.take_turn()
    before = jobs[0].cpu_seconds()
    jobs[0].send(signal.SIGCONT)
    time.sleep(UNINTERRUPTED)
    ours, rest = (now - then for now, then in zip(jobs[0].cpu_seconds(), before, strict=True))
print_row("CPU time of `run` and its hook / of the job", ours, rest)
print(f"share {ours / rest:.4f}")
watched, alone = (job.step_seconds() for job in jobs)
print_row(
    "100 training steps under `run` / alone",
    100 * statistics.mean(watched),
    100 * statistics.mean(alone),
)
differences = [ours - peer for ours, peer in zip(watched, alone, strict=True)]
error = statistics.stdev(differences) / pairs**0.5 / statistics.mean(alone)
print(f"ratio {statistics.mean(watched) / statistics.mean(alone):.4f}, standard error {error:.4f}")
