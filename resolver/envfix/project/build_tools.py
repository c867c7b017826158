"""pip and torch, for the build scripts that take them for granted."""

import contextlib
import os
import shutil
from pathlib import Path

from envfix.network import uv
from envfix.network.sites import Indexes

# For a script that is only asked for its requirements, however it comes to start an installer.
NO_INSTALLING = {"PIP_NO_INDEX": "1", "PIP_DRY_RUN": "1", "CONDA_DRY_RUN": "1"}
# What the stand-in for torch says. The same for every lock, since uv keeps what a script answers.
_TORCH, _CUDA = "2.8.0", "12.8"


def lend_pip(folder: Path, python: str, *, offline: bool) -> dict[str, str]:
    """Puts pip into `folder`, and returns the variables with which an isolated build finds it.

    uv's own setting for this is part of its cache's key, so each later solve would need it too.
    """
    target = str(folder / "pip")
    with contextlib.suppress(uv.UvError):  # the build then fails as before, and says why
        arguments = ["install", "--python", python, "--target", target, "pip"]
        uv.run(arguments, Indexes(), offline=offline)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [target, os.environ.get("PYTHONPATH")]))}


def lend_torch(folder: Path, python_path: str | None) -> dict[str, str]:
    """Puts a stand-in for torch into `folder`, and returns the variables that make it found."""
    package = folder / "lent" / "torch"
    (package / "bin").mkdir(parents=True)
    shutil.copyfile(Path(__file__).with_name("torch_stand_in.py"), package / "__init__.py")
    nvcc = package / "bin/nvcc"
    nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {_CUDA}, V{_CUDA}.0'\n")
    nvcc.chmod(0o755)
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(package.parent), python_path])),
        "ENVFIX_STAND_IN_TORCH": _TORCH,
        "ENVFIX_STAND_IN_CUDA": _CUDA,
    }
