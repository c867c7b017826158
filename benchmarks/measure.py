"""Times commands in turn, so that each pair meets the same machine."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ENVFIX = Path(sys.executable).with_name("envfix")


def seconds(command, expect=(0,), **options):
    start = time.perf_counter()
    done = subprocess.run([str(part) for part in command], capture_output=True, **options)
    if done.returncode not in expect:
        sys.exit(
            f"{command} exited with {done.returncode}:\n"
            f"{done.stdout.decode()}{done.stderr.decode()}"
        )
    return time.perf_counter() - start


def compare(title, ours, peer, rounds=3, warm=False):
    """`ours` and `peer` return the seconds of one run. With `warm`, the first does not count."""
    if warm:
        ours(), peer()
    times = {ours: [], peer: []}
    for turn in range(rounds):
        for run in (peer, ours) if turn % 2 else (ours, peer):
            times[run].append(run())
    print_row(title, statistics.median(times[ours]), statistics.median(times[peer]))


def print_head():
    print("| Ours / peer | Ours | Peer | Ratio |\n|---|---|---|---|", flush=True)


def print_row(title, mine, theirs):
    """A row of a Markdown table."""
    print(f"| {title} | {mine:.2f} s | {theirs:.2f} s | {mine / theirs:.2f} |", flush=True)
