"""The `activate` script, in real shells."""

import subprocess

import pytest

from envfix.environment.activation import for_a_shell
from support.packages import write

SHOW = 'echo "$PS1|$PATH|${CONDA_PREFIX-none}|${DATA-none}|${HOOK-none}"'


@pytest.fixture
def prefix(tmp_path):
    prefix = tmp_path / "my $(touch ran) `x` project/env"
    files = {
        "conda-meta/state": '{"env_vars": {"DATA": "/data"}}',
        "etc/conda/activate.d/a.sh": "export HOOK=on",
        "etc/conda/deactivate.d/a.sh": "unset HOOK",
    }
    write(prefix, files)
    write(prefix, {"activate": for_a_shell(prefix)})
    return prefix


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_deactivate_takes_back_all_but_what_came_since(prefix, shell):
    lines = f"""set -eu; PS1='$ '; export CONDA_PREFIX=/base
        . "$1/activate"; . "$1/activate"; {SHOW}
        PATH="/module:$PATH"; deactivate; {SHOW}
        command -v deactivate || echo gone"""
    command = [shell, "-c", lines, shell, prefix]
    shown = subprocess.check_output(command, env={"PATH": "/usr/bin:/bin"}, text=True)
    assert shown.splitlines() == [
        f"(my___touch_ran___x__project) $ |{prefix}/bin:/usr/bin:/bin|{prefix}|/data|on",
        "$ |/module:/usr/bin:/bin|/base|none|none",
        "gone",
    ]
