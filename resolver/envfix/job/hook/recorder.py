"""torch's flight recorder. All of this is private to torch, and used only where it exists.

Each backend has a recorder, which reads its size from the environment when it is first used. A
dump is such a use, so none is asked for before the script has made a process group.
"""

import contextlib
import ctypes
import os
import re
import sys
from typing import Any, List, Set

_ENTRIES = "2000"  # the later releases' own default
_SIZE_VARIABLE, _OLD_SIZE_VARIABLE = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"


def switch_on() -> None:
    """Called as torch is being imported. Only some releases have a recorder that starts as off."""
    with open(os.path.join(_torch_folder(), "version.py"), encoding="utf-8") as file:
        found = re.search(r"__version__\W+([0-9]+)\.([0-9]+)", file.read())
    version = (int(found[1]), int(found[2])) if found else (0, 0)
    if (2, 5) <= version < (2, 11):
        # Releases that know the new name warn of the old one.
        variable = _SIZE_VARIABLE if version >= (2, 8) else _OLD_SIZE_VARIABLE
        sys.meta_path.insert(0, _BeforeTheFirstGroup(variable))


class _BeforeTheFirstGroup:
    """Sets the size at the last moment, since until then the script may choose its own.

    In these releases init_process_group checks its time-out first, so this takes the place of that
    check for one call. It is a finder, which finds nothing, to learn when torch has defined it.
    """

    def __init__(self, variable: str) -> None:
        self._variable = variable
        self._check: Any = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self._check is None:
            self._check = getattr(_groups_module(), "_check_valid_timeout", None)
            if self._check is not None:
                _groups_module()._check_valid_timeout = self._instead_of_the_check

    def _instead_of_the_check(self, timeout: object) -> Any:
        _groups_module()._check_valid_timeout = self._check
        with contextlib.suppress(Exception):
            _make_recorders(self._variable)
        return self._check(timeout)


def _make_recorders(variable: str) -> None:
    """The variable is gone again afterwards, so the job's children do not inherit it."""
    getenv = ctypes.CDLL(None).getenv  # as torch reads it, which os.environ may not show
    if getenv(_SIZE_VARIABLE.encode()) or getenv(_OLD_SIZE_VARIABLE.encode()):
        return
    os.putenv(variable, _ENTRIES)
    try:
        _dump("_dump_nccl_trace_json")
        _dump("_dump_fr_trace_json")
    finally:
        os.unsetenv(variable)


def dumps(with_nccl: bool) -> List[str]:
    """As JSON. That of the old NCCL backend asks the GPU, which after a fault may never answer."""
    found = []
    for backend in sorted(_backends()):
        if backend == "nccl":
            found += _dump("_dump_nccl_trace_json") if with_nccl else []
            continue
        try:
            found += _dump("_dump_fr_trace_json", backend=backend)
        except TypeError:  # older releases have one recorder for all the others
            found += _dump("_dump_fr_trace_json")
    return list(dict.fromkeys(found))


def _backends() -> Set[str]:
    """By their own names: a group that was asked for as "nccl" may be served by "nccl2"."""
    module = _groups_module()
    if not hasattr(_bindings(), "_dump_fr_trace_json"):
        return {"nccl"} if getattr(module, "_backend", None) else set()
    names: Set[str] = set()
    for group in list(module._world.pg_map):
        with contextlib.suppress(Exception):  # a group of the job's own class may have none
            names.update(group._get_backend(device).name() for device in group._device_types)
    if not names and module._backend:
        return {"gloo"}  # a script may destroy its groups as an exception passes
    return names


def _dump(function: str, **options: str) -> List[str]:
    if not hasattr(_bindings(), function):
        return []
    return [getattr(_bindings(), function)(**options).decode()]


def _bindings() -> Any:
    return getattr(sys.modules.get("torch._C"), "_distributed_c10d", None)


def _groups_module() -> Any:
    return sys.modules.get("torch.distributed.distributed_c10d")


def _torch_folder() -> str:
    return str(next(iter(sys.modules["torch"].__path__)))
