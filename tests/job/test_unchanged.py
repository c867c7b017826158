"""Each kind of job in kinds.toml gives the same output, files and exit status under `run`."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tomli

from support.cli import ENVFIX, environment

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.heavy]

KINDS = tomli.loads(Path(__file__).with_name("kinds.toml").read_text())
PACKAGES = ["gevent", "eventlet", "jpype1", "joblib", "trio", "pytest", "coverage"]
PRELUDE = "import gc, os, signal, sys, time\ndef pause(): time.sleep(1.5)\n"
# Python runs this after the hook's. It shows that the job was not simply left unwatched.
NOTES_THE_HOOK = """
import os, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "torch._C" and getattr(sys.meta_path[0], "agent", None):
            open(os.environ["HOOKED"], "w").close()
sys.meta_path.insert(1, Finder())
"""


def outcome(command, kind, folder, variables):
    folder.mkdir(exist_ok=True)
    script = folder / "job.py"
    script.write_text(PRELUDE + kind["script"])
    done = subprocess.run(
        [*command, "-u", script],
        input=kind.get("input", ""),
        env=environment(variables),
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=180,
    )
    files = {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
    shutil.rmtree(folder)
    errors = [line for line in done.stderr.splitlines() if not line.startswith("envfix: ")]
    return {"status": done.returncode, "out": done.stdout, "err": errors, "files": files}


def alone_and_watched(prefix, kinds, folder, libraries, no_driver):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(NOTES_THE_HOOK)
    python = prefix / "bin/python"
    watching = [ENVFIX, "run", "--stall-timeout", "3", "--"]

    def both(name):
        hooked = folder / f"{name}.hooked"
        variables = no_driver | {
            "PYTHONPATH": os.pathsep.join(map(str, [folder / "site", *libraries])),
            "HOOKED": hooked,
            "OMP_NUM_THREADS": 1,  # as under torchrun. So the hook's thread is the only other one
        }
        outcomes = [
            outcome([*before, python], KINDS[name], folder / name, variables)
            for before in ([], watching)
        ]
        return *outcomes, hooked.exists()

    with ThreadPoolExecutor(4) as connections:
        return dict(zip(kinds, connections.map(both, kinds), strict=True))


def check(name, alone, watched, was_hooked):
    assert alone["status"] == KINDS[name].get("status", 0), alone
    assert KINDS[name]["prints"] in alone["out"], alone
    assert watched == alone
    assert was_hooked


@pytest.mark.xdist_group("unchanged-modern")
class TestModern:
    @pytest.fixture(scope="class")
    @staticmethod
    def ran(modern, no_driver, needs, tmp_path_factory):
        needs(shutil.which("java"), "Java")
        folder = tmp_path_factory.mktemp("kinds")
        uv = Path(sys.executable).with_name("uv")
        where = ["--python", modern / "bin/python", "--target", folder / "libraries"]
        subprocess.run([uv, "pip", "install", "--quiet", *where, *PACKAGES], check=True)
        return alone_and_watched(modern, KINDS, folder, [folder / "libraries"], no_driver)

    @pytest.mark.parametrize("name", KINDS)
    def test_the_job_is_unchanged(self, ran, name):
        check(name, *ran[name])


@pytest.mark.xdist_group("unchanged-oldest")
class TestOldest:
    kinds = tuple(name for name, kind in KINDS.items() if not kind.get("new_only"))

    @pytest.fixture(scope="class")
    @staticmethod
    def ran(oldest, no_driver, tmp_path_factory):
        folder = tmp_path_factory.mktemp("kinds")
        return alone_and_watched(oldest, TestOldest.kinds, folder, [], no_driver)

    @pytest.mark.parametrize("name", kinds)
    def test_the_job_is_unchanged(self, ran, name):
        check(name, *ran[name])
