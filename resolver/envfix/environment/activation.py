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
_NAMELESS = ("env", ".env", "venv", ".venv")  # the prompt shows the project's name instead

# What was added to PATH or the prompt since, as by `module load`, stays.
_WITHOUT_BIN = (
    'PATH=":$PATH:"; case "$PATH" in *":$_envfix_bin:"*)'
    ' PATH="${PATH%%":$_envfix_bin:"*}:${PATH#*":$_envfix_bin:"}";; esac;'
    ' PATH="${PATH#:}"; PATH="${PATH%:}"'
)
_RESTORE = (
    'if [ -n "${{_envfix_old_{name}+set}}" ]; then {name}="$_envfix_old_{name}";'
    " else unset {name}; fi; unset _envfix_old_{name}"
)
_WITH_PROMPT = (
    'if [ -n "${{PS1-}}" ] && [ -z "${{VIRTUAL_ENV_DISABLE_PROMPT-}}" ]; then'
    ' PS1="{prompt}$PS1"; fi'
)
_WITHOUT_PROMPT = (
    'case "${{PS1-}}" in *"{prompt}"*) PS1="${{PS1%%"{prompt}"*}}${{PS1#*"{prompt}"}}";; esac'
)


def script(prefix: Path) -> str:
    """Shell code that does what `conda activate` or a venv's `activate` would."""
    lines = [f'export PATH={shlex.quote(str(prefix / "bin"))}:"$PATH"']
    for name, value in _variables(prefix).items():
        lines.append(f"export {name}={shlex.quote(value)}")
    for hook in sorted(prefix.glob("etc/conda/activate.d/*.sh")):
        lines.append(f". {shlex.quote(str(hook))}")
    return "\n".join(lines) + "\n"


def for_a_shell(prefix: Path) -> str:
    """`script`, with a prompt and a `deactivate`. It is for bash, zsh and dash."""
    names = list(_variables(prefix))
    shown = prefix.parent.name if prefix.name in _NAMELESS else prefix.name
    prompt = f"({re.sub('[^A-Za-z0-9_.+-]', '_', shown)}) "  # a shell would run other characters
    hooks = sorted(prefix.glob("etc/conda/deactivate.d/*.sh"), reverse=True)
    saving = [f'if [ -n "${{{x}+set}}" ]; then _envfix_old_{x}="${x}"; fi' for x in names]
    leaving = [
        *(f". {shlex.quote(str(hook))}" for hook in hooks),
        f"_envfix_bin={shlex.quote(str(prefix / 'bin'))}",
        _WITHOUT_BIN,
        *(_RESTORE.format(name=name) for name in names),
        _WITHOUT_PROMPT.format(prompt=prompt),
        "unset _envfix_bin",
        "unset -f deactivate",
    ]
    lines = [
        'if [ "$(command -v deactivate)" = deactivate ]; then deactivate; fi',
        *saving,
        "deactivate() {",
        *(f"    {line}" for line in leaving),
        "}",
        _WITH_PROMPT.format(prompt=prompt),
    ]
    return "\n".join(lines) + "\n" + script(prefix)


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
    """The prefix, those that packages declare, and then those of `conda env config vars`."""
    paths = sorted(prefix.glob("etc/conda/env_vars.d/*.json"))
    state = prefix / "conda-meta/state"
    if state.is_file():
        paths.append(state)
    is_condas = (prefix / "conda-meta").is_dir()
    found: dict[str, object] = {"CONDA_PREFIX" if is_condas else "VIRTUAL_ENV": prefix}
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
