"""Notices how and where a process ends: by an exception, by `exit`, or after its last line."""

import builtins
import contextlib
import sys
import time
import traceback
from types import FrameType
from typing import Any, Callable, Dict, Optional

from . import frames
from .wrapper import Wrapper

Ending = Dict[str, Any]

_LONGEST_EXIT = 30  # seconds; if the process lives on for longer, its SystemExit was caught


class Endings:
    """Calls `tell` with each ending that it sees. The last one holds.

    `sys.excepthook` is left alone, because libraries act on whether it is Python's own.
    """

    def __init__(self, tell: Callable[[Ending], None], is_main_thread: Callable[[], bool]) -> None:
        self._tell, self._is_main_thread = tell, is_main_thread
        self._script = _frame_of_the_script()
        self._exit: Optional[Ending] = None
        self._exit_called = 0.0
        self._has_raised = False
        Wrapper(sys, "exit", self._note_exit)
        Wrapper(builtins, "exit", self._note_exit)
        Wrapper(builtins, "quit", self._note_exit)
        Wrapper(traceback, "print_exc", self._note_failed_process)

    def forget(self) -> None:
        """In a forked child, what its parent did says nothing."""
        self._script, self._exit, self._has_raised = None, None, False

    def at_exit(self) -> None:
        with contextlib.suppress(Exception):
            script, self._script = self._script, None
            if self._has_raised:
                return
            if hasattr(sys, "last_value"):
                self._raised(sys.last_value)
            elif self._exit and time.monotonic() - self._exit_called < _LONGEST_EXIT:
                self._tell(self._exit)
            else:
                self._tell({"how": "returned", "stack": frames.of_stack(script, with_values=True)})

    def _note_exit(self, caller: FrameType, status: object = 0) -> None:
        if not self._is_main_thread():
            return  # it ends only that thread
        error = sys.exc_info()[1]
        if status and isinstance(error, Exception):  # as torch.multiprocessing ends a rank
            self._raised(error)
        elif not (self._exit and "multiprocessing" in caller.f_code.co_filename):
            code = status if isinstance(status, int) else int(status is not None)
            stack = frames.of_stack(caller, with_values=True)
            self._exit = {"how": "exited", "code": int(code), "stack": stack}
            self._exit_called = time.monotonic()

    def _note_failed_process(self, caller: FrameType, *arguments: object) -> None:
        """multiprocessing catches its child's exception, and prints it."""
        if caller.f_globals["__name__"] == "multiprocessing.process":
            self._raised(sys.exc_info()[1])

    def _raised(self, error: Optional[BaseException]) -> None:
        self._has_raised = True
        stack = frames.of_traceback(error.__traceback__ if error else None)
        name, text = type(error).__name__, _formatted(error)
        self._tell({"how": "raised", "error": name, "stack": stack, "traceback": text})


def traceback_of_the_script(main: Optional[FrameType]) -> Optional[str]:
    """If it has failed, and the `main` thread now waits for other threads or for exit handlers."""
    error = getattr(sys, "last_value", None)
    while main and main.f_back:
        main = main.f_back
    has_ended = not main or main.f_code.co_name not in ("<module>", "_run_module_as_main")
    return _formatted(error) if has_ended and error is not None else None


def _formatted(error: Optional[BaseException]) -> str:
    return "".join(traceback.format_exception(None, error, error.__traceback__ if error else None))


def _frame_of_the_script() -> Optional[FrameType]:
    """It keeps its last line after it has ended, and no variable but the script's globals."""
    frame: Optional[FrameType] = sys._getframe()
    while frame:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
            return frame
        frame = frame.f_back
    return None
