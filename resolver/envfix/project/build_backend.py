"""What only a build back end can tell: setup.py, setup.cfg and dynamic dependencies."""

import contextlib
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envfix.base import parse_cache, records, toml
from envfix.base.build_keeper import build_keeper
from envfix.base.errors import BadInput
from envfix.base.files import file_hash
from envfix.base.progress import Progress
from envfix.base.text import join_names, redact
from envfix.network import uv
from envfix.network.sites import Indexes
from envfix.project import requirement
from envfix.project.build_tools import NO_INSTALLING
from envfix.project.local_digest import local_digest
from envfix.project.model import Local, ReadOptions

_PROBE = Path(__file__).with_name("build_probe.py")
_ADDRESS = re.compile(r"[a-z+]+://\S+")
_SECONDS = 120
_SECONDS_TO_END = 2
_GIVE_INSTEAD = "list its requirements in a requirements.txt, and give that with -f"


@dataclass(frozen=True)
class BuildSystem:
    """The [build-system] table."""

    build_backend: str = "setuptools.build_meta"
    requires: tuple[str, ...] = ()
    backend_path: tuple[str, ...] = ()

    @property
    def is_setuptools(self) -> bool:
        return self.build_backend.startswith("setuptools.")


@dataclass(frozen=True)
class Metadata:
    name: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] = ()
    extras: dict[str, tuple[str, ...]] = field(default_factory=dict)  # under NAME or NAME:MARKER
    links: tuple[str, ...] = ()  # setuptools' dependency_links
    stand_ins: tuple[str, ...] = ()  # modules that setup.py imports, and that were not there
    installs: tuple[str, ...] = ()  # commands of setup.py's that were not run
    varies: bool = False  # with what the stand-ins say


def metadata_of(path: Path, system: BuildSystem, options: ReadOptions) -> Metadata:
    """Asks the project that this file describes for its requirements."""
    key = path.parent.resolve() / path.name
    if key not in options.answers:
        options.answers[key] = _cached_answer(path, system, options)
    metadata = records.load(Metadata, options.answers[key], ignore_unknown=True)
    if metadata.varies:
        raise BadInput(
            f"{path}: what it requires depends on the installed {join_names(metadata.stand_ins)}",
            hint=_GIVE_INSTEAD,
        )
    return metadata


def announce_builds(local: Iterable[Local], lines: Iterable[str], progress: Progress) -> None:
    """Names the local projects, and the addresses among pip's `lines`, whose code uv will run."""
    places = [os.path.relpath(each.path) for each in local if not _is_static(each.path)]
    places += [found[0] for line in lines if (found := _ADDRESS.search(line))]
    for place in dict.fromkeys(places):
        if not re.search(r"\.whl($|[#?])", place):
            _announce(redact(place), progress)


def _announce(place: str, progress: Progress) -> None:
    progress.notice(f"Running the build code of {place}, as pip does, to learn its requirements.")


def _is_static(folder: Path) -> bool:
    """Whether uv can take all that it needs from the text of the folder's pyproject.toml."""
    try:
        table = toml.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
        dynamic = {"version", "dependencies", "optional-dependencies", "requires-python"}
        return "dependencies" in table and dynamic.isdisjoint(table.get("dynamic", ()))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


def _cached_answer(path: Path, system: BuildSystem, options: ReadOptions) -> dict[str, Any]:
    """The project's code runs again only after a change, or if its answer holds a password."""
    folder = path.parent.resolve()
    name = "build-" + hashlib.sha256(os.fsencode(folder / path.name)).hexdigest()[:16]
    inputs = (local_digest(folder), file_hash(_PROBE), sys.version_info[:2], options.setup_py_tools)

    def ask() -> dict[str, Any]:
        answer = _ask(path, system, options)
        return answer | {"hashes": _hashes(folder, answer["opened"])}

    answer = parse_cache.cached(name, inputs, ask, may_keep=_has_no_password)
    # Only a run shows which other files the project's code reads.
    hashes = _hashes(folder, answer["opened"])
    if hashes == answer["hashes"]:
        return answer
    return parse_cache.cached(f"{name}-changed", (inputs, hashes), ask, may_keep=_has_no_password)


def _has_no_password(text: str) -> bool:
    return redact(text) == text


def _hashes(folder: Path, names: list[str]) -> dict[str, str]:
    return {name: file_hash(folder / name) for name in names if os.path.isfile(folder / name)}


def _ask(path: Path, system: BuildSystem, options: ReadOptions) -> dict[str, Any]:
    if system.is_setuptools or path.suffix.lower() == ".py":
        script = path.name if path.suffix.lower() == ".py" else "setup.py"
        # Its other build requirements, which may be torch itself, get stand-ins.
        tools, arguments = list(options.setup_py_tools), ["setuptools", script]
    else:
        tools = [str(requirement.pep508(text, str(path))) for text in system.requires]
        arguments = ["hook", system.build_backend, *system.backend_path]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        prefix, answer = Path(name, "env"), Path(name, "answer.json")
        python = _environment(prefix, tools, path, options.offline)
        # -I keeps the user's own packages out, and -B keeps __pycache__ out of the project.
        command = [python, "-I", "-B", "-X", "utf8", str(_PROBE), str(answer), *arguments]
        search_path = os.pathsep.join([f"{prefix}/bin", *os.get_exec_path()])
        variables = os.environ | NO_INSTALLING | {"PATH": search_path, "VIRTUAL_ENV": str(prefix)}
        _announce(str(path), options.progress)
        try:
            errors = _run_alone(command, path.parent, variables)
        except subprocess.TimeoutExpired:
            message = f"{path} has not told its requirements after {_SECONDS} s"
            raise BadInput(message, hint=_GIVE_INSTEAD) from None
        if not answer.exists():
            last_lines = redact(errors).strip().splitlines()[-1:]
            raise BadInput(
                f"{path} fails when it is asked for its requirements",
                details=[line[:200] for line in last_lines],
                hint=_GIVE_INSTEAD,
            )
        return dict(json.loads(answer.read_text(encoding="utf-8")))


def _run_alone(command: list[str], folder: Path, variables: dict[str, str]) -> str:
    """Returns its standard error. However it ends, all that it has started ends with it."""
    # A pipe would stay open for as long as any of its children lives.
    with tempfile.TemporaryFile("w+", errors="replace") as errors, build_keeper() as mark:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables | mark,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
        try:
            process.wait(_SECONDS)
        finally:
            _end_group(process)
        errors.seek(0)
        return errors.read()


def _end_group(leader: "subprocess.Popen[bytes]") -> None:
    """The wait has a limit, since a container may have no process that reaps orphans."""
    deadline = time.monotonic() + _SECONDS_TO_END
    with contextlib.suppress(ProcessLookupError, PermissionError):
        while time.monotonic() < deadline:
            os.killpg(leader.pid, signal.SIGKILL)
            leader.poll()
            time.sleep(0.01)


def _environment(prefix: Path, tools: list[str], path: Path, offline: bool) -> str:
    """Makes a virtual environment with these packages, and returns its Python."""
    venv.create(prefix, symlinks=True)
    python = str(prefix / "bin/python")
    try:
        arguments = ["install", "--python", python, "--requirements", "-"]
        uv.run(arguments, Indexes(), offline=offline, stdin="\n".join(tools))
    except uv.UvError as refusal:
        message = f"{path}: its build back end cannot be installed"
        raise BadInput(message, details=[refusal.reason()], hint=_GIVE_INSTEAD) from None
    return python
