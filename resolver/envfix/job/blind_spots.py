"""What `run` will not be able to see of a job, to be said at its start."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from envfix.host.model import Host
from envfix.job import process_table
from envfix.knowledge.database import BUNDLED
from envfix.packages.names import TORCH_NAMES
from envfix.packages.stack import Stack
from envfix.packages.versions import major_minor

_SKIPS_THE_HOOK = re.compile(r"-[bBdiOPqsuvx]*[EIS]")


def of(
    command: Sequence[str], stack: Stack | None, host: Host | None, *, is_hooked: bool
) -> Iterator[str]:
    program = PurePath(command[0]).name
    if program == "srun":
        yield "ranks on other nodes cannot be seen; `srun envfix run -- ...` would watch them all"
    options = list(_options(command)) if program.startswith("python") else []
    skipping = next(filter(_SKIPS_THE_HOOK.match, options), None)
    if not is_hooked or skipping:
        reason = f"python {skipping} skips the hook, so" if is_hooked else "without the hook,"
        if _may_trace():
            yield f"{reason} collectives cannot be seen, only py-spy's stacks"
        else:
            yield (
                f"{reason} stacks and collectives cannot be seen, as ptrace is denied here."
                " A silent job gets a warning, and is never ended"
            )
    elif stack and host and (torches := stack.named(*TORCH_NAMES)):
        yield from of_the_recorder(torches[0].version, "NCCL" if host.usable_gpus else "gloo")


def of_the_recorder(torch: str, backend: str) -> Iterator[str]:
    from envfix.base import toml

    known = toml.loads((BUNDLED / "recorder.toml").read_text("utf-8"))
    if major_minor(torch) < major_minor(known["since"][backend]):
        yield f"torch {torch} does not record {backend}'s collectives; only stacks are seen"
    elif major_minor(torch) > major_minor(known["newest"]):
        yield (
            f"this envfix knows the flight recorder up to torch {known['newest']}, so it may not"
            f" see the collectives of torch {torch}. A hang that only they would show then gets a"
            " warning, and is not ended"
        )


def _options(command: Sequence[str]) -> Iterator[str]:
    for word in command[1:]:
        if not word.startswith("-") or word in ("-c", "-m"):
            return
        yield word


def _may_trace() -> bool:
    """py-spy is the job's sibling, so the trial is whether a child of ours may read us."""
    return bool(process_table.traced_stacks([os.getpid()]))
