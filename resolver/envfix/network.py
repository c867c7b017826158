"""The client that talks to conda channels, and how py-rattler's coroutines are run."""

import asyncio
import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Collection, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from rattler import Client, Config

from envfix import __version__, sites

T = TypeVar("T")

RETRIES = 2

_NOTICES_CANCELLING = 0.2  # seconds in which rattler's threads learn that their work is cancelled
_LONGEST_WAIT = 5
_changing_variables = threading.Lock()


def client(timeout: int | None = None) -> Client:
    config = Config.from_toml("" if sites.verifies_certificates() else "tls-no-verify = true")
    # A variable is the only way to hand rattler a CA bundle. It reads them as the client is made.
    with _changing_variables, _variables_added(sites.network_variables()):
        return Client.from_config(
            config, max_retries=RETRIES, user_agent=f"envfix/{__version__}", timeout=timeout
        )


@contextlib.contextmanager
def _variables_added(variables: Mapping[str, str]) -> Iterator[None]:
    """`variables` must be ones that are not set."""
    try:
        os.environ.update(variables)
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)


def run(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but on a thread of its own: the caller's may have a loop running."""
    with contextlib.closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as pool:
        task = loop.create_task(work)
        try:
            return pool.submit(loop.run_until_complete, _supervised(task)).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # after Ctrl-C, it is still at work


async def _supervised(task: "asyncio.Task[T]") -> T:
    """The task's result, once no thread of rattler's is at work for it.

    Such a thread hands over its result and only then leaves Python. If the program has begun to
    end by that time, it crashes: https://github.com/PyO3/pyo3-async-runtimes/issues/40
    """
    known = _foreign_threads()
    await asyncio.wait([task])
    unfinished = asyncio.all_tasks() - {asyncio.current_task()}
    if unfinished or task.cancelled():
        await cancel(unfinished)
    deadline = time.monotonic() + _LONGEST_WAIT
    while _foreign_threads() - known and time.monotonic() < deadline:
        await asyncio.sleep(0.001)
    return task.result()


def _foreign_threads() -> set[int]:
    """Threads that Python did not start, and that are inside it or waiting to enter it."""
    # Unlike _current_frames, this also lists a thread that is not running Python code just now.
    inside = set(sys._current_exceptions())
    return inside - {thread.ident for thread in threading.enumerate()}


async def cancel(tasks: Collection["asyncio.Future[Any]"]) -> None:
    """Cancels tasks that wait for rattler, which calls into Python once more for each."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await asyncio.sleep(_NOTICES_CANCELLING)


def root_cause(error: BaseException) -> str:
    """rattler reports a chain of errors, the most specific last."""
    lines = [re.sub(r"^\s*([0-9]+: |Caused by: )?", "", line) for line in str(error).splitlines()]
    return next((line for line in reversed(lines) if line), type(error).__name__)
