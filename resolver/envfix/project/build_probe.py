"""Asks a build back end what a project requires. A script, run in a throwaway environment.

    python build_probe.py ANSWER setuptools SCRIPT
    python build_probe.py ANSWER hook BACKEND [BACKEND_PATH...]

It runs in the project's folder, and writes JSON to the file ANSWER. It imports nothing of envfix.
"""

import email
import importlib
import importlib.abc
import importlib.machinery
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

_KEYWORDS = ("name", "install_requires", "extras_require", "python_requires", "dependency_links")
_MOST_STAND_INS = 40
_INSTALLER = re.compile(
    r"(?<![\w.-])(pip[0-9.]*|conda|mamba|micromamba|mim|apt|apt-get)( -\S+)* (un)?install\b.*"
)


class _Reached(BaseException):
    """setup() was called. No `except Exception` of the script catches this."""

    def __init__(self, keywords: dict[str, Any]) -> None:
        self.keywords = keywords


def _setup(**keywords: Any) -> None:
    """Nothing is built, so no compiler is needed and no egg-info is left behind."""
    raise _Reached(keywords)


class _StandIn(types.ModuleType):
    """A module that is not installed, or anything in it. It says yes to all, or no to all."""

    def __init__(self, name: str, answer: bool) -> None:
        super().__init__(name)
        self._answer = answer
        self.__path__ = []
        self.__file__ = f"{name}/__init__.py"
        self.__version__ = "2.9.1" if answer else "2.1.0"
        self.cuda = self.version = self  # so that torch.version.cuda is there
        self.setup = _setup  # scikit-build and numpy.distutils have their own

    def __getattr__(self, name: str) -> "_StandIn":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: object, **keywords: object) -> "_StandIn":
        return self

    __getitem__ = __add__ = __radd__ = __or__ = __ror__ = __call__

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type("Base", (), {}),)

    def __iter__(self) -> Any:
        return iter(())

    def __bool__(self) -> bool:
        return self._answer

    def __fspath__(self) -> str:
        return self.__name__


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, names: set[str], answer: bool) -> None:
        self._names, self._answer = names, answer

    def find_spec(self, name: str, path: object, target: object = None) -> Any:
        if name in self._names or name.partition(".")[0] in self._names:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        return _StandIn(spec.name, self._answer)

    def exec_module(self, module: types.ModuleType) -> None:
        pass


def _keywords_of(script: str, missing: set[str], answer: bool) -> dict[str, Any]:
    """What the script gives setup(). Modules that it cannot do without are added to `missing`.

    A module gets a stand-in only after its absence has ended a run, because a script may also try
    an import to decide what to require.
    """
    folder = os.getcwd()
    while True:
        finders: list[Any] = [*sys.meta_path, _StandIns(missing, answer)]
        try:
            with mock.patch.dict(sys.modules), mock.patch.object(sys, "meta_path", finders):
                runpy.run_path(os.path.abspath(script), run_name="__main__")
            raise RuntimeError("it ends without calling setup()")
        except _Reached as reached:
            return reached.keywords
        except (Exception, SystemExit) as error:
            name = _missing_module(error)
            if not name or name in missing or len(missing) == _MOST_STAND_INS:
                raise
            missing.add(name)
        finally:
            os.chdir(folder)


def _missing_module(error: BaseException | None) -> str | None:
    """A script may turn the failed import into an error of its own."""
    while error:
        if isinstance(error, ModuleNotFoundError):
            return error.name
        error = error.__context__
    return None


def _requirements(keywords: dict[str, Any]) -> dict[str, Any]:
    """setuptools adds what setup.cfg and pyproject.toml say.

    It never sees the script's own values, since it now refuses some that it used to take.
    """
    layout = {key: keywords[key] for key in ("package_dir",) if key in keywords}
    configured = importlib.import_module("setuptools").Distribution(layout)
    configured.parse_config_files(ignore_option_errors=True)
    values = {key: keywords.get(key) or getattr(configured, key, None) for key in _KEYWORDS}
    extras = values["extras_require"] or {}
    return {
        "name": str(values["name"] or configured.metadata.name or ""),
        "requires_python": str(values["python_requires"] or ""),
        "dependencies": _lines(values["install_requires"]),
        "extras": {name: _lines(entries) for name, entries in extras.items()},
        "links": _lines(values["dependency_links"]),
    }


def _lines(entries: Any) -> list[str]:
    """setuptools takes text or nested lists, with comments and blank lines."""
    if entries is None:
        return []
    if not isinstance(entries, str) and hasattr(entries, "__iter__"):
        return [line for entry in entries for line in _lines(entry)]
    lines = (line.partition(" #")[0].strip() for line in str(entries).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _from_setuptools(script: str) -> dict[str, Any]:
    for module in ("setuptools", "distutils.core"):  # in this order: the first brings the second
        vars(importlib.import_module(module))["setup"] = _setup
    if not os.path.isfile(script):
        return _requirements({})
    sys.argv = [script, "egg_info"]
    sys.path.insert(0, os.getcwd())
    missing: set[str] = set()
    answers, failures = [], []
    # Requirements that are the same with a new torch on a GPU, and with an older one without,
    # do not depend on the stand-ins.
    for answer in (False, True):
        try:
            answers.append(_requirements(_keywords_of(script, missing, answer)))
        except (Exception, SystemExit) as error:
            failures.append(error)
        if not missing:
            break
    if not answers:
        raise failures[0]
    return answers[0] | {"stand_ins": sorted(missing), "varies": answers[0] != answers[-1]}


def _from_hook(backend: str, *backend_path: str) -> dict[str, Any]:
    """PEP 517."""
    sys.path[:0] = map(os.path.abspath, backend_path)
    module, _, attributes = backend.partition(":")
    hooks: Any = importlib.import_module(module)
    for name in filter(None, attributes.split(".")):
        hooks = getattr(hooks, name)
    with tempfile.TemporaryDirectory() as folder:
        info = hooks.prepare_metadata_for_build_wheel(folder)
        metadata = email.message_from_string(Path(folder, info, "METADATA").read_text("utf-8"))
    return {
        "name": metadata["Name"],
        "requires_python": metadata["Requires-Python"] or "",
        "dependencies": metadata.get_all("Requires-Dist", []),
        "extras": {name: [] for name in metadata.get_all("Provides-Extra", [])},
    }


def _recorder(opened: set[str]) -> Callable[[str, tuple[Any, ...]], None]:
    """An audit hook that notes the files which are read: the answer holds until one changes."""

    def record(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            opened.add(os.path.abspath(arguments[0]))

    return record


def _skip_installers(skipped: list[str]) -> None:
    """A command that installs packages is noted, and succeeds without having run.

    A script that goes on to import such a package gets a stand-in, like any other.
    """
    start, system = subprocess.Popen.__init__, os.system

    def instead(command: Any) -> Any:
        words = command if isinstance(command, list | tuple) else [command]
        found = _INSTALLER.search(" ".join(map(os.fsdecode, words)))
        if not found:
            return command
        skipped.append(found[0])
        return "true"

    def start_another(self: Any, args: Any, *more: Any, **keywords: Any) -> None:
        start(self, instead(args), *more, **keywords)

    mock.patch.object(subprocess.Popen, "__init__", start_another).start()
    mock.patch.object(os, "system", lambda command: system(instead(command))).start()


def main(answer_path: str, method: str, *arguments: str) -> None:
    folder = Path.cwd()
    opened: set[str] = set()
    sys.addaudithook(_recorder(opened))
    skipped: list[str] = []
    _skip_installers(skipped)
    methods: dict[str, Any] = {"hook": _from_hook, "setuptools": _from_setuptools}
    answer = methods[method](*arguments)
    answer["installs"] = list(dict.fromkeys(skipped))
    inside = [Path(path) for path in opened if Path(path).is_relative_to(folder)]
    answer["opened"] = sorted(str(path.relative_to(folder)) for path in inside)
    Path(answer_path).write_text(json.dumps(answer), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
