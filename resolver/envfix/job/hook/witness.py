"""A thread in each process that has imported torch. It sleeps until envfix asks where that is.

Whatever goes wrong here ends this thread, and nothing else.
"""

import _thread
import atexit
import contextlib
import faulthandler
import json
import multiprocessing.util
import os
import signal
import socket
import sys
import threading
from types import FrameType
from typing import Any, Dict, List, Optional, Tuple

from . import frames, recorder
from .endings import Ending, Endings
from .protocol import SOCKET_NAME, STACK_SIGNAL, VARIABLES
from .pulse import Pulse

_JOBS_SIGNALS = {*signal.Signals, *range(signal.SIGRTMIN, signal.SIGRTMAX)} - {STACK_SIGNAL}
_LAST_ANSWER = 2  # seconds for which an answer that is under way may delay the exit


def start(folder: str) -> None:
    with contextlib.suppress(Exception):
        recorder.switch_on()
    Witness(folder)


class Witness:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._pulse = Pulse()
        self._line: Optional[socket.socket] = None
        self._has_inherited_group = False
        self._pid = os.getpid()
        self._stacks = self._open_stacks()
        self._register_signals()
        self._begin()
        self._endings = Endings(self._leave_last_words)
        atexit.register(self._fall_silent)
        multiprocessing.util.register_after_fork(self, Witness._after_fork)

    def _begin(self) -> None:
        self._main = threading.main_thread().ident or 0
        self._group: Optional[Tuple[int, int]] = None
        self._answering = threading.Lock()
        # Not a threading.Thread, which the job would see among its own.
        _thread.start_new_thread(self._serve, ())

    def _after_fork(self) -> None:
        with contextlib.suppress(Exception):
            if self._line:
                self._line.close()
            self._pid = os.getpid()
            # faulthandler keeps the descriptor, which now leads to this process's own file.
            if os.path.samestat(os.fstat(self._stacks), self._stacks_file):
                own = self._open_stacks()
                os.dup2(own, self._stacks, inheritable=False)
                os.close(own)
            self._has_inherited_group = self._group_now() is not None
            self._endings.forget()
            self._begin()
            # Such a child ends without atexit.
            multiprocessing.util.Finalize(None, self._endings.at_exit, exitpriority=0)

    def _register_signals(self) -> None:
        """faulthandler needs no GIL, so it can tell of a process that is stuck in C, or dying."""
        if signal.getsignal(STACK_SIGNAL) == signal.SIG_DFL:
            faulthandler.register(STACK_SIGNAL, self._stacks, all_threads=True)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.register(signal.SIGTERM, self._stacks, all_threads=False, chain=True)
        if not faulthandler.is_enabled():
            faulthandler.enable(self._stacks)

    def _open_stacks(self) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
        descriptor = os.open(self._path("stack"), flags, 0o600)
        self._stacks_file = os.fstat(descriptor)
        return descriptor

    def _path(self, kind: str) -> str:
        return os.path.join(self._folder, f"{self._pid}.{kind}")

    def _serve(self) -> None:
        with contextlib.suppress(BaseException), socket.socket(socket.AF_UNIX) as line:
            # The job's signals must go to its own threads. Ours comes here, and wakes none of them.
            signal.pthread_sigmask(signal.SIG_SETMASK, _JOBS_SIGNALS)
            self._line = line
            line.settimeout(None)
            line.connect(os.path.join(self._folder, SOCKET_NAME))
            self._send(line, dict(self._answer(b"g"), thread=_own_thread()))
            while True:
                question = line.recv(1)
                if not question:
                    return
                with self._answering:
                    answer = self._answer(question)
                self._send(line, answer)

    def _send(self, line: socket.socket, message: Dict[str, Any]) -> None:
        line.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def _answer(self, question: bytes) -> Dict[str, Any]:
        stacks = sys._current_frames()
        del stacks[threading.get_ident()]
        main = stacks.pop(self._main, None)
        answer = {
            "stack": frames.of_stack(main, with_values=question == b"d"),
            "has_run": self._pulse.has_beaten(),
            "others": hash(tuple((each.f_code, each.f_lineno) for each in stacks.values())),
            "threads": _python_threads(main, stacks),
            "group": self._own_group(),
            "uses_cuda": bool(getattr(sys.modules.get("torch.cuda"), "_initialized", False)),
            "variables": _variables(),
            "pid": self._pid,
        }
        del stacks, main  # a frame that is held keeps its tensors
        if question in (b"r", b"d"):
            answer["recorders"] = []
            with contextlib.suppress(Exception):
                answer["recorders"] = recorder.dumps(with_nccl=bool(answer["uses_cuda"]))
        return answer

    def _own_group(self) -> Optional[Tuple[int, int]]:
        """This process's rank and the number of ranks, remembered after the group has gone."""
        if not self._group and not self._has_inherited_group:
            self._group = self._group_now()
        return self._group

    def _group_now(self) -> Optional[Tuple[int, int]]:
        with contextlib.suppress(Exception):  # such as while torch is still being imported
            distributed = sys.modules["torch.distributed"]
            if distributed.is_initialized():
                return int(distributed.get_rank()), int(distributed.get_world_size())
        return None

    def _leave_last_words(self, ending: Ending) -> None:
        if os.getpid() != self._pid or self._has_inherited_group:
            return
        with open(self._path("last"), "w") as file:
            file.write(json.dumps(dict(ending, group=self._own_group())) + "\n")
            file.flush()
            if ending["how"] == "raised":
                file.write(json.dumps({"recorders": recorder.dumps(with_nccl=False)}) + "\n")

    def _fall_silent(self) -> None:
        """Python ends a thread that outlives it, which inside torch's C++ aborts the process."""
        if os.getpid() == self._pid:
            self._answering.acquire(timeout=_LAST_ANSWER)


def _python_threads(main: Optional[FrameType], stacks: Dict[int, FrameType]) -> List[Optional[int]]:
    """By the kernel's ids. Before Python 3.8 any thread may be one that `main` waits for."""
    if hasattr(threading.Thread, "native_id"):
        idle = {ident for ident, frame in stacks.items() if frames.is_housekeeping(frame)}
        return [each.native_id for each in threading.enumerate() if each.ident not in idle]
    if main and main.f_code.co_filename == threading.__file__:
        return [int(name) for name in os.listdir("/proc/self/task") if int(name) != _own_thread()]
    return []


def _own_thread() -> int:
    return int(os.readlink("/proc/thread-self").rpartition("/")[2])


def _variables() -> Dict[str, str]:
    return {name: os.environ[name] for name in VARIABLES if name in os.environ}
