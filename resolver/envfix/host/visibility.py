"""CUDA_VISIBLE_DEVICES, which NVML ignores."""

import re
from collections.abc import Sequence
from dataclasses import replace

from envfix.host.model import Gpu


def visible(gpus: Sequence[Gpu], setting: str | None) -> tuple[Gpu, ...]:
    """The GPUs that CUDA would show, in its order.

    The list ends at its first bad entry; a repeat empties it.
    """
    if setting is None:
        return tuple(gpus)
    entries = [entry.strip() for entry in setting.split(",")]
    # The first entry decides how all are read.
    find = _by_uuid if entries[0].startswith(("GPU-", "MIG-")) else _by_index
    chosen: list[Gpu] = []
    for entry in entries:
        found = find(gpus, entry)
        if len(found) != 1:
            break
        if found[0] in chosen:
            return ()
        chosen += found
    return tuple(chosen)


def _by_index(gpus: Sequence[Gpu], entry: str) -> list[Gpu]:
    digits = re.match(r"\+?([0-9]{1,9})", entry)
    if not digits:
        return []
    return [gpu for gpu in gpus if gpu.index == int(digits[1])]


def _by_uuid(gpus: Sequence[Gpu], entry: str) -> list[Gpu]:
    if entry.startswith("MIG-GPU-"):
        # The form of drivers before 470: the parent's UUID, then /instance/instance.
        parent = entry.removeprefix("MIG-").partition("/")[0]
        return [replace(gpu, mig_slices=(entry,)) for gpu in gpus if gpu.uuid == parent]
    if entry.startswith("MIG-"):
        slices = [(gpu, uuid) for gpu in gpus for uuid in gpu.mig_slices or ()]
        return [replace(gpu, mig_slices=(uuid,)) for gpu, uuid in slices if uuid.startswith(entry)]
    if entry.startswith("GPU-"):
        return [gpu for gpu in gpus if gpu.uuid and gpu.uuid.startswith(entry)]
    return []
