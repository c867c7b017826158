"""What a lock's header records of its making.

A header is untrusted input, like the rest of a lock.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from envfix.base import records
from envfix.base.errors import BadInput
from envfix.base.progress import QUIET, Progress
from envfix.base.text import redact
from envfix.check.assess import assess
from envfix.check.machines import TargetOptions
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.knowledge.finding import errors_among
from envfix.lock.meta import CpuReason, LockMeta
from envfix.lock.model import Lock
from envfix.lock.recorded_hosts import hosts_from_text, least_host, with_capabilities
from envfix.lock.request import Request
from envfix.packages.demand import Demand, demands_from_text
from envfix.packages.names import name_in, plain_name
from envfix.packages.versions import MOST_GPUS
from envfix.project.model import Local, Project, ReadOptions


@dataclass(frozen=True)
class _RequestRecord:
    """The key `request`, as Request.as_text writes it."""

    specs: tuple[str, ...] = ()
    only_conda: tuple[str, ...] = ()
    python: str | None = None
    torch: str | None = None
    gpus: int | None = None
    channels: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    project: str | None = None  # a digest
    torch_from: Literal["conda-forge", "wheels"] | None = None
    as_of: str | None = None
    profiles: tuple[str, ...] = ()  # in words; the key `profiles` has them whole
    gpu_models: tuple[str, ...] = ()
    driver: str | None = None
    glibc: str | None = None
    platform: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= (self.gpus or 0) <= MOST_GPUS:
            raise ValueError(f"{self.gpus} is not a number of GPUs")


@dataclass(frozen=True)
class _InferredRecord:
    """The key `project-inferred`."""

    source: str | None = None
    lines: dict[str, str] = field(default_factory=dict)


def request_in_header(db: Database, lock: Lock, base: Path) -> Request:
    """The request that made the lock in the folder `base`. Its files are named, and not read."""
    meta = lock.meta
    if meta.request is None:
        hint = "install it with `envfix install`, or make a new lock with `envfix up PACKAGE...`"
        raise BadInput("the lock records no request, so envfix did not write it", hint=hint)
    with _reading("project-files"):
        files = tuple(base / name for name in _texts(meta.project_files))
    with _reading("project-extras"):
        extras = _texts(meta.project_extras)
    with _reading("project-inferred"):
        inferred = records.load(_InferredRecord, json.loads(meta.project_inferred or "{}"))
    with _reading("profiles"):
        profiles = _hosts(db, lock, meta.profiles) if meta.profiles else ()
    with _reading("request"):
        parts = _parts(meta)
        if parts.profiles and not profiles:
            raise ValueError("its hosts are not in the key `profiles`")
        request = Request(
            specs=parts.specs,
            only_conda=parts.only_conda,
            python=parts.python,
            torch=parts.torch,
            gpus=parts.gpus,
            channels=parts.channels,
            allow=parts.allow,
            target=TargetOptions(
                profiles=profiles,
                gpu_models=parts.gpu_models,
                driver=parts.driver,
                glibc=parts.glibc,
                platform=parts.platform,
            ),
            torch_from=parts.torch_from,
            relax=meta.relax,
            files=files,
            as_of=parts.as_of,
            extras=extras,
            inferred=tuple(inferred.lines.items()),
            source=None if inferred.source is None else base / inferred.source,
        )
    request = replace(request, repairs=recorded_repairs(lock))
    if not files and meta.from_environment and meta.local:
        local = [
            Local((base / text.removeprefix("-e ")).resolve(), editable=text.startswith("-e "))
            for text in meta.local
        ]
        return replace(request, project=Project(local=local))
    return request


def check_files(lock: Lock, files: Sequence[Path]) -> None:
    """Raises unless `files`, which stand for those that the lock was made from, can be read."""
    hint = "give the project's files to `lock` or `up` with -f, or drop them with --forget file"
    with _reading("request"):
        had_files = _parts(lock.meta).project and not lock.meta.from_environment
    if had_files and not (files or lock.meta.project_inferred):
        message = "the lock was made from a project's files, but does not say which"
        raise BadInput(message, hint=hint)
    for path in files:
        if not os.path.isfile(path):
            raise BadInput(f"the lock was made from {path}, which is gone", hint=hint)


def read_options(db: Database, platform: str, *, offline: bool, progress: Progress) -> ReadOptions:
    lists = db.ecosystem
    tables = (lists.setup_py_tools, lists.always_required, lists.come_with_torch)
    return ReadOptions(platform, *tables, offline, progress)


def with_project(
    db: Database,
    request: Request,
    platform: str,
    *,
    offline: bool = False,
    progress: Progress = QUIET,
    edited: Mapping[Path, str] | None = None,
) -> Request:
    """Reads the request's files, with their markers as they hold on `platform`.

    `edited` is None for a lock that stands alone. In a project, it has the texts to read instead.
    """
    if not (request.files or request.extras or request.local or request.inferred):
        return request
    from envfix.project.files import read_project  # slow to import

    options = read_options(db, platform, offline=offline, progress=progress)
    options = replace(options, edited=edited or {}, may_be_empty=edited is not None)
    notices: list[str] = []
    if any(map(os.path.isdir, request.files)):
        from envfix.lock.inference.folders import with_folders_read  # slow to import

        request, notices = with_folders_read(db, request, options)
    files = tuple({os.path.realpath(path): path for path in request.files}.values())
    source = request.code_folder or Path()
    project = read_project(files, request.extras, options, request.local, request.inferred, source)
    project.notices[:0] = notices
    return replace(request, files=files, project=project)


def recorded_repairs(lock: Lock) -> tuple[Demand, ...]:
    with _reading("repairs"):
        return demands_from_text(lock.meta.repairs)


def with_files(meta: LockMeta, request: Request, base: Path) -> LockMeta:
    """`meta`, with the request's files and extras, for a lock in the folder `base`."""
    # Folders are resolved, since `..` leads out of a linked folder's target, not out of the link.
    names = [
        os.path.relpath(path.parent.resolve() / path.name, base.resolve()) for path in request.files
    ]
    source = os.path.relpath(request.source.resolve(), base.resolve()) if request.source else None
    lines = {redact(line): redact(origin) for line, origin in request.inferred}
    inferred = records.plain(_InferredRecord(source, lines))
    return replace(
        meta,
        project_inferred=json.dumps(inferred) if source or request.inferred else None,
        project_files=json.dumps(names) if names else None,
        from_environment=bool(request.project) and not (names or source),
        project_extras=json.dumps(request.extras) if request.extras else None,
    )


def made_for(db: Database, lock: Lock) -> tuple[Host, ...]:
    """Hosts like those that it was locked for, whichever machine this is."""
    with _reading("made-for"):
        if lock.meta.made_for:
            return _hosts(db, lock, lock.meta.made_for)
        return (least_host(db, lock),)


def named_packages(lock: Lock) -> frozenset[str]:
    """Those of `lock.stack` that the user asked for by name."""
    asked = set(lock.meta.named)
    with contextlib.suppress(BadInput), _reading("request"):
        asked.update(map(name_in, _parts(lock.meta).specs))
    names = set(map(plain_name, asked))
    return frozenset(each.name for each in lock.stack.packages if plain_name(each.name) in names)


def names_machines(lock: Lock) -> bool:
    """Whether it was made for --host or --gpu-model, and not for a machine that was detected."""
    with _reading("request"):
        parts = _parts(lock.meta)
    return bool(parts.profiles or parts.gpu_models)


def gpus_misfit(db: Database, lock: Lock, request: Request | None, host: Host) -> str | None:
    """Why the lock does not suit the host's GPUs. None if it does, or is not meant to use them."""
    reason = lock.meta.cpu_reason
    if not host.gpus or reason in (CpuReason.ASKED, CpuReason.PROJECT):
        return None
    if reason is CpuReason.NO_GPU:
        return "it is for the CPU, because it was made for a machine without a GPU"
    gpus = request.gpus if request else _recorded_gpus(lock.meta)
    misfits = errors_among(assess(db, lock.stack, [host], gpus, environ={}).misfits)
    return misfits[0].evidence[0] if misfits else None


def _recorded_gpus(meta: LockMeta) -> int | None:
    with contextlib.suppress(BadInput), _reading("request"):
        return _parts(meta).gpus
    return None


@contextlib.contextmanager
def _reading(key: str) -> Iterator[None]:
    """Turns what goes wrong with one key of the header into an error that names it."""
    try:
        yield
    except (ValueError, RecursionError, BadInput) as error:
        raise BadInput(
            f"the lock's header is damaged: its `{key}` cannot be read",
            details=[error.message if isinstance(error, BadInput) else error],
            hint="restore the lock, or give `lock` or `up` the whole request and --forget all",
        ) from None


def _parts(meta: LockMeta) -> _RequestRecord:
    return records.load(_RequestRecord, json.loads(meta.request or "{}"), ignore_unknown=True)


def _texts(text: str | None) -> tuple[str, ...]:
    return records.load(tuple[str, ...], json.loads(text or "[]"))


def _hosts(db: Database, lock: Lock, text: str) -> tuple[Host, ...]:
    return tuple(with_capabilities(db, lock, host) for host in hosts_from_text(text))
