"""What a process that has imported torch tells envfix: where it is, and how it has ended.

The hook handles no signal. A library in C may own any of them, and Python cannot see that.

tests/job/kinds.toml lists the jobs whose output, files and exit status it must leave unchanged.
"""

import atexit
import contextlib
import gc
import json
import multiprocessing.util
import os
import posix
import sys
import threading
from types import BuiltinFunctionType, FrameType
from typing import Any, Dict, List, Optional, Tuple

from . import frames, recorder
from .endings import Ending, Endings, traceback_of_the_script
from .protocol import SOCKET_NAME, VARIABLES
from .pulse import Pulse
from .responder import Responder
from .wrapper import Wrapper

_NEVER = (1 << 31) - 2  # as the garbage collector's threshold


class Agent:
    """`threads` has the functions of `_thread` as they were when Python started."""

    def __init__(self, folder: str, threads: Dict[str, Any], main_thread: int) -> None:
        if not isinstance(threads["start_new_thread"], BuiltinFunctionType):
            raise RuntimeError("threads were patched even before that")
        with contextlib.suppress(Exception):
            recorder.switch_on()
        self._folder, self._threads = folder, threads
        self._pulse = Pulse()
        self._has_inherited_group = False
        self._begin(main_thread)
        self._endings = Endings(self._leave_last_words, self._is_main_thread)
        atexit.register(self._endings.at_exit)
        multiprocessing.util.register_after_fork(self, Agent._in_multiprocessing_child)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._in_forked_child)
        if sys.version_info >= (3, 12):
            # A second thread makes `fork` warn, and these two fail.
            os.register_at_fork(before=self._stop_if_alone, after_in_parent=self._resume)
            for name in ("unshare", "setns"):
                Wrapper(os, name, self._stop_if_alone, self._resume)

    def stop(self) -> None:
        """Python ends a thread that outlives it, which inside torch's C++ aborts the process."""
        self._responder.stop()
        self._responder.close()

    def _begin(self, main_thread: int) -> None:
        greeting = _line({"pid": posix.getpid(), "stack": [], "variables": _variables()})
        address, start_thread = f"{self._folder}/{SOCKET_NAME}", self._threads["start_new_thread"]
        self._responder = Responder(address, greeting, self._answer, start_thread)
        self._pid, self._main = posix.getpid(), main_thread
        self._group: Optional[Tuple[int, int]] = None
        self._is_paused = False
        self._responder.start()

    def _is_main_thread(self) -> bool:
        return bool(self._threads["get_ident"]() == self._main)

    def _stop_if_alone(self, *arguments: object) -> None:
        if self._is_main_thread() and self._threads["_count"]() <= 1:
            self._is_paused = True
            self._responder.stop()

    def _resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._responder.start()

    def _in_forked_child(self) -> None:
        self._responder.close()
        self._collect_garbage_again()

    def _in_multiprocessing_child(self) -> None:
        with contextlib.suppress(Exception):
            self._endings.forget()
            if posix.getpid() != self._pid:  # or it has imported torch itself, as after a spawn
                self._in_forked_child()  # Python 3.6 has not called it
                self._has_inherited_group = _default_group() is not None
                self._begin(self._threads["get_ident"]())
            # A forked child ends without atexit.
            multiprocessing.util.Finalize(None, self._endings.at_exit, exitpriority=0)

    def _answer(self, question: bytes) -> bytes:
        """Without garbage collection, which would finalize the job's objects on our thread.

        That is done by the threshold, since many jobs switch the collector off and on themselves.
        """
        self._threshold = gc.get_threshold()[0]
        gc.set_threshold(_NEVER)
        try:
            answer = self._glance(with_values=question == b"d")
            if question != b"g":
                with contextlib.suppress(Exception):
                    answer["recorders"] = recorder.dumps(with_nccl=answer["uses_cuda"])
            return _line(answer)
        finally:
            self._collect_garbage_again()

    def _collect_garbage_again(self) -> None:
        if gc.get_threshold()[0] == _NEVER:
            gc.set_threshold(self._threshold)

    def _glance(self, with_values: bool) -> Dict[str, Any]:
        stacks = sys._current_frames()
        del stacks[self._threads["get_ident"]()]
        main = stacks.pop(self._main, None)
        return {
            "stack": frames.of_stack(main, with_values),
            "has_run": self._pulse.has_beaten(),
            "others": hash(tuple((each.f_code, each.f_lineno) for each in stacks.values())),
            "threads": _python_threads(main, stacks),
            "group": self._own_group(),
            "uses_cuda": bool(getattr(sys.modules.get("torch.cuda"), "_initialized", False)),
            "variables": _variables(),
            "traceback": traceback_of_the_script(main) if with_values else None,
        }

    def _own_group(self) -> Optional[Tuple[int, int]]:
        """This process's rank and the number of ranks, remembered after the group has gone."""
        if not self._group and not self._has_inherited_group:
            self._group = _default_group()
        return self._group

    def _leave_last_words(self, ending: Ending) -> None:
        if posix.getpid() != self._pid or self._has_inherited_group:
            return
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        file = posix.open(f"{self._folder}/{self._pid}.last", flags, 0o600)
        try:
            posix.write(file, _line(dict(ending, group=self._own_group())))
            if ending["how"] == "raised":
                posix.write(file, _line({"recorders": recorder.dumps(with_nccl=False)}))
        finally:
            posix.close(file)


def _default_group() -> Optional[Tuple[int, int]]:
    """Not through `get_rank`, which the job may have replaced with a function of its own."""
    with contextlib.suppress(Exception):  # such as while there is none
        c10d = sys.modules["torch.distributed.distributed_c10d"]
        group = vars(c10d).get("_default_pg") or c10d.GroupMember.WORLD
        return int(group.rank()), int(group.size())
    return None


def _python_threads(main: Optional[FrameType], stacks: Dict[int, FrameType]) -> List[Optional[int]]:
    """By the kernel's ids. Before Python 3.8 any thread may be one that `main` waits for."""
    if hasattr(threading.Thread, "native_id"):
        idle = {ident for ident, frame in stacks.items() if frames.is_housekeeping(frame)}
        # `enumerate` would take a lock, which under gevent is for one thread only.
        started = list(vars(threading)["_active"].values())
        return [each.native_id for each in started if each.ident not in idle]
    if main and main.f_code.co_filename == threading.__file__:
        own = posix.readlink("/proc/thread-self").rpartition("/")[2]
        return [int(name) for name in posix.listdir("/proc/self/task") if name != own]
    return []


def _variables() -> Dict[str, str]:
    values = {name: os.environ.get(name) for name in VARIABLES}
    return {name: value for name, value in values.items() if value is not None}


def _line(message: Dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"
