"""torch's flight recorder. All of this is private to torch, and used only where it exists."""

import os
import re
import sys
from typing import Any, List

_ENTRIES = "2000"  # the newest releases' own default
_SIZE_VARIABLE, _OLD_SIZE_VARIABLE = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"


def switch_on() -> None:
    """Must come before the first process group. A size that the user chose stays."""
    if _SIZE_VARIABLE in os.environ or _OLD_SIZE_VARIABLE in os.environ:
        return
    with open(os.path.join(_torch_folder(), "version.py"), encoding="utf-8") as file:
        found = re.search(r"__version__\W+([0-9]+)\.([0-9]+)", file.read())
    version = (int(found[1]), int(found[2])) if found else (0, 0)
    # Releases that know the new name warn of the old one. putenv leaves os.environ as it is.
    if version >= (2, 8):
        os.putenv(_SIZE_VARIABLE, _ENTRIES)
    elif version >= (2, 5):
        os.putenv(_OLD_SIZE_VARIABLE, _ENTRIES)


def dumps(with_nccl: bool) -> List[str]:
    """As JSON. NCCL's recorder asks the GPU, which after a fault may never answer."""
    names = ["_dump_fr_trace_json"]
    if with_nccl:
        names.append("_dump_nccl_trace_json")
    return [getattr(_c10d(), name)().decode() for name in names if hasattr(_c10d(), name)]


def _c10d() -> Any:
    return getattr(sys.modules.get("torch._C"), "_distributed_c10d", None)


def _torch_folder() -> str:
    return str(next(iter(sys.modules["torch"].__path__)))
