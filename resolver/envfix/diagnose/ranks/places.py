"""What a stack says: the user's own line, and what it is waiting for."""

import itertools
import re
from collections.abc import Sequence
from pathlib import PurePath

from envfix.diagnose.ranks.model import Collective, Frame, Rank

Stack = Sequence[Frame]

_LIBRARY = re.compile(
    r"[/\\](?:site|dist)-packages/|/lib(?:64)?/python[0-9.]+t?/|^<frozen |^torch/"
)
_LEFT = ("returned", "exited")
_C10D = "torch/distributed/distributed_c10d.py"
_COLLECTIVE = re.compile(
    r"all_|broadcast|reduce|gather|scatter|send|recv|batch_isend|(?:monitored_)?barrier"
    r"|(?:init|destroy)_process_group|new_(?:sub)?group|split_group"
)
_JOINING = ("init_process_group", "new_group", "new_subgroups", "split_group")
_FORKED = ("multiprocessing/process.py", "_bootstrap")
_DEBUGGERS = ("pdb.py", "bdb.py", "pydevd.py", "code.py")
_RUNS_A_CHILD = re.compile(r"\bos\.(?:system|popen|wait)")
_PROMPT = re.compile(r"\b(?:input|getpass|breakpoint|set_trace|embed)\(|\bstdin\.read")
# A GPU's collectives return at once. The rank then waits where it first needs a result.
_NEEDS_THE_GPU = re.compile(r"\.(?:item|cpu|tolist|numpy|synchronize|cuda|to)\(")
# These wake every few seconds to look again, so that running Python there is no progress.
_POLLING = (
    ("torch/utils/data/dataloader.py", "_try_get_data"),
    (_C10D, "_store_based_barrier"),
    ("torch/multiprocessing/spawn.py", "join"),
    ("subprocess.py", "_wait"),
)


def is_users(frame: Frame) -> bool:
    return not _LIBRARY.search(frame.file)


def users_frames(stack: Stack) -> list[Frame]:
    """The outermost first. A forked process still has its parent's, which are left out."""
    own = itertools.takewhile(lambda frame: not _has([frame], *_FORKED), stack)
    return [frame for frame in own if is_users(frame)][::-1]


def line_of(stack: Stack) -> str:
    """As in train.py:71. Inside a framework, its line comes first and the user's after it."""
    own = next(filter(is_users, stack), None)
    caller = next((frame for frame in stack if not _is_below_frameworks(frame)), own)
    if caller is None:
        return _short(stack[0]) if stack else ""
    if own and own is not caller:
        return f"{_short(own)} (in {_short(caller)})"
    return _short(caller)


def _is_below_frameworks(frame: Frame) -> bool:
    is_standard = not is_users(frame) and "-packages/" not in frame.file
    return is_standard or "-packages/torch/" in frame.file


def _short(frame: Frame) -> str:
    _, in_packages, below = frame.file.rpartition("-packages/")
    file = below if in_packages else PurePath(frame.file).name
    return f"{file}:{frame.line}" if frame.line else file


def call_of(stack: Stack) -> str | None:
    """The function of torch.distributed that the stack is in."""
    for frame in reversed(stack):
        if frame.file.endswith(_C10D) and _COLLECTIVE.match(frame.function):
            return frame.function
    return None


def is_joining(stack: Stack) -> bool:
    """NCCL may start there, which takes a minute on a large machine and leaves no record."""
    return (call_of(stack) or "").startswith(_JOINING)


def awaited(rank: Rank) -> Collective | None:
    """The collective that the rank is known to wait for, or to have failed in."""
    if rank.state in _LEFT:
        return None
    call = call_of(rank.stack)
    pending = next((each for each in rank.recorded if not each.is_done), None)
    if rank.state == "raised":  # a collective that fails counts as done
        is_in_one = call or implicit_wait(rank)
        return rank.recorded[-1] if is_in_one and rank.recorded else _from_stack(rank, call)
    polls_it = rank.state in ("waiting", "dumped") and not waits_for_batch(rank.stack)
    if pending and (pending.on_gpu or call or implicit_wait(rank) or polls_it):
        return pending
    return _from_stack(rank, call)


def _from_stack(rank: Rank, call: str | None) -> Collective | None:
    return rank.argument or Collective(call) if call else None


def implicit_wait(rank: Rank) -> str | None:
    """A place where a rank waits for the others without a call of torch.distributed."""
    if not rank.stack:
        return None
    top = rank.stack[0]
    if "torch/autograd/" in top.file:
        return "backward"
    if top.file.endswith(("torch/nn/parallel/distributed.py", "torch/distributed/utils.py")):
        return "DistributedDataParallel"
    if re.search(r"\.wait\(\)", top.code):
        return "wait"
    if rank.uses_cuda and (top.function == "synchronize" or _NEEDS_THE_GPU.search(top.code)):
        return "a wait for its GPU"
    return None


def may_wait_for_peers(rank: Rank) -> bool:
    return bool(awaited(rank) or (implicit_wait(rank) and rank.state not in _LEFT))


def waits_for_batch(stack: Stack) -> bool:
    return _has(stack, "torch/utils/data/dataloader.py", "_try_get_data") or _has(
        stack, "torch/utils/data/dataloader.py", "_get_data"
    )


def waits_for_child(stack: Stack) -> bool:
    in_subprocess = any(frame.file.endswith("/subprocess.py") for frame in stack)
    return in_subprocess or bool(stack and _RUNS_A_CHILD.search(stack[0].code))


def is_worker(stack: Stack) -> bool:
    return _has(stack, "torch/utils/data/_utils/worker.py", "_worker_loop")


def is_idle_worker(stack: Stack) -> bool:
    """It asks its queue for the next indices."""
    names = [frame.function for frame in stack]
    if not is_worker(stack):
        return False
    position = names.index("_worker_loop")
    return position == 0 or (names[position - 1] == "get" and not is_users(stack[position - 1]))


def is_launcher(stack: Stack) -> bool:
    return any("torch/distributed/elastic/agent/" in frame.file for frame in stack)


def is_polling(stack: Stack) -> bool:
    in_known_loop = any(_has(stack, *place) for place in _POLLING)
    return in_known_loop or waits_for_batch(stack) or is_idle_worker(stack)


def is_at_prompt(stack: Stack) -> bool:
    """In a debugger, or asking a person."""
    for frame in stack:
        if PurePath(frame.file).name in _DEBUGGERS and not is_users(frame):
            return True
        if "/IPython/terminal/" in frame.file or frame.function == "unix_getpass":
            return True
    return bool(stack and _PROMPT.search(stack[0].code))


def _has(stack: Stack, file: str, function: str) -> bool:
    return any(frame.function == function and frame.file.endswith(file) for frame in stack)
