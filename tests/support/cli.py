"""Runs the installed command as a user would."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ENVFIX = str(Path(sys.executable).with_name("envfix"))
REPOSITORY = Path(__file__).parents[2]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        (line,) = self.out.splitlines()
        return json.loads(line)

    @property
    def causes(self):
        return [finding["cause"] for finding in self.json["findings"]]

    @property
    def first(self):
        return self.json["findings"][0]

    @property
    def evidence(self):
        return "\n".join(self.first["evidence"])


def environment(changes=None):
    """Without what would make a test depend on the shell or the machine that it runs in."""
    ignored = ("VIRTUAL_ENV", "CUDA_VISIBLE", "SLURM_", "UV_", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ignored)}
    return inherited | {name: str(value) for name, value in (changes or {}).items()}


def envfix(*arguments, env=None, cwd=None, input="", before=(), timeout=900, program=ENVFIX):
    done = subprocess.run(
        [*before, program, *map(str, arguments)],
        env=environment(env),
        cwd=cwd,
        input=input if isinstance(input, bytes) else input.encode(),
        capture_output=True,
        timeout=timeout,
    )
    result = Result(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert "/envfix/cli/main.py" not in result.err, result.err  # a traceback of ours
    return result


def pasted(line, *, env, cwd, code=0):
    """Runs a printed command in a shell."""
    path = {"PATH": f"{Path(ENVFIX).parent}:{os.environ['PATH']}"}
    result = envfix("-c", line, env=env | path, cwd=cwd, program="bash")
    assert result.code == code, result.out + result.err
    return result


def with_tmpfs(folder, size):
    """A prefix for a command, which runs it with a file system of its own at `folder`."""
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    return [
        "unshare",
        "--mount",
        *([] if os.geteuid() == 0 else ["--map-root-user"]),
        "sh",
        "-c",
        mount,
        str(folder),
    ]
