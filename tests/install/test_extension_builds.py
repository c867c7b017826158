"""When an extension must be built again, and what a build leaves running. No compiler is used."""

import subprocess
import sys

import psutil
import pytest

from envfix.install.compiling.sources import SourcePackage, native_digest
from support.project_files import write


def digests(folder):
    source = SourcePackage("ext", folder.as_uri())
    return source.digest, native_digest(source)


@pytest.mark.parametrize("edited", ["shared/ops/op.cpp", "shared/op.h"])
@pytest.mark.parametrize("named", ["csrc/op.cpp", "../shared/ops/op.cpp", "../shared/ops/*.cpp"])
def test_an_edit_to_sources_elsewhere_is_noticed(tmp_path, named, edited):
    files = {"shared/ops/op.cpp": '#include "../op.h"\n', "shared/op.h": ""}
    write(tmp_path, {"ext/setup.py": f"sources = glob({named!r})", **files})
    if named.startswith("csrc"):
        (tmp_path / "ext/csrc").symlink_to("../shared/ops")
    before = digests(tmp_path / "ext")
    write(tmp_path, {edited: files[edited] + "int answer;"})
    assert set(before).isdisjoint(digests(tmp_path / "ext"))


def test_linked_data_and_circles_of_links_change_nothing(tmp_path):
    write(tmp_path, {"ext/setup.py": "", "ext/op.cpp": "", "data/image.png": ""})
    before = digests(tmp_path / "ext")
    for link, target in {"ext/data": "../data", "data/again": ".", "ext/self": "."}.items():
        (tmp_path / link).symlink_to(target)
    assert digests(tmp_path / "ext") == before


ENVFIX = """
import os, pathlib, sys
from envfix.base.progress import Progress
from envfix.install.compiling.running import run_build

class Printing(Progress):
    def notice(self, text):
        print(text, flush=True)

run_build("ext", sys.argv[1:], os.environ, pathlib.Path("build.log"), Printing())
"""
# As under ninja, the compiler is outside the build's process group.
NINJA = """
import subprocess
compiler = subprocess.Popen(["sleep", "60"], start_new_session=True)
print("[1/2] compiling", flush=True)
compiler.wait()
"""


def test_compilers_end_when_envfix_is_killed(tmp_path):
    command = [sys.executable, "-c", ENVFIX, sys.executable, "-c", NINJA]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as envfix:
        assert b"1 of 2 files" in envfix.stdout.readline()
        started = psutil.Process(envfix.pid).children(recursive=True)
        assert "sleep" in [process.name() for process in started]
        envfix.kill()
    _, alive = psutil.wait_procs(started, timeout=10)
    alive = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    for process in alive:
        process.kill()
    assert alive == []
