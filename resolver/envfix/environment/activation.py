"""Activating an environment without conda.

py-rattler can do this too, but importing it would slow `run` and `burnin`, and it knows no venv.
"""

import json
import re
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from envfix.base.errors import BadInput

SCRIPT = Path("activate")  # in an environment that envfix made
TIMEOUT = 120

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_UNSET = "***unset***"  # what `conda env config vars unset` leaves in a value's place


def script(prefix: Path) -> str:
    """Shell code that does what `conda activate` or a venv's `activate` would."""
    if (prefix / "conda-meta").is_dir():
        variables = {"CONDA_PREFIX": str(prefix)}
    else:
        variables = {"VIRTUAL_ENV": str(prefix)}
    variables.update(_variables(prefix))
    lines = [f'export PATH={shlex.quote(str(prefix / "bin"))}:"$PATH"']
    for name, value in variables.items():
        lines.append(f"export {name}={shlex.quote(value)}")
    for hook in sorted(prefix.glob("etc/conda/activate.d/*.sh")):
        lines.append(f". {shlex.quote(str(hook))}")
    return "\n".join(lines) + "\n"


def activated(prefix: Path, environ: Mapping[str, str], timeout: float = TIMEOUT) -> dict[str, str]:
    """`environ` as a job in this environment would have it.

    An active one is left alone, with the user's changes.
    """
    for name in ("CONDA_PREFIX", "VIRTUAL_ENV"):
        if environ.get(name) and Path(environ[name]) == prefix:
            return dict(environ)
    # What the scripts print goes to stderr, so that stdout holds only the variables.
    command = ["bash", "-c", f"{{\n{script(prefix)}}} >&2\n/usr/bin/env -0"]
    try:
        done = subprocess.run(
            command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise BadInput(
            f"the activation scripts of {prefix} did not finish in {timeout:.0f} s"
        ) from None
    if done.returncode or not done.stdout:
        details = done.stderr.decode(errors="replace").splitlines()[-3:]
        raise BadInput(f"an activation script of {prefix} ended the shell", details=details)
    entries = done.stdout.decode(errors="surrogateescape").split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _variables(prefix: Path) -> dict[str, str]:
    """Those that packages declare, then those of `conda env config vars`."""
    paths = sorted(prefix.glob("etc/conda/env_vars.d/*.json"))
    state = prefix / "conda-meta/state"
    if state.is_file():
        paths.append(state)
    found: dict[str, object] = {}
    for path in paths:
        try:
            table = json.loads(path.read_bytes())
            if path == state:
                table = table.get("env_vars", {})
            found.update(table)
        except (ValueError, AttributeError, TypeError):
            raise BadInput(f"{path} is not a JSON table of variables") from None
    return {
        name: str(value)
        for name, value in found.items()
        if _VARIABLE_NAME.fullmatch(name) and value != _UNSET
    }
