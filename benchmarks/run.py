"""How much `envfix run` slows a two-rank CPU training job. Usage: run.py PREFIX [PAIRS]

Whole runs of one job differ by more than the 2% in question. So one job trains throughout while
envfix is stopped and continued in turn, and neighbouring windows are compared.
envfix catches up on waking, which counts against it.
"""

import itertools
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import ENVFIX, print_row

WINDOW = 1.0
prefix, pairs = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 120
job = [
    prefix / "bin/torchrun",
    "--standalone",
    "--nproc-per-node",
    "2",
    Path(__file__).with_name("training.py"),
]
envfix = subprocess.Popen(
    [ENVFIX, "run", "-p", prefix, "--", *job], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
)
if not envfix.stdout.readline():
    sys.exit(f"the job did not start: {job}")
output = ThreadPoolExecutor().submit(envfix.stdout.read)

edges = [time.monotonic()]
try:
    for number in (signal.SIGSTOP, signal.SIGCONT) * pairs:
        envfix.send_signal(number)
        time.sleep(WINDOW)
        edges.append(time.monotonic())
finally:
    envfix.send_signal(signal.SIGCONT)
    envfix.terminate()
ends = [float(line.split()[1]) for line in output.result().splitlines()]


def step_seconds(start, stop):
    """Each step belongs to the window that it ends in."""
    return statistics.mean(
        end - before for before, end in itertools.pairwise(ends) if start < end <= stop
    )


steps = [step_seconds(*window) for window in itertools.pairwise(edges)]
alone, watched = steps[0::2], steps[1::2]
print_row(
    "100 training steps under `run` / alone",
    100 * statistics.mean(watched),
    100 * statistics.mean(alone),
)
error = (
    statistics.stdev(ours - peer for ours, peer in zip(watched, alone, strict=True)) / pairs**0.5
)
print(f"standard error of the ratio: {error / statistics.mean(alone):.3f}")
