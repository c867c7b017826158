"""Finds an environment and its Python, and refuses one whose last change is unfinished."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.environment.search_path import text_of
from envfix.packages.stack import Stack

# A change marks the environment with one of these files until it is committed or taken back.
UNFINISHED = Path("conda-meta/envfix-unfinished")
_UNFINISHED_VENV = Path(".envfix/unfinished")
INCOMPLETE = Path("conda-meta/envfix-incomplete")  # lists the packages whose build failed

# Whoever makes the change writes this into the mark, and may then read the environment to prove it.
THIS_PROCESS = os.urandom(16).hex()


def active_prefix(environ: Mapping[str, str]) -> Path:
    """Where both a venv and a conda environment are active, PATH says which one `python` is."""
    active = [Path(environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if environ.get(name)]
    if not active:
        raise BadInput(
            "no environment is active", hint="name one with -p PREFIX, or make one with: envfix up"
        )
    path = [Path(folder) for folder in environ.get("PATH", "").split(":")]
    return min(
        active,
        key=lambda prefix: path.index(prefix / "bin") if prefix / "bin" in path else len(path),
    )


def is_unfinished(prefix: Path) -> bool:
    """Whether it holds another process's change, which is unproved or was interrupted."""
    marks = (prefix / UNFINISHED, prefix / _UNFINISHED_VENV)
    return any(mark.exists() and text_of(mark).strip() != THIS_PROCESS for mark in marks)


def check_finished(prefix: Path) -> None:
    if is_unfinished(prefix):
        raise BadInput(
            f"the installation of {prefix} is under way, or was interrupted",
            hint="run the same envfix command again",
        )


def unbuilt_in(prefix: Path) -> tuple[str, ...]:
    return tuple(text_of(prefix / INCOMPLETE).splitlines())


def python_of(prefix: Path) -> Path:
    check_finished(prefix)
    for name in ("python", "python3"):
        if (prefix / "bin" / name).is_file():
            return prefix / "bin" / name
    if (prefix / "pyvenv.cfg").is_file():
        hint = (
            f"{shlex.join(['envfix', 'fix', '-p', str(prefix)])} makes a new one from its packages"
        )
        raise BadInput(f"the Python that the venv {prefix} was made from is gone", hint=hint)
    problem = "has no bin/python" if prefix.is_dir() else "does not exist"
    raise BadInput(f"the environment {prefix} {problem}", hint="-p takes a conda prefix or a venv")


def read_prefix(prefix: Path) -> Stack:
    python_of(prefix)
    return read_packages(prefix)


def read_packages(prefix: Path) -> Stack:
    from envfix.environment.reader import Environment

    return Environment.read(prefix).stack
