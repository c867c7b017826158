import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from support.cli import ENVFIX, Result, envfix, environment
from support.waiting import wait_for

FAULTS = Path(__file__).with_name("faults")


class Bench:
    """Runs burn-ins in a folder of their own, and finds whatever they leave on the machine."""

    def __init__(self, folder, env):
        self.folder = folder
        self.tmpdir = Path(
            subprocess.check_output(["mktemp", "-d", "/tmp/bench.XXXXXX"], text=True).strip()
        )
        self.env = env | {"TMPDIR": self.tmpdir, "BENCH": folder}
        self._shm = set(os.listdir("/dev/shm"))
        shutil.copy(FAULTS / "datasets.py", folder)

    def run(self, prefix, *arguments, fault=None, env=None, **options):
        injected = {"FAULT": fault, "PYTHONPATH": FAULTS} if fault else {}
        variables = self.env | injected | (env or {})
        return envfix(
            "burnin", "-p", prefix, "--json", *arguments, env=variables, cwd=self.folder, **options
        )

    def start_reading(self, prefix, *arguments):
        """Returns envfix's process, and the pids of rank 1 and its worker 1, in the midst of the loader stage."""
        command = [
            ENVFIX,
            "burnin",
            "-p",
            prefix,
            "--json",
            "--dataset",
            "datasets:Announcing",
            *arguments,
        ]
        process = subprocess.Popen(
            command, env=environment(self.env), cwd=self.folder, stdout=subprocess.PIPE, text=True
        )
        note = self.folder / "reader-1-1"
        rank, worker = wait_for(lambda: note.exists() and note.read_text().split())
        return process, int(rank), int(worker)

    def finish(self, process):
        (self.folder / "struck").touch()
        out = process.communicate(timeout=300)[0]
        return Result(process.returncode, out, "")

    def litter(self):
        found = [
            one.info["cmdline"]
            for one in psutil.process_iter(["environ", "cmdline"])
            if self._is_ours(one)
        ]
        found += set(os.listdir("/dev/shm")) - self._shm
        return found + [path.name for path in self.tmpdir.iterdir() if path.name.startswith("pymp")]

    def _is_ours(self, process):
        return (process.info["environ"] or {}).get("BENCH") == str(self.folder)


@pytest.fixture
def bench(tmp_path, no_driver):
    bench = Bench(tmp_path, no_driver)
    yield bench
    litter = bench.litter()
    shutil.rmtree(bench.tmpdir)
    assert not litter, json.dumps(litter)
