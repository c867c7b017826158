"""Random commands, killed at random moments, with the user's files in the prefix.

The seeds take turns among three kinds of environment. ENVFIX_TEST_SEEDS says how many run.
"""

import contextlib
import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from envfix import api
from envfix.environment.reader import Environment
from envfix.install.journal import Places
from envfix.lock.formats import read_lock
from support import conda_env, without_burn_in
from support.channel import WheelIndex
from support.cli import environment
from support.packages import write
from support.project import SITE, Project

pytestmark = pytest.mark.network

NAMES = ("alpha", "beta", "gamma", "delta")
SEEDS = int(os.environ.get("ENVFIX_TEST_SEEDS", "3"))
STEPS = 6
FIX = ["fix", "-p", "env", "--yes"]
UNDO = ["undo", "-p", "env"]


class OfEnvfix:
    """A project whose Python is this one, and whose torch is a stand-in."""

    def __init__(self, root, no_driver, chance):
        torch = {"__init__.py": "", "version.py": "__version__ = '1.6.0'", "__pycache__/x": ""}
        write(root / "real" / SITE / "torch", torch)
        write(root / "real", {"bin/python": f'#!/bin/sh\nexec {sys.executable} -S "$@"'})
        (root / "real/bin/python").chmod(0o755)
        self.project, self.chance = Project(root, root / "real", no_driver), chance
        self.prefix = self.project.prefix
        for name in NAMES:
            self.publish(name, "1")
            self.publish(name, "2")

    def publish(self, name, version):
        """Enough files, and a script slow enough, for a signal to arrive in the middle."""
        files = {f"share/{name}/v{version}/{number}": "stock" for number in range(40)}
        files |= {f"etc/{name}/{name}.conf": version, f"bin/.{name}-post-link.sh": "sleep 0.02"}
        self.project.publish(name, version, **files)

    def make(self, request):
        assert start(self.project, ["up", "alpha=1", "beta"]).communicate()[0].endswith(b"PASS\n")

    def next_command(self, step):
        chance, name = self.chance, self.chance.choice(NAMES)
        self.publish(name, str(step + 3))
        named = read_lock(self.project.lock).meta.named or NAMES
        return chance.choice(
            [
                ["up"],
                ["up", *chance.sample(NAMES, 2)],
                ["add", name],
                ["add", f"{name}={chance.choice('12')}"],
                ["remove", chance.choice(named)],
                ["update"],
                ["update", chance.choice(named)],
                ["install", "env.lock", "-p", "env"],
                ["undo"],
                ["undo"],
            ]
        )

    def check(self):
        assert not api.diff(self.project.lock, self.prefix)


class OfMicromamba(OfEnvfix):
    """It has a NumPy that is too new for its torch."""

    def make(self, request):
        for version in ("1.26.4", "2.0.0"):
            self.publish("numpy", version)
        self.tool = [
            request.getfixturevalue("micromamba"),
            "--no-rc",
            "-r",
            self.prefix.parent / "m",
        ]
        self.run_tool("create", self.lock("numpy-2.0.0-0", "alpha-1-0"))

    def lock(self, *packages):
        names = ("python-3.6.15-0", "pytorch-1.6.0-cpu_py36_h0_1", *packages)
        paths = [self.project.channel.folder / f"linux-64/{name}.tar.bz2" for name in names]
        lines = [
            f"{path.as_uri()}#{hashlib.sha256(path.read_bytes()).hexdigest()}" for path in paths
        ]
        write(self.project.folder, {"made.txt": "\n".join(["@EXPLICIT", *lines])})
        return self.project.folder / "made.txt"

    def run_tool(self, command, lock):
        options = ["-qy", "--always-copy", "-p", self.prefix, "-f", lock]
        variables = environment({"HOME": self.prefix.parent})
        subprocess.run([*self.tool, command, *options], env=variables, check=True)

    def next_command(self, step):
        other = f"{self.chance.choice(NAMES)}-{self.chance.choice('12')}-0"
        install = ["install", self.lock("numpy-2.0.0-0", other), "-p", "env"]
        if Environment.read(self.prefix).named("numpy").version == "2.0.0":
            return self.chance.choice([FIX, FIX, FIX, UNDO, install])
        return self.chance.choice([UNDO, install])

    def check(self):
        assert Environment.read(self.prefix).named("pytorch")


class OfVenv(OfEnvfix):
    """The same fault among wheels. uv brings it back now and then."""

    def make(self, request):
        index = WheelIndex(self.prefix.parent / "index")
        for name, version in (("torch", "2.2.2"), ("numpy", "1.26.4"), ("numpy", "2.0.0")):
            index.add(name, version, code=f"__version__ = {version!r}")
        self.project.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.folder.as_uri()}
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.prefix], check=True)
        self.break_it()

    def break_it(self):
        uv = [Path(sys.executable).with_name("uv"), "pip", "install", "-q", "--no-config", "-n"]
        options = ["-p", self.prefix, "-i", self.project.env["PIP_INDEX_URL"]]
        subprocess.run([*uv, *options, "torch", "numpy==2.0.0"], check=True)

    def next_command(self, step):
        if self.chance.random() < 0.3:
            self.break_it()
        if Environment.read(self.prefix).named("numpy").version == "2.0.0":
            return self.chance.choice([FIX, FIX, UNDO])
        return UNDO

    def check(self):
        (numpy,) = Environment.read(self.prefix).stack.named("numpy")
        says = [self.prefix / "bin/python", "-Bc", "import torch, numpy; print(numpy.VERSION)"]
        assert subprocess.check_output(says, text=True).strip() == numpy.version
        assert not (self.prefix / "conda-meta").exists()


@pytest.fixture(scope="module")
def micromamba(tmp_path_factory):
    if found := shutil.which("micromamba"):
        return found
    tools = tmp_path_factory.mktemp("micromamba") / "env"
    conda_env.make(tools, "micromamba")
    return tools / "bin/micromamba"


def start(project, command):
    return subprocess.Popen(
        [sys.executable, without_burn_in.__file__, *project.command(*command)],
        cwd=project.folder,
        env=environment(project.env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def cut(process):
    """Kills it together with its guardian and all else that it started, as Slurm does."""
    family = [psutil.Process(process.pid)]
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.suspend()
            family += member.children()
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()


def run_and_perhaps_kill(chance, project, command):
    places = Places(project.prefix)
    moment = chance.choice(["never", "never", "any", "changing", "changing", "late"])
    delay = chance.uniform(0, {"any": 1.5, "late": 0.4}.get(moment, 0.04))
    number = chance.choice([None, None, None, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    is_recovery = places.journal.exists()
    with start(project, command) as process:
        if moment in ("changing", "late") and is_recovery:
            process.stdout.readline()  # it says that it begins, and is over within moments
            delay /= 20
        elif moment in ("changing", "late"):
            while process.poll() is None and not places.journal.exists():
                time.sleep(0.001)
        if moment != "never":
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(delay)
            if process.poll() is None and number:
                os.killpg(process.pid, number)
            elif process.returncode is None:
                cut(process)
        output = process.communicate(timeout=300)[0].decode()
    assert "envfix/install/" not in output, output  # a traceback
    assert moment != "never" or process.returncode in (0, 2), output
    assert not places.journal.exists() or is_recovery or number is None, output


def texts_in(project):
    """Of the lock, and of the prefix without bytecode and envfix's own folder."""
    state, found = Places(project.prefix).state, {}
    for path in (project.lock, *project.prefix.rglob("*")):
        is_ours = path.is_relative_to(state) or "__pycache__" in path.parts
        if path.is_file() and not path.is_symlink() and not is_ours:
            found[path] = path.read_text(errors="replace")
    return found


def check_packages_are_whole(prefix):
    now = Environment.read(prefix)
    assert [each for each in now.packages if now.examine(each).lost] == []
    for name in (*NAMES, "numpy"):
        versions = {path.parent.name for path in prefix.glob(f"share/{name}/v*/*")}
        assert versions == {f"v{each.version}" for each in now.conda if each.name == name}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_environment_is_whole_or_marked_and_has_the_users_files(
    tmp_path, no_driver, request, seed
):
    chance = random.Random(seed)
    kind = (OfEnvfix, OfMicromamba, OfVenv)[seed % 3](tmp_path, no_driver, chance)
    kind.make(request)
    project, prefix, users_texts, cuts = kind.project, kind.prefix, set(), 0

    for step in range(10 * STEPS):
        if step >= STEPS and cuts:
            break
        # In a folder of the user's, in a package's folder, or where a package has its own file.
        name = chance.choice([*NAMES, "numpy"])
        place = chance.choice([f"runs/{step}", f"share/{name}/{step}", f"etc/{name}/{name}.conf"])
        if not (prefix / place).exists() or (prefix / place).read_text() not in users_texts:
            write(prefix, {place: f"the user's {step}"})
            users_texts.add(f"the user's {step}")

        command = kind.next_command(step)
        before = texts_in(project)
        run_and_perhaps_kill(chance, project, command)
        if Places(prefix).journal.exists():
            cuts += 1
            half_changed = texts_in(project)
            for look in (lambda: api.check(prefix=prefix), lambda: api.fix(prefix, dry_run=True)):
                with pytest.raises(api.BadInput, match="interrupted"):
                    look()
            assert texts_in(project) == half_changed, command
            while Places(prefix).journal.exists():
                run_and_perhaps_kill(chance, project, UNDO)
            assert texts_in(project) == before, command

        check_packages_are_whole(prefix)
        kind.check()
        assert users_texts <= set(texts_in(project).values()), command
    assert cuts
