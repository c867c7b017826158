"""From what was typed, and what the lock on disk records, to what is to be locked and for whom."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envfix.base.errors import BadInput, Unfit, UnknownExtra
from envfix.base.hints import project_command
from envfix.base.progress import Progress
from envfix.base.text import join_names
from envfix.check.machines import TargetOptions, amended, describe, target_hosts
from envfix.host import system
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock import merge, on_disk, recorded
from envfix.lock.model import Lock
from envfix.lock.obtain import SolveOptions
from envfix.lock.request import Request
from envfix.packages.names import (
    CONDA_MARK,
    PYPI_MARK,
    name_in,
    plain_name,
    pypi_name,
    without_conda_mark,
)
from envfix.packages.versions import version


@dataclass(frozen=True)
class LockCommand:
    """One command, as its user gave it."""

    request: Request  # only what was typed: no file is read yet, and specs keep their `conda:`
    path: Path  # of the lock that records the request so far
    prefix: Path | None = None  # None for `lock`, which installs nothing
    forget: tuple[str, ...] = ()
    options: SolveOptions = field(default_factory=SolveOptions)
    words: tuple[str, ...] = ()  # its arguments, to repeat them in a hint
    target: str | None = None
    no_project: bool = False
    is_follow_up: bool = False  # `add`, `remove` or `update`
    moving: tuple[str, ...] = ()  # the packages to update
    group: str | None = None  # of pyproject.toml, for `add` and `remove`
    # In a project: the files' texts after this command's edits, and the packages that those drop.
    edited: Mapping[Path, str] | None = None
    dropped: tuple[str, ...] = ()

    @property
    def keeps_the_request(self) -> bool:
        return self.request == Request(relax=self.request.relax) and not self.forget

    @property
    def is_bare(self) -> bool:
        """Whether it asks for nothing but the lock that there is."""
        return self.keeps_the_request and not (self.options.latest or self.is_follow_up)

    def command(self, name: str, *words: str) -> str:
        """An envfix command for the same lock and environment."""
        return project_command(name, words, self.path, None if name == "lock" else self.prefix)

    def as_lock_command(self) -> str:
        """The `envfix lock` that asks for the same."""
        return self.command("lock", *self.words)

    def lock_again(self, request: Request) -> str:
        """The command that reads the project's files again, and changes nothing else."""
        words = [word for path in request.files for word in ("-f", str(path))]
        if self.edited is not None and self.prefix:
            words = []
        return self.command("up" if self.prefix else "lock", *words)


@dataclass(frozen=True)
class LockTask:
    """A whole request, with its files read, and the machines to lock it for."""

    request: Request
    machines: tuple[Host, ...]
    command: LockCommand
    unwanted: frozenset[str] = frozenset()  # the lock's names for the packages to be forgotten

    def ask_about_sources(self, db: Database, old: Lock, new: Lock, progress: Progress) -> None:
        """Asks if the typed packages replace any of PyPI's by conda's, unless that was typed."""
        added = [spec for spec in self.command.request.specs if not spec.startswith(PYPI_MARK)]
        meant = {merge.key_of(spec) for spec in added if spec.startswith(CONDA_MARK)}
        left = {file.package.name for file in old.pypi} - {file.package.name for file in new.pypi}
        names = (pypi_name(each.name, db.names.pypi_names) for each in new.stack.packages)
        switched = left.intersection(names) - meant
        if added and switched:
            progress.ask(
                f"conda's {join_names(map(name_in, added))} brings conda's"
                f" {join_names(sorted(switched))}, which the lock has from PyPI"
            )


def record_in(
    old: Lock | None, text: str | None, command: LockCommand, progress: Progress
) -> Lock | None:
    """The lock, or what is left of a damaged one, to read the request from."""
    if old or not text or "envfix-lock" not in text or "all" in command.forget:
        return old
    header = on_disk.header_in(text)
    if header.meta.request is None or "made-for" not in header.header:
        progress.ask(
            f"{command.path} is damaged and its request is lost; only what you typed counts"
        )
        return None
    return header


def task_for(
    db: Database,
    command: LockCommand,
    old: Lock | None,
    this_machine: Callable[[], Host],
    progress: Progress,
    *,
    settled: Request | None = None,
    follows_machine: bool = True,
) -> LockTask:
    """What `lock`, `up`, `add`, `remove` and `update` are to lock. `old` is at `command.path`.

    `settled` is what the project's settings ask for. Without it, the request is that of `old`.
    With `follows_machine`, a lock for detected GPUs is made to suit those that are here.
    """
    given, forget = command.request, command.forget
    if old is None or old.meta.request is None or "all" in forget:
        old, before = None, settled or Request()
    elif settled:
        before = settled
    else:
        before = _recorded(db, command, old, given)
    if given.files:  # they take the place of a file that was renamed or deleted
        before = replace(before, files=tuple(filter(os.path.exists, before.files)))
    # The packages are added last, as their source depends on the target and the project.
    request = merge.merged(db, before, replace(given, specs=()), forget)
    if old is None or "target" in forget or given.target.profiles:
        machines = target_hosts(db, request.target, this_machine)
    elif request.target.elsewhere:
        like = _system_like(db, old, before.target, request.target, counts_here=follows_machine)
        machines = target_hosts(db, request.target, this_machine, like)
    elif settled and recorded.names_machines(old):  # the user has taken them out of the settings
        machines = target_hosts(db, request.target, this_machine)
    else:
        hosts = recorded.made_for(db, old)
        if follows_machine:
            hosts = _with_this_machine(db, command.path, old, request, this_machine(), progress)
        machines = tuple(amended(host, request.target) for host in hosts)
    check_installable(command, machines[0].platform)
    request = _with_project(db, command, before, request, machines[0].platform, progress)
    unwanted = [word for word in forget if word not in merge.PARTS]
    if old or settled:
        named = replace(before, project=request.project)
        merge.check_named(named, unwanted, command.lock_again(request))
    specs = _with_sources(db, command, old, request, machines[0], progress)
    pins = Request(specs, python=given.python, torch=given.torch)
    request = merge.with_only_conda(merge.merged(db, request, pins), command.request.specs)
    if old and not command.is_follow_up and command.edited is None:
        _tell_what_is_kept(command, replace(given, specs=specs), request, machines, progress)
    if machines[0].platform != system.platform():
        progress.notice(f"Locking for the target's platform, {machines[0].platform}.")
    keys = set(map(merge.key_of, [*unwanted, *command.dropped]))
    locked = [package.name for package in old.stack.packages] if old else []
    return LockTask(
        request, machines, command, frozenset(n for n in locked if plain_name(n) in keys)
    )


def check_installable(command: LockCommand, platform: str) -> None:
    if command.prefix and platform != system.platform():
        up = command.command("up")
        hint = f"lock it here with `{command.as_lock_command()}`, and run `{up}` on the target"
        if command.is_bare and command.path.exists():
            hint = f"it is locked already: run `{up}` on a {platform} machine"
        raise Unfit(
            f"the target is {platform}, so this {system.platform()} machine cannot install it",
            details=[
                "nothing has changed; for an environment on this machine,"
                " name another lock with -o and no target"
            ],
            hint=hint,
        )


def _recorded(db: Database, command: LockCommand, old: Lock, given: Request) -> Request:
    before = recorded.request_in_header(db, old, command.path.parent)
    if not given.files and "file" not in command.forget:
        recorded.check_files(old, before.files)
    return before


def _with_project(
    db: Database,
    command: LockCommand,
    before: Request,
    request: Request,
    platform: str,
    progress: Progress,
) -> Request:
    try:
        offline, edited = command.options.offline, command.edited
        return recorded.with_project(
            db, request, platform, offline=offline, progress=progress, edited=edited
        )
    except UnknownExtra as error:
        if not before.extras:
            raise
        kept = f"{command.path} is made with --extra {join_names(before.extras)}"
        details = [f"{kept}; --forget extra drops that from `lock` or `up`"]
        raise BadInput(error.message, details=details, hint=error.hint) from None


def _system_like(
    db: Database, old: Lock, before: TargetOptions, now: TargetOptions, *, counts_here: bool
) -> Host | None:
    """A described machine has its writer's system, and keeps it when another machine locks."""
    if not now.gpu_models or now.gpu_models != before.gpu_models:
        return None
    hosts = recorded.made_for(db, old)
    return Host(old.platform, glibc=_oldest_glibc(hosts) if counts_here else hosts[0].glibc)


def _oldest_glibc(hosts: Sequence[Host]) -> str | None:
    """This machine's counts too, or a lock made on a newer system could never be mended here."""
    versions = [host.glibc for host in hosts]
    if hosts[0].platform == system.platform():
        versions.append(system.glibc())
    return min(filter(None, versions), key=version, default=None)


def _with_this_machine(
    db: Database, path: Path, old: Lock, request: Request, here: Host, progress: Progress
) -> tuple[Host, ...]:
    """The machines for a lock that was made for whichever machine its writer was on."""
    hosts = recorded.made_for(db, old)
    if here.platform != old.platform and request.target.platform != here.platform:
        return hosts
    glibc = _oldest_glibc(hosts)
    with_gpus = [host for host in hosts if host.gpus]
    if request.gpus == 0 or not here.gpus:
        hosts = tuple(with_gpus) or (here,)
    elif not (misfit := recorded.gpus_misfit(db, old, request, here)):
        hosts = (*(host for host in with_gpus if not _stands_for(here, host)), here)
    elif not request.target.driver:
        progress.notice(f"{path} does not suit the GPUs here ({misfit}). Locking again for them.")
        return (here,)
    return tuple(replace(host, glibc=glibc) for host in hosts)


def _stands_for(here: Host, host: Host) -> bool:
    """Then it may be the same machine, whose driver has been upgraded."""
    ours, theirs = ({gpu.compute_capability for gpu in each.gpus} for each in (here, host))
    return theirs <= ours and len(here.gpus) >= len(host.gpus)


def _with_sources(
    db: Database,
    command: LockCommand,
    old: Lock | None,
    request: Request,
    host: Host,
    progress: Progress,
) -> tuple[str, ...]:
    """The typed specs as a request holds them: PyPI's marked, and conda's not."""
    sources, specs = None, []
    of_conda = {merge.key_of(spec) for spec in request.specs if not spec.startswith(PYPI_MARK)}
    may_be_of_pypi = old and (old.pypi or request.pypi_specs() or request.project)
    for spec in command.request.specs:
        is_open = (
            not spec.startswith((PYPI_MARK, CONDA_MARK)) and merge.key_of(spec) not in of_conda
        )
        if old and may_be_of_pypi and is_open:
            from envfix.lock.solve.sources import (
                PackageSources,  # the catalog does without py-rattler
            )

            sources = sources or PackageSources(
                db, old, request, host, offline=command.options.offline
            )
            chosen, why = sources.of(spec)
            if why:
                other = shlex.quote(CONDA_MARK + spec)
                progress.notice(f"{spec} comes from PyPI, as {why}; {other} takes conda's.")
            specs.append(chosen)
        else:
            specs.append(without_conda_mark(spec))
    return tuple(specs)


def _tell_what_is_kept(
    command: LockCommand,
    given: Request,
    request: Request,
    machines: Sequence[Host],
    progress: Progress,
) -> None:
    """Those parts of the request that were not typed this time."""
    typed_names = set(map(merge.key_of, given.specs))
    typed_places = set(map(os.path.realpath, given.files))
    kept = [spec for spec in request.specs if merge.key_of(spec) not in typed_names]
    kept = [join_names(kept)] if kept else []
    for path in request.files:
        if typed_places.isdisjoint(map(os.path.realpath, (path, path.parent))):
            kept.append(f"-f {path}")
    for option, name in (("extra", "extras"), ("channel", "channels"), ("allow", "allow")):
        values = [each for each in getattr(request, name) if each not in getattr(given, name)]
        kept += [f"--{option} {each}" for each in values]
    for name in ("python", "torch", "torch_from", "as_of", "gpus"):
        if (value := getattr(request, name)) != getattr(given, name):
            kept.append(f"--{name.replace('_', '-')} {value}")
    if request.relax and not given.relax:
        kept.append("--relax")
    glibc = given.target.glibc or system.glibc()
    is_elsewhere = not all(host.hostname and host.glibc == glibc for host in machines)
    if (request.target != given.target or is_elsewhere) and not given.target.elsewhere:
        kept.append(f"the target ({describe(machines)}, glibc {machines[0].glibc})")
    if kept and (given != Request() or command.options.latest or command.prefix is None):
        progress.notice(f"Kept from {command.path}: {'; '.join(kept)}. --forget drops a part.")
