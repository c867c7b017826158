"""What users see: exit code, standard output and standard error, against the files in snapshots/.

After a change that is meant, run these with UPDATE_SNAPSHOTS=1 and read the diff.
"""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from support.cli import REPOSITORY, envfix

SNAPSHOTS = Path(__file__).with_name("snapshots")
A100 = "--gpus 2 --gpu-model A100 --driver 535 --glibc 2.28"
SOLVED = "--latest --torch-from conda-forge"
COMMANDS = {
    "lock-from-the-catalog": f"lock {A100} -o env.lock",
    "lock-explained": f"lock torchvision {A100} {SOLVED} --explain -o env.lock",
    "lock-of-an-old-project": f"lock -f old.yml {SOLVED} --gpu-model H100 --driver 535 -o env.lock",
    "lock-with-a-driver-too-old": "lock --gpu-model H100 --driver 470",
    "lock-with-a-pin-to-relax": f"lock torchvision --torch 2.11 {A100} {SOLVED}",
    "lock-of-a-rocm-project": "lock -f rocm.txt",
    "check-of-four-nodes": "check freeze.txt --host nodes.json",
    "check-as-json": "check freeze.txt --host nodes.json --json",
    "check-of-a-rocm-torch": "check rocm.txt --gpus 8 --glibc 2.28",
    "diagnose-a-known-bug": "diagnose signal-32.log",
    "diagnose-a-missing-file": "diagnose slurm-1.out",
    "db-show": "db show lock-drift",
}
FILES = {
    "old.yml": "channels: [pytorch]\ndependencies: [pytorch=2.5.1, pytorch-cuda=11.8]",
    "rocm.txt": "torch==2.6.0+rocm6.2.4",
    "freeze.txt": "Python 3.11.9\ntorch==2.6.0\ntorchvision==0.19.0\ntorchaudio==2.5.0",
    "signal-32.log": (REPOSITORY / "tests/diagnose/logs/signal-32.log").read_text(),
}


def profile(name, driver):
    gpus = [{"name": "A100", "compute_capability": "8.0"}]
    system = {"schema": 1, "platform": "linux-64", "glibc": "2.28"}
    return json.dumps(system | {"hostname": name, "driver": driver, "gpus": gpus})


def masked(text):
    """Without addresses, and without what differs from one machine or day to the next."""
    text = re.sub(r'https?://[^\s"]+', "ADDRESS", text)
    text = re.sub(r"[0-9.]+ KiB", "N KiB", text)
    return re.sub(r"verified 20[0-9-]+", "verified DATE", text)


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_snapshot(name, tmp_path, likeness, no_driver):
    for file, text in FILES.items():
        (tmp_path / file).write_text(text)
    drivers = {"gpu01": "470.82", "gpu02": "470.82", "gpu03": "550.54", "gpu04": "510.47"}
    (tmp_path / "nodes.json").write_text("\n".join(profile(*node) for node in drivers.items()))
    env = no_driver | (likeness.env if SOLVED in COMMANDS[name] else {})
    result = envfix(*shlex.split(COMMANDS[name]), cwd=tmp_path, env=env)
    seen = masked(
        f"$ envfix {COMMANDS[name]}\n--- exit code {result.code}\n"
        f"--- standard output\n{result.out}--- standard error\n{result.err}"
    )
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOTS / f"{name}.txt").write_text(seen)
    assert seen == (SNAPSHOTS / f"{name}.txt").read_text()


def test_no_snapshot_outlives_its_command():
    assert {path.stem for path in SNAPSHOTS.iterdir()} == COMMANDS.keys()
