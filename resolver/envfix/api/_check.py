"""check"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from envfix.api._arguments import (
    Hosts,
    PathLike,
    Texts,
    behind_its_project,
    check_gpus,
    environment,
    path,
    target_options,
)
from envfix.api._events import Callback, Reporter
from envfix.api._results import Result, workflow
from envfix.base import records
from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.base.parse_cache import cached
from envfix.base.text import shell_quoted
from envfix.check import commands
from envfix.check.assess import assess
from envfix.check.drift import drift, without_local_projects
from envfix.check.examination import Examination
from envfix.check.extension_fit import findings_of_compiled, incompleteness
from envfix.check.fit import build_in
from envfix.check.machines import TargetOptions, describe, target_hosts
from envfix.check.needs import Needs
from envfix.check.relock import HostFiles, relock
from envfix.environment.prefix import python_of
from envfix.environment.search_path import text_of
from envfix.environment.survey import Survey, survey
from envfix.host.detect import detect
from envfix.host.model import Host, Limits
from envfix.knowledge import database
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped, ranked
from envfix.packages.stack import Stack

if TYPE_CHECKING:
    from envfix.lock.model import Lock
    from envfix.pasted.nvidia_smi import PastedHost

_HIDDEN_TORCH = (
    "pip freeze does not show the version of a torch that conda installed;"
    " use -p PREFIX, or `conda list`"
)
_READABLE = (
    "check reads a lock, conda list, conda env export, pip freeze, pip list, collect_env"
    " and nvidia-smi"
)


@dataclass(frozen=True)
class CheckResult(Result):
    """`stack` and `target` say in words what was judged."""

    stack: str
    target: str
    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...]


@dataclass(frozen=True)
class _Locked:
    """What an environment is compared with."""

    stack: Stack
    local: tuple[str, ...]
    compiled_for: tuple[str, ...]  # the GPUs of what it compiles

    @classmethod
    def of(cls, lock: "Lock") -> "_Locked":
        return cls(
            lock.stack, lock.meta.local, lock.meta.compiled_for if lock.meta.compiled else ()
        )


@dataclass(frozen=True)
class _Text:
    """What the file that was given says."""

    machine: "PastedHost | None" = None
    lock: "Lock | None" = None
    needs: Needs | None = None
    stack: Stack | None = None
    hides_torch: bool = False

    @property
    def has_gpu_facts(self) -> bool:
        return self.machine is not None and self.machine.has_gpu_facts


@workflow
def check(
    file: PathLike | None = None,
    *,
    prefix: PathLike | None = None,
    gpus: int | None = None,
    host: Hosts = None,
    gpu_model: Texts = None,
    driver: str | None = None,
    glibc: str | None = None,
    platform: str | None = None,
    progress: Callback | None = None,
) -> CheckResult:
    """Judges an environment, a lock or a listing such as `pip freeze`, without running it.

    With neither `file` nor `prefix`, the active environment is judged, or else the project's. With
    a lock and a prefix, the two are also compared.
    """
    check_gpus(gpus)
    target = target_options(host, gpu_model, driver, glibc, platform, each=True)
    text = _read(path("file", file)) if file else _Text()
    if prefix and text.stack and not text.lock:
        hint = "give one, or a lock with -p"
        raise BadInput(f"{file} and -p each describe an environment", hint=hint)
    if not file and not prefix:
        prefix = environment(None, os.environ, Reporter(progress))
    if prefix:
        python_of(Path(prefix))
    db, found, here = _read_and_detect(prefix, detects=not file and not target.elsewhere)
    stack = found.stack if found else text.stack or Stack()

    if text.machine:
        from envfix.check.pasted_host import hosts_for_text

        machines = hosts_for_text(db, target, text.machine, detect)
    else:
        machines = target_hosts(db, target, lambda: here or detect())
    # This machine's limits and variables say nothing of an environment that runs on another.
    runs_here = bool(prefix) and not target.elsewhere and not text.has_gpu_facts
    if not runs_here and not target.profiles:
        machines = tuple(replace(machine, limits=Limits()) for machine in machines)
    environ = os.environ if runs_here else None
    files = _host_files(host, target.profiles)
    given = _Locked.of(text.lock) if text.lock else None
    held = _lock_held_by(found.prefix) if found else given
    if found:
        examination = Examination(db, found, machines, gpus, environ, text.needs, files)
        assessment, build = examination.assessment, examination.build
        findings = [*examination.findings, *examination.of_imports]
        findings += _differences(found, given, held)
        findings += [] if given else behind_its_project(db, found.prefix)
    else:
        assessment = assess(db, stack, machines, gpus, environ, needs=text.needs, host_files=files)
        build, findings = build_in(db, stack, machines[0].platform), list(assessment.findings)
    findings += assessment.vulnerabilities
    if held and held.compiled_for and gpus != 0:
        findings += findings_of_compiled(db, held.compiled_for, machines)

    is_here = target == TargetOptions() and not text.has_gpu_facts
    options = _target_as_options(db, machines, gpus, files, is_here=is_here)
    shown = commands.without_environment(ranked(findings))
    if prefix and options is not None:
        shown = commands.for_prefix(db, ranked(findings), Path(prefix), options)
    elif text.lock and text.lock.meta.request and options is not None and _is_a_file(file):
        if is_here and (assessment.misfits or assessment.unmet_needs):
            options += ["--forget", "target"]
        if gpus is None and options[:1] == ["--gpus"]:
            options = options[2:]  # the lock knows how many it is for
        shown = commands.for_lock(ranked(findings), path("file", file), options)
    return CheckResult(
        stack=", ".join(map(str, [build or "no torch", *stack.named("python")[:1]])),
        target=f"{describe(machines)}, glibc {machines[0].glibc or 'unknown'}",
        findings=tuple(shown),
        skipped=tuple(_skipped(assessment.skipped, text)),
    )


def _read_and_detect(
    prefix: PathLike | None, *, detects: bool
) -> tuple[Database, Survey | None, Host | None]:
    """NVML answers from a process of its own, so the files are read meanwhile."""

    @functools.cache
    def read() -> tuple[Database, Survey | None]:
        return database.current(), survey(Path(prefix), os.environ) if prefix else None

    def read_ahead() -> None:
        with contextlib.suppress(Exception):  # the second call raises it again, in the caller
            read()

    thread = threading.Thread(target=read_ahead)  # concurrent.futures is slow to import
    thread.start()
    here = detect() if detects else None
    thread.join()
    return *read(), here


def _differences(found: Survey, given: _Locked | None, held: _Locked | None) -> list[Finding]:
    """How the environment differs from the lock that was given, or else from its own."""
    findings, lock = incompleteness(found.prefix), given or held
    if lock is None:
        return findings
    differences = drift(
        lock.stack, without_local_projects(found.environment, lock.stack, lock.local)
    )
    if given is None:  # the user may have meant the change, and it need not stop a job
        differences = [
            replace(each, severity="warning" if each.severity == "error" else "info")
            for each in differences
        ]
    return [*findings, *differences]


def _target_as_options(
    db: Database,
    machines: Sequence[Host],
    gpus: int | None,
    files: HostFiles | None,
    *,
    is_here: bool,
) -> list[str] | None:
    """None where no options can stand for the machines."""
    if is_here or gpus == 0:
        return [] if gpus is None else ["--gpus", str(gpus)]
    action = relock(db, Stack(), machines, gpus, files)
    return action.target() if action else None


def _is_a_file(source: object) -> bool:
    """False for a stream, which another command cannot read again."""
    name = os.fspath(path("file", source))
    is_stream = name in ("-", "/dev/stdin") or name.startswith(("/dev/fd/", "/proc/"))
    return not is_stream and os.path.isfile(name)


def _lock_held_by(prefix: Path) -> _Locked | None:
    """The one that envfix installed there last. It is cached: its parser is slow to import."""
    notes = [text_of(prefix / "conda-meta" / name) for name in ("envfix/state.json", "envfix-lock")]

    def parse() -> object:
        from envfix.install.state import read_state

        lock = read_state(prefix).lock
        return records.plain(_Locked.of(lock)) if lock else None

    plain = cached("held-lock", notes, parse) if notes[0] else None
    return records.load(_Locked, plain) if plain else None


def _host_files(host: Hosts, profiles: tuple[Host, ...]) -> HostFiles | None:
    """None unless every profile came from a file that another command can read again."""
    sources = [host] if isinstance(host, str | os.PathLike | Host) else host or ()
    paths = []
    for source in sources:
        if isinstance(source, Host) or not _is_a_file(source):
            return None
        paths.append(os.fspath(source))
    return HostFiles(tuple(paths), profiles) if paths else None


def _read(path: Path) -> _Text:
    # These are slow to import, and a check of a prefix does without them.
    from envfix.lock import formats
    from envfix.lock.model import needs_of
    from envfix.pasted.listing import hides_torch, parse_listing
    from envfix.pasted.nvidia_smi import parse_host

    if path.is_dir():
        raise BadInput(
            f"{path} is a folder",
            hint=f"to check an environment, write -p {shell_quoted(str(path))}",
        )
    content = read_input(path, "listing")
    if formats.is_lock(content):
        lock = formats.parse(content, str(path))
        return _Text(None, lock, needs_of(lock), lock.stack)
    text = _Text(
        parse_host(content), stack=parse_listing(content), hides_torch=hides_torch(content)
    )
    if text.stack is None and not text.has_gpu_facts:
        hint = _HIDDEN_TORCH if text.hides_torch else _READABLE
        raise BadInput(f"{path} describes no environment", hint=hint)
    return text


def _skipped(unjudged: Sequence[Skipped], text: _Text) -> Iterator[Skipped]:
    for item in unjudged:
        yield (
            replace(item, reason=_HIDDEN_TORCH)
            if item.what == "torch" and text.hides_torch
            else item
        )
    if text.machine and (system := text.machine.other_system):
        yield Skipped("the operating system", f"the database is for Linux, not {system}")
