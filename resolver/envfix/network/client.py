"""The client that talks to conda channels, and how py-rattler's coroutines are run."""

import asyncio
import base64
import contextlib
import functools
import json
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Collection, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote, unquote_to_bytes

from rattler import Client, Config
from rattler.networking import middleware

from envfix import __version__
from envfix.base.errors import BadInput
from envfix.network import sites

if TYPE_CHECKING:
    import requests

T = TypeVar("T")

RETRIES = 2

_USER_AGENT = f"envfix/{__version__}"
_NOTICES_CANCELLING = 0.2  # seconds in which rattler's threads learn that their work is cancelled
_LONGEST_WAIT = 5
_ASKING_TIMEOUT = 15
_changing_variables = threading.Lock()
_threads_pid: int | None = None  # of the process in which rattler's threads were started


def client(timeout: int | None = None) -> Client:
    """For addresses that carry their own credentials."""
    return _configured_client([], timeout)


def channel_client(channels: Sequence[sites.Access], timeout: int) -> Client:
    """For the public addresses of `channels`. It adds their credentials as it sends a request.

    rattler writes the addresses that it is given into its cache.
    """
    if not any(channel.login for channel in channels):
        return _configured_client(_redirections(channels), timeout)
    if sites.verifies_certificates():
        return _client_with_logins(channels, timeout)
    # Only a client made from settings can skip the check, and it takes logins only from a file.
    path = _file_in_memory(json.dumps(_logins_by_host(channels)))
    setting = f"authentication-override-file = {_toml_string(path)}"
    return _configured_client([setting, *_redirections(channels)], timeout)


@functools.cache
def _file_in_memory(text: str) -> str:
    """It stays open, since rattler may read it at any request."""
    descriptor = os.memfd_create("logins")
    os.write(descriptor, text.encode())
    return f"/proc/self/fd/{descriptor}"


def _configured_client(settings: Sequence[str], timeout: int | None) -> Client:
    if not sites.verifies_certificates():
        settings = ["tls-no-verify = true", *settings]
    config = Config.from_toml("\n".join(settings))
    with _site_variables():
        return Client.from_config(
            config, max_retries=RETRIES, user_agent=_USER_AGENT, timeout=timeout
        )


def _redirections(channels: Sequence[sites.Access]) -> list[str]:
    """Settings that put a token or a query back into each request."""
    targets = {
        channel.public: _without_login(channel) for channel in channels if channel.has_credentials
    }
    return [
        f"mirrors.{_toml_string(public + '/')} = [{_toml_string(target)}]"
        for public, target in targets.items()
    ]


def _toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _without_login(channel: sites.Access) -> str:
    return replace(channel, login="").url("/")


def _client_with_logins(channels: Sequence[sites.Access], timeout: int) -> Client:
    """rattler tells the callback that adds headers neither the port nor the scheme.

    So each request takes a made-up host's name for that moment, which says whose login it needs.
    """
    servers = [
        replace(channel, path="", private_path="", query="")
        for channel in channels
        if channel.login
    ]
    there, back, headers = {}, {}, {}
    for number, access in enumerate([*servers, *channels]):
        host = f"channel-{number}.invalid"
        there[f"{access.public}/"] = [f"http://{host}/"]
        back[f"http://{host}/"] = [_without_login(access)]
        if access.login:
            user, _, password = access.login.partition(":")
            encoded = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
            headers[host] = {"Authorization": f"Basic {encoded}"}
    with _site_variables():
        return Client(
            [
                middleware.RetryMiddleware(RETRIES),
                middleware.MirrorMiddleware(there),
                middleware.AddHeadersMiddleware(lambda host, path: headers.get(host)),
                middleware.MirrorMiddleware(back),
                middleware.AuthenticationMiddleware(),
                middleware.OciMiddleware(),
                middleware.GCSMiddleware(),
                middleware.S3Middleware(),
            ],
            user_agent=_USER_AGENT,
            timeout=timeout,
        )


def _logins_by_host(channels: Sequence[sites.Access]) -> dict[str, object]:
    """In the format of rattler's own store, which cannot tell two servers on one host apart."""
    first: dict[str, sites.Access] = {}
    logins: dict[str, object] = {}
    for channel in channels:
        host = re.sub(r":[0-9]+$", "", channel.server)
        other = first.setdefault(host, channel)
        if channel.login != other.login:
            raise BadInput(
                f"{other.public} and {channel.public} have different logins on one host,"
                " which cannot be kept apart while ssl_verify is off",
                hint="set ssl_verify to the file of the site's certificates",
            )
        if channel.login:
            user, _, password = map(unquote, channel.login.partition(":"))
            logins[host] = {"BasicHTTP": {"username": user, "password": password}}
    return logins


@contextlib.contextmanager
def _site_variables() -> Iterator[None]:
    """A variable is the only way to hand rattler a CA bundle. It reads them as a client is made."""
    with _changing_variables, _variables_added(sites.network_variables()):
        yield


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
    global _threads_pid
    if _threads_pid not in (None, os.getpid()):
        # A fork copies no threads, and rattler would wait for ever on those that it has lost.
        work.close()
        raise BadInput(
            "a process that was forked after a solve or an install cannot do either",
            hint='start the process with the spawn method: multiprocessing.get_context("spawn")',
        )
    _threads_pid = os.getpid()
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


def retry_after(url: str) -> float | None:
    """The seconds that a server which answers 429 asks for, if it names any.

    rattler's errors leave out the headers, so this asks once more.
    """
    from urllib3 import Retry
    from urllib3.exceptions import InvalidHeader

    with contextlib.suppress(OSError, InvalidHeader, ValueError), _get(url) as response:
        return 0 if response.ok else Retry().get_retry_after(response.raw)
    return None


def is_silent(url: str) -> bool:
    """Whether a request is neither answered nor refused, as behind a firewall that drops it.

    rattler has one limit for a whole download, so it would wait for many minutes.
    """
    import requests

    try:
        _get(url).close()
    except (OSError, ValueError) as error:
        return isinstance(error, requests.Timeout)
    return False


def _get(url: str) -> "requests.Response":
    """Returns once the headers have come."""
    import requests
    from urllib3.exceptions import InsecureRequestWarning

    options = sites.request_options(url)
    options["headers"] = {"User-Agent": _USER_AGENT}
    if not sites.verifies_certificates():
        options["verify"] = False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InsecureRequestWarning)
        return requests.get(url, stream=True, timeout=_ASKING_TIMEOUT, **options)
