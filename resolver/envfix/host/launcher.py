"""Where this process stands among the tasks that srun or torchrun started."""

import contextlib
import os
import re
import socket
import stat
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.host import hostlist, procfs

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch script and salloc's shell are steps of one task


@dataclass(frozen=True)
class Launch:
    """One task's view of a launch of several."""

    task: int
    tasks: int
    node: str
    node_index: int
    node_names: tuple[str, ...]  # by index; torchrun does not give names, so numbers stand in
    head: str  # the address of task 0
    key: str  # the same for all tasks of this launch, and for no other


def node_name(environ: Mapping[str, str]) -> str:
    return environ.get("SLURMD_NODENAME") or os.uname().nodename


def launch_of(environ: Mapping[str, str]) -> Launch | None:
    """None for a process that is on its own."""
    node = node_name(environ)
    try:
        # torchrun comes first, because srun often starts it.
        if "TORCHELASTIC_RUN_ID" in environ:
            launch = _torchrun_launch(environ, node)
        elif _is_parallel_step(environ):
            launch = _srun_launch(environ, node)
        else:
            return None
    except (KeyError, ValueError, IndexError) as error:
        raise BadInput(f"the launcher's variables are incomplete or malformed: {error}") from None
    if launch.tasks <= 1:
        return None
    return launch


def _torchrun_launch(environ: Mapping[str, str], node: str) -> Launch:
    nodes = int(environ["GROUP_WORLD_SIZE"])
    key_variables = ("TORCHELASTIC_RUN_ID", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")
    return Launch(
        task=int(environ["RANK"]),
        tasks=int(environ["WORLD_SIZE"]),
        node=node,
        node_index=int(environ["GROUP_RANK"]),
        node_names=tuple(f"node rank {index}" for index in range(nodes)),
        head=environ["MASTER_ADDR"],
        key=" ".join(environ.get(name, "") for name in key_variables),
    )


def _is_parallel_step(environ: Mapping[str, str]) -> bool:
    if "SLURM_PTY_PORT" in environ:  # srun --pty gives a shell to task 0 alone
        return False
    tasks = int(environ.get("SLURM_STEP_NUM_TASKS", 1))
    return tasks > 1 and int(environ["SLURM_STEP_ID"]) < _FIRST_SPECIAL_STEP


def _srun_launch(environ: Mapping[str, str], node: str) -> Launch:
    names = tuple(hostlist.expand(environ["SLURM_STEP_NODELIST"]))
    key = f"{environ['SLURM_JOB_ID']}.{environ['SLURM_STEP_ID']}"
    return Launch(
        task=int(environ["SLURM_PROCID"]),
        tasks=int(environ["SLURM_STEP_NUM_TASKS"]),
        node=node,
        node_index=int(environ["SLURM_NODEID"]),
        node_names=names,
        head=address_of(names[0]),
        key=key,
    )


def output_goes_through_srun() -> bool:
    """As against into a file, or to a script of the task's own."""
    is_task = procfs.read(Path(f"/proc/{os.getppid()}/comm")) == "slurmstepd"
    return is_task and not stat.S_ISREG(os.fstat(1).st_mode)


def address_of(node: str) -> str:
    """A Slurm node's name is usually its host name. Otherwise the controller knows the address."""
    with contextlib.suppress(OSError):
        socket.getaddrinfo(node, None)
        return node
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["scontrol", "show", "node", node]
        shown = subprocess.run(command, capture_output=True, text=True, timeout=10).stdout
        if found := re.search(r"NodeAddr=(\S+)", shown):
            return found[1]
    return node
