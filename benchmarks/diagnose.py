"""`diagnose` against grep for the same signatures, on logs of 1 GB."""

import os
import subprocess
import tempfile
from pathlib import Path

from measure import ENVFIX, compare, seconds

from envfix.knowledge import database

FAILURE = (
    'Traceback (most recent call last):\n  File "fit.py", line 7, in main\n'
    "RuntimeError: received 0 items of ancdata\n"
)
STEP = (
    "[rank{0}]: 2026-01-02 03:04:05 INFO epoch 3 step {1} loss 0.{1}"
    " lr 3e-4 tokens/s 81234 memory 61.2 GiB"
)
LOGS = {
    "training lines": lambda number: STEP.format(number % 8, number) + "\n",
    "one enormous line": lambda number: STEP.format(number % 8, number) + " ",
    "tokens of 10 MB": lambda number: "x" * 1000 + ("" if number else " "),
    "coloured progress bars": lambda number: (
        f"\r\x1b[32m 45%|████▌     |\x1b[0m {number}/99999 [00:07<00:08, 5.1it/s]"
    ),
    "tracebacks only": lambda number: FAILURE,
}


def peak_mebibytes(command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    return os.wait4(process.pid, 0)[2].ru_maxrss >> 10


with tempfile.TemporaryDirectory() as folder:
    log, signatures = Path(folder, "job.log"), Path(folder, "signatures")
    signatures.write_text(
        "".join(
            f"{one.text}\n"
            for advisory in database.bundled().advisories.values()
            for one in advisory.signatures
        )
    )
    for title, line in LOGS.items():
        block = "".join(map(line, range(10000))).encode()
        with log.open("wb") as file:
            while file.tell() < 10**9:
                file.write(block)
            file.write(FAILURE.encode())
        ours, grep = [ENVFIX, "diagnose", log], ["grep", "-cF", "-f", signatures, log]
        title = f"`diagnose` / `grep -cF -f`, 1 GB of {title} ({peak_mebibytes(ours)} MiB)"
        compare(title, lambda: seconds(ours, [1]), lambda: seconds(grep), rounds=1)  # noqa: B023
