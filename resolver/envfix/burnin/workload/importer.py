"""Imports modules, and writes down how each import ended. It is run as a script, on its own.

Its one argument is a folder. The targets come from `targets.json` there:

    MODULE, MODULE:NAME
    MODULE:FUNCTION()       a function that must answer yes
    !kernel:CODE            an extension's kernel
    !compile:CHECKSUM:PATH  a file of the user's, which is not run
    !use:MODULE:STEP        a step of the module's exercise
    !parts:MODULE:A,B       these subpackages, and the names that the module loads on first use
    !function:MODULE:NAME   reads the function for what it expects of other packages
    !functions:PACKAGE      the same for all functions of its modules that are loaded

`sought` gets a line for each module that is looked for, which is also the sign of progress.
`results` gets a line for each target, with what has failed of it.
"""

import faulthandler
import importlib
import json
import os
import re
import signal
import sys
import time
import traceback
from typing import Any, Dict, Iterator, List, Optional

_MOST_LINKS = 8
_LONGEST_MESSAGE = 4000
_SECONDS_FOR_PARTS = 10


class _Recorder:
    """A finder that finds nothing."""

    def __init__(self, path: str) -> None:
        self._path = path

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        _append(self._path, name)

    find_module = find_spec  # old packages call this on every finder


def _append(path: str, line: str) -> None:
    """The file is opened each time, since an import may close descriptors that are not its own."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.write(descriptor, line.encode("utf-8", "replace") + b"\n")
    os.close(descriptor)


def _load(target: str) -> None:
    module_name, _, name = target.partition(":")
    if module_name == "!kernel":
        torch = importlib.import_module("torch")
        exec(name, {"torch": torch})
        torch.cuda.synchronize()
        return
    if module_name == "!compile":
        with open(name.partition(":")[2], "rb") as file:
            compile(file.read(), file.name, "exec")
        return
    if module_name == "!use":
        library, _, step = name.partition(":")
        getattr(importlib.import_module(f"envfix_exercises.{library}"), step)()
        return
    if module_name == "!function":
        importlib.import_module("envfix_references").check(*name.split(":"))
        return
    module = importlib.import_module(module_name)
    if name.endswith("()"):
        if not getattr(module, name[:-2])():
            raise ImportError(f"{module_name}.{name} is False")
    elif name:
        exec(f"from {module_name} import {name}", {})  # as the statement does, with its messages


def _expanded(target: str) -> Iterator[str]:
    if target.startswith("!functions:"):
        found = importlib.import_module("envfix_references").functions_of(target.split(":")[1])
        yield from (f"!function:{each}" for each in found)
        return
    if not target.startswith("!parts:"):
        yield target
        return
    _, name, subpackages = target.split(":")
    known = vars(sys.modules[name]) if name in sys.modules else {}
    listed = known.get("__all__") or dir(sys.modules.get(name))
    lazy = [each for each in listed if each not in known and not str(each).startswith("_")]
    parts = [f"{name}.{each}" for each in subpackages.split(",") if each]
    deadline = time.monotonic() + _SECONDS_FOR_PARTS
    for part in parts + [f"{name}:{each}" for each in lazy if str(each).isidentifier()]:
        if time.monotonic() < deadline:
            yield part


def _last_line(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return (frames[-1].line or "")[:_LONGEST_MESSAGE] if frames else ""


def _message(error: BaseException) -> str:
    """Python 3.6 does not say from which module a name cannot be imported. The line does."""
    message = str(error)
    if re.fullmatch(r"cannot import name '\w+'", message):
        found = re.search(r"from (\w[\w.]*) import", _last_line(error))
        if found:
            return f"{message} from '{found.group(1)}'"
    return message


def _chain(first: BaseException) -> List[Dict[str, Any]]:
    """The exception, and then those that led to it."""
    links: List[Dict[str, Any]] = []
    error: Optional[BaseException] = first
    while error is not None and len(links) < _MOST_LINKS:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        modules = [str(frame.f_globals.get("__name__")) for frame in frames]
        links.append(
            {
                "kind": type(error).__name__,
                "message": _message(error)[:_LONGEST_MESSAGE],
                "modules": getattr(error, "envfix_modules", modules),
                "has_cause": error.__cause__ is not None,
                "line": _last_line(error),
            }
        )
        error = error.__cause__ or error.__context__
    return links


def main() -> None:
    folder, pid = sys.argv.pop(), os.getpid()  # some modules read the arguments
    with open(os.path.join(folder, "targets.json")) as file:
        targets = json.load(file)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2)
    sys.meta_path.insert(0, _Recorder(os.path.join(folder, "sought")))
    for target in targets:
        chains = {}
        for part in _expanded(target):
            try:
                _load(part)
            except BaseException as error:  # sys.exit(0) too: the user's program would end there
                chains[part] = _chain(error)
                traceback.print_exc()
            if os.getpid() != pid:  # the import has forked
                os._exit(0)
        _append(os.path.join(folder, "results"), json.dumps(chains))
    os._exit(0)  # threads that an import has started are not waited for


if __name__ == "__main__":
    main()
