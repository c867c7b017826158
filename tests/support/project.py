"""A project's folder beside a local channel, whose Python and torch lead to real ones."""

import subprocess

from support import without_burn_in
from support.channel import PLACEHOLDER, Channel, WheelIndex
from support.cli import ENVFIX, envfix, environment, pasted

SITE = "lib/python3.6/site-packages"


class Project:
    def __init__(self, root, real_prefix, no_driver):
        self.folder, self.channel = root / "my project", Channel(root / "served")
        self.lock, self.prefix = self.folder / "env.lock", self.folder / "env"
        self.env = no_driver | self.channel.env | {"ENVFIX_CACHE_DIR": root / "cache"}
        # The real PyPI has sounder releases of torch than this channel.
        self.env["PIP_INDEX_URL"] = WheelIndex(root / "empty-index").folder.as_uri()
        self.folder.mkdir()
        self.burns_in = True  # False makes `run` take a stand-in that passes
        path = f"{PLACEHOLDER}/{SITE}${{PYTHONPATH:+:$PYTHONPATH}}"
        real_python = f'PYTHONPATH="{path}" exec {real_prefix}/bin/python "$@"'
        self.channel.add("python", "3.6.15", files={"bin/python": f"#!/bin/sh\n{real_python}\n"})
        self._real_torch = real_prefix / SITE / "torch"
        self.publish_torch("cpu_py36_h0_1")

    def publish_torch(self, build, depends=(), version="1.6.0"):
        folder, real = f'"$PREFIX/{SITE}/torch"', self._real_torch
        script = f"""set -e; rm -rf {folder}; mkdir -p {folder}; cd {folder}; ln -s {real}/* .
            rm __pycache__ version.py; sed s/1.6.0/{version}/ {real}/version.py > version.py"""
        files = {"bin/.pytorch-post-link.sh": script}
        self.channel.add("pytorch", version, build, ["python 3.6.*", *depends], files)

    def publish(self, name, version, depends=(), **files):
        """A package whose program says its version."""
        program = {f"bin/{name}": f"#!/bin/sh\necho {version}\n"}
        self.channel.add(name, version, depends=depends, files=program | files)

    def command(self, *arguments):
        burns_in = arguments[0] in ("up", "add", "remove", "update")
        return [*arguments, *(["--ranks", "1", "--no-triage"] if burns_in else [])]

    def run(self, *arguments, env=None, code=0):
        program = {} if self.burns_in else without_burn_in.COMMAND
        variables = self.env | (env or {})
        result = envfix(*self.command(*arguments), cwd=self.folder, env=variables, **program)
        assert result.code == code, result.out + result.err
        return result

    def paste(self, line):
        return pasted(line, cwd=self.folder, env=self.env)

    def start(self, *arguments, **options):
        command = [ENVFIX, *self.command(*arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=environment(self.env), **options)

    def programs(self):
        """What each published package's program in the environment says."""
        paths = (path for path in self.prefix.glob("bin/[!.]*") if path.name != "python")
        return {path.name: subprocess.check_output([path], text=True).strip() for path in paths}
