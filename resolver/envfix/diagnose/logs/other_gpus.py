"""Logs of a torch for another maker's GPUs, of whose errors envfix knows nothing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envfix.check.fit import build_in
from envfix.diagnose.logs.clues import Clue
from envfix.host import system
from envfix.knowledge.conditions import Situation
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.packages.accelerator import ROCM, UNKNOWN, XPU, Unsupported, accelerator_in

_TORCH_TAG = re.compile(r"(?:Torch version:?|torch(?:==|-| version:?)?) *[12]\.[\w.]+\+([\w.]+)")
_SIGNS = (
    (ROCM, re.compile(r"ROCM used to build PyTorch: *[0-9]")),
    (ROCM, re.compile(r"HIP (?:error: |out of memory|GPUs are available)")),
    (XPU, re.compile(r"XPU (?:used to build PyTorch: *[0-9]|out of memory)")),
    (XPU, re.compile(r"intel[-_]extension[-_]for[-_]pytorch[-= ]+[0-9.]+\+xpu")),
)
# All that the database says under these causes is about NVIDIA's GPUs, driver and libraries.
_NVIDIA_CAUSES = (
    "arch-unsupported",
    "cpu-only-build",
    "driver-mismatch",
    "driver-too-old",
    "driver-unavailable",
    "fabric-manager",
    "gpu-assignment",
    "gpu-hardware",
    "nccl-bug",
    "p2p-hang",
)
_NVIDIA_LIBRARY = re.compile("cuda|cudnn|nccl|nvjitlink")


def other_gpus(
    db: Database, logs: Sequence[tuple[str, str]], situation: Situation | None
) -> Unsupported | None:
    """Whose GPUs the run's torch is for, if not NVIDIA's. The environment outranks the logs."""
    build = situation and build_in(db, situation.stack, system.platform())
    if build and build.accelerator != UNKNOWN:
        stated = {build.accelerator}
    else:
        tags = (tag for _, text in logs for tag in _TORCH_TAG.findall(text))
        stated = set(map(accelerator_in, tags)) - {UNKNOWN}
    if not stated:
        stated = {maker for maker, sign in _SIGNS for _, text in logs if sign.search(text)}
    only = stated.pop() if len(stated) == 1 else None
    return only if isinstance(only, Unsupported) else None


def without_nvidia(clues: Sequence[Clue], maker: Unsupported) -> list[Clue]:
    """The clues, the likeliest first, of which none says what holds only for NVIDIA."""
    return list(_reworded(clues, maker))


def _reworded(clues: Sequence[Clue], maker: Unsupported) -> Iterator[Clue]:
    for clue in clues:
        if not _depends_on_the_gpu(clue.finding):
            yield clue
        elif clue.is_fatal:
            evidence = (*clue.finding.evidence, f"this torch is built for {maker}")
            finding = observed("not-nvidia", evidence, "possible")
            yield replace(clue, finding=finding)


def _depends_on_the_gpu(finding: Finding) -> bool:
    if finding.cause == "library-mismatch":
        return _NVIDIA_LIBRARY.search(finding.id) is not None
    # A log that shows only the aftermath has its own advice, which holds for any GPU.
    is_unknown = replace(finding, evidence=()) == observed("unknown-failure", (), "possible")
    return is_unknown or finding.cause in _NVIDIA_CAUSES
