"""Finds an environment and its Python, and refuses one whose last change is unfinished."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.environment.search_path import text_of

# A change has its journal from its first step until it is committed or taken back.
_JOURNALS = ("conda-meta/envfix/journal", ".envfix/journal")
UNFINISHED = Path("conda-meta/envfix-unfinished")  # the mark of earlier releases
INCOMPLETE = Path("conda-meta/envfix-incomplete")  # lists the packages whose build failed

# The real paths of the environments that this process is changing. It may read them, to prove them.
CHANGING_HERE: set[str] = set()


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
    is_marked = any(os.path.exists(prefix / name) for name in (*_JOURNALS, UNFINISHED))
    return is_marked and os.path.realpath(prefix) not in CHANGING_HERE


def check_finished(prefix: Path) -> None:
    if is_unfinished(prefix):
        raise BadInput(
            f"the installation of {prefix} is under way, or was interrupted",
            hint="wait for the envfix command that is changing it, or run that command again",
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
