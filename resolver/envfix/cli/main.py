"""The entry point, and the one place where a failure becomes a message and an exit code."""

import contextlib
import gc
import io
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

from envfix.base.errors import EnvfixError, NodeFault, Unavailable
from envfix.cli.terminal import replace_closed_streams, show, show_error


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def _interrupt(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second one does not wait for the clean-up
    raise Interrupted(number)


def main() -> NoReturn:
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    replace_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, or a script's `&`
            signal.signal(number, _interrupt)
    if sys.argv[1:2] == ["burnin"] and "--node-health" in sys.argv:
        code = _run_as_health_check()
    else:
        code, _ = _run()
    _drop_unwritable_output()
    gc.freeze()  # Python would search every object for garbage as it ends
    sys.exit(code)


def _drop_unwritable_output() -> None:
    """Python would try it again as it ends, complain, and change the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run_as_health_check() -> int:
    """Any other non-zero exit, even for a bug or a mistyped option, would drain a good node."""
    try:
        return int(isinstance(_run()[1], NodeFault))
    except Exception:
        import traceback

        traceback.print_exc()
        return 0


def _run() -> tuple[int, EnvfixError | None]:
    try:
        try:
            from envfix.cli.app import app_for  # only now, so that Ctrl-C is handled from the start

            app_for(sys.argv[1:])(prog_name="envfix")
        finally:
            sys.stdout.flush()
    except SystemExit as ending:
        return int(ending.code or 0), None
    except Interrupted as interruption:
        with contextlib.suppress(OSError):
            show(f"Stopped by {signal.Signals(interruption.number).name}.", err=True)
        return 128 + interruption.number, None
    except BrokenPipeError:
        return 128 + signal.SIGPIPE, None
    except OSError as error:
        _try_to_show(Unavailable.from_os_error(error))
        return Unavailable.exit_code, None
    except EnvfixError as error:
        _try_to_show(error)
        return error.exit_code, error
    return 0, None


def _try_to_show(error: EnvfixError) -> None:
    with contextlib.suppress(OSError):  # if nobody reads standard error, the exit code must tell
        show_error(error)
