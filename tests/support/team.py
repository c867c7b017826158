"""Clones of one project on several machines, beside a likeness of conda-forge and of PyPI."""

import os
import shutil
import subprocess

from envfix.lock.formats import read_lock
from support.channel import WheelIndex, torch_channel
from support.cli import envfix


class Mirror:
    def __init__(self, root):
        self.channel, self.pypi = torch_channel(root), WheelIndex(root / "pypi")
        self.channel.add("pytorch", "2.10.0", "cpu_py313_h0_303", ["python 3.13.*", "numpy"])
        self.env = self.channel.env | {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.pypi.folder.as_uri(),
            "ENVFIX_CACHE_DIR": str(root / "cache"),
        }

    def copy_to_arm(self):
        """What is published later is for x86 alone."""
        arm = shutil.copytree(
            self.channel.folder / "linux-64", self.channel.folder / "linux-aarch64"
        )
        index = arm / "repodata.json"
        index.write_text(index.read_text().replace("linux-64", "linux-aarch64"))


class Clone:
    def __init__(self, folder, env, **options):
        self.folder, self.env, self._options = folder, env, options
        folder.mkdir(exist_ok=True)

    def __call__(self, *arguments, code=0, env=None):
        variables = self.env | (env or {})
        result = envfix(*arguments, cwd=self.folder, env=variables, **self._options)
        assert result.code == code, result.out + result.err
        return result

    def __getitem__(self, name):
        return (self.folder / name).read_bytes().decode()

    def __setitem__(self, name, text):
        (self.folder / name).write_bytes(text.encode())

    def versions(self, name="env.lock"):
        packages = read_lock(self.folder / name).stack.packages
        return {each.name: each.version for each in packages}

    def files(self):
        return {path.name: self[path.name] for path in self.folder.iterdir() if path.is_file()}

    def git(self, *arguments, check=True):
        who = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        done = subprocess.run(
            ["git", *who, *arguments], cwd=self.folder, check=check, capture_output=True, text=True
        )
        return done.stdout

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-m", "work")

    def cloned_to(self, folder, machine):
        self.git("clone", self.folder, folder)
        return Clone(folder, self.env | machine, **self._options)
