"""The part of newest_torch.py that runs in the environment of that torch. JSON in, JSON out."""

import importlib
import inspect
import json
import pkgutil
import platform
import re
import sys
import types

import torch
import torch.distributed as dist

STEPS = 3  # from a module to the owner of a name, as in distributed_c10d._world._default_pg


def resolved(name):
    try:
        return [pkgutil.resolve_name(name)]
    except (ImportError, AttributeError, ValueError):
        return []


def reachable(words):
    """The modules that a file names, a process group, and what its words lead to from there."""
    owners = [dist.group.WORLD]
    for word in words:
        if word.partition(".")[0] in ("torch", *sys.stdlib_module_names):
            owners += resolved(word)
    names = [word for word in words if word.isidentifier() and not word.startswith("__")]
    found = {id(owner): owner for owner in owners}
    for _ in range(STEPS - 1):
        for owner in list(found.values()):
            values = (inspect.getattr_static(owner, name, None) for name in names)
            found |= {id(value): value for value in values}
    return found.values()


def missing(uses):
    for file, used in uses.items():
        for name in used["dotted"]:
            if not resolved(name):
                yield f"{file} uses {name}, which is gone"
        owners = reachable(used["words"]) if used["private"] else ()
        for name in used["private"]:
            if not any(name in dir(owner) for owner in owners):
                yield f"{file} uses {name}, which nothing that it names has"


def collectives():
    """A function that can be told not to wait is one that waits."""
    module = importlib.import_module("torch.distributed.distributed_c10d")
    for name, function in vars(module).items():
        is_public = type(function) is types.FunctionType and not name.startswith("_")
        if is_public and "async_op" in inspect.signature(function).parameters:
            yield name


def capabilities(numbers):
    return [f"{number // 10}.{number % 10}" for number in sorted(numbers)]


dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
flags = re.findall(r"sm_([0-9]+)", torch._C._cuda_getArchFlags())
of_releases = getattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", {})
answer = {
    "missing": list(missing(json.load(sys.stdin))),
    "collectives": list(collectives()),
    "version": torch.__version__.partition("+")[0],
    "cuda": torch.version.cuda,
    "machine": platform.machine(),
    "archs": capabilities(map(int, flags)),
    "release_archs": {
        cuda: {machine: capabilities(numbers) for machine, numbers in machines.items()}
        for cuda, machines in of_releases.items()
    },
}
dist.destroy_process_group()
print(json.dumps(answer))
