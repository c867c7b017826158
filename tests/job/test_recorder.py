"""The hook gives the recorder a size only where it would otherwise be off."""

import functools
import sys

import pytest

from support import jobs
from support.cli import envfix

# It pauses for long enough that `run` asks for the records, before it chooses a size.
SCRIPT = """
import json, os, subprocess, sys, time
import torch, torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace_json
time.sleep(4)
if sys.argv[1]:
    os.environ[sys.argv[1]] = "5"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
for _ in range(9):
    dist.all_reduce(torch.ones(1))
inherited = subprocess.check_output(["env"], text=True).count("_BUFFER_SIZE=")
print(len(json.loads(_dump_fr_trace_json())["entries"]), inherited)
"""
PRINTS = {"": "9 0\n", "TORCH_FR_BUFFER_SIZE": "5 1\n", "TORCH_NCCL_TRACE_BUFFER_SIZE": "5 1\n"}


def printed(prefix, env):
    run = functools.partial(jobs.run, prefix, options=["--stall-timeout", "4"], env=env)
    ran = jobs.together(
        {name: functools.partial(run, "python", "-c", SCRIPT, name) for name in PRINTS}
    )
    return {name: job.out or job.err for name, job in ran.items()}


@pytest.mark.slow
@pytest.mark.network
def test_where_it_is_on_by_default(modern, no_driver):
    assert printed(modern, no_driver) == PRINTS


# As much of torch as the hook touches. Its recorder reads the variables once, the new name first.
OLDER_TORCH = {
    "__init__.py": "from . import _C, distributed, version",
    "_C.py": """
import ctypes, functools, types
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
@functools.cache
def size():
    return getenv(b"TORCH_FR_BUFFER_SIZE") or getenv(b"TORCH_NCCL_TRACE_BUFFER_SIZE") or b"0"
_distributed_c10d = types.SimpleNamespace(_dump_nccl_trace_json=size)
""",
    "distributed/__init__.py": "from .distributed_c10d import init_process_group",
    "distributed/distributed_c10d.py": """
from .._C import size
def _check_valid_timeout(timeout): pass
def init_process_group():
    _check_valid_timeout(None)
    return int(size())
""",
}


@pytest.mark.parametrize(
    ("version", "variable", "size"),
    [
        ("2.5.1", "", 2000),
        ("2.10.0", "", 2000),
        ("2.11.0", "", 0),
        ("2.5.1", "TORCH_NCCL_TRACE_BUFFER_SIZE", 5),
        ("2.9.1", "TORCH_NCCL_TRACE_BUFFER_SIZE", 5),
        ("2.9.1", "TORCH_FR_BUFFER_SIZE", 5),
    ],
)
@pytest.mark.slow
def test_where_it_is_off_by_default(tmp_path, no_driver, version, variable, size):
    for name, text in (OLDER_TORCH | {"version.py": f"__version__ = '{version}'"}).items():
        (tmp_path / "torch" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "torch" / name).write_text(text)
    script = (
        f"import os, torch; os.environ['{variable or 'OTHER'}'] = '5';"
        "print(torch.distributed.init_process_group())"
    )
    env = no_driver | {"PYTHONPATH": tmp_path}
    assert envfix("run", "--", sys.executable, "-c", script, env=env).out == f"{size}\n"
