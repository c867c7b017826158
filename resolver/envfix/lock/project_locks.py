"""A project's folder: its settings, the lock of each target, and which target a command means."""

import contextlib
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.progress import Progress
from envfix.base.text import join_names
from envfix.check.machines import TargetOptions, describe
from envfix.host import system
from envfix.host.model import Host
from envfix.knowledge.database import Database
from envfix.lock import on_disk, recorded, targets
from envfix.lock.command import LockCommand
from envfix.lock.from_settings import request_for, with_request
from envfix.lock.targets import ProjectTarget, lock_path, name_of_lock
from envfix.project.settings import (
    DEFAULT_TARGET,
    ProjectSettings,
    SettingsFile,
    TargetSettings,
    check_target_name,
    read_settings,
)


@dataclass(frozen=True)
class ProjectLocks:
    db: Database
    file: SettingsFile
    # Those of the file, or else those that env.lock records, with what envfix has found.
    settings: ProjectSettings
    versions_from: Path | None = None  # another tool's lock, for the first of ours to start from

    @classmethod
    def read(cls, db: Database, folder: Path) -> "ProjectLocks":
        file = read_settings(folder)
        return cls(db, file, file.settings or _recorded_settings(db, file))

    @classmethod
    def around(cls, db: Database, path: Path) -> "ProjectLocks | None":
        """The project whose lock `path` is, or would be. None for a lock that stands alone."""
        name = name_of_lock(path)
        project = cls.read(db, path.parent) if name else None
        return project if project and name in (DEFAULT_TARGET, *project.settings.targets) else None

    @property
    def folder(self) -> Path:
        return self.file.path.parent

    @cached_property
    def targets(self) -> dict[str, ProjectTarget]:
        """The default target counts if it has a lock, a key or a table, or there is no other."""
        names = self.settings.named_targets
        is_listed = DEFAULT_TARGET in self.settings.targets
        if is_listed or not names or on_disk.text_at(lock_path(self.folder, DEFAULT_TARGET)):
            names = [DEFAULT_TARGET, *names]
        return {name: self.target(name) for name in names}

    def target(self, name: str) -> ProjectTarget:
        request = request_for(self.settings, name, self.file.path)
        return ProjectTarget(name, lock_path(self.folder, name), request)

    def with_target(self, name: str, target: TargetSettings) -> "ProjectLocks":
        settings = replace(self.settings, targets=self.settings.targets | {name: target})
        return replace(self, settings=settings)

    def with_found_file(self, command: LockCommand, progress: Progress) -> "ProjectLocks":
        """Looks for the project's file, unless the settings name one or say that there is none."""
        from envfix.project import own_file  # slow to import

        settings, is_new = self.settings, self.file.settings is None
        pinned, asked = own_file.pinned_python(self.folder), settings.python or ""
        differs = pinned and re.fullmatch(r"3\.\d+", asked) and pinned != asked
        if differs and not command.request.python:
            progress.notice(
                f"The settings ask for Python {asked}, and .python-version for {pinned}."
                f" `envfix up --python {pinned}` follows that file."
            )
        has_lock = any(
            on_disk.text_at(lock_path(self.folder, x)) for x in (DEFAULT_TARGET, *settings.targets)
        )
        candidates = own_file.candidates_in(self.folder)
        # Without a file, named packages are all that is asked for.
        is_first = is_new and not has_lock and bool(candidates or not command.request.specs)
        is_unwanted = command.no_project or {"file", "all"} & set(command.forget)
        if settings.file is not None or not (candidates or is_first):
            return self
        if is_unwanted or (is_new and command.request.files):
            return self
        if is_new and has_lock:
            progress.notice(
                f"{candidates[0]} is not read, since env.lock was made without it."
                f" `{command.command('up', '-f', str(candidates[0]))}` adds it."
            )
            return self
        options = recorded.read_options(
            self.db, system.platform(), offline=command.options.offline, progress=progress
        )
        if is_first:
            from envfix.lock.inference.folders import first_settings  # slow to import

            found, read = first_settings(self.db, self.file, options)
            settings = replace(settings, inferred=read.inferred, source=read.source)
        else:
            found = own_file.find(self.file, options, ())
        if found is None:
            return replace(self, settings=settings)
        locks = [each.lock for each in self.targets.values() if each.lock]
        python = settings.python or command.request.python
        if not any(lock.meta.project_files for lock in locks):
            progress.notice(f"{found.notice}. --no-project ignores it.")
            if found.python and not python:
                progress.notice(f"Python {found.python} is taken from .python-version.")
        editable = (".",) if found.is_a_package else ()
        settings = replace(
            settings,
            file=tuple(str(path.relative_to(self.folder)) for path in found.paths),
            extra=found.extras if settings.extra is None else settings.extra,
            editable=editable if settings.editable is None else settings.editable,
            python=settings.python or found.python,
        )
        return replace(
            self, settings=settings, versions_from=None if locks else found.versions_from
        )

    def choose(
        self, command: LockCommand, here: Host, installed: Path | None, progress: Progress
    ) -> tuple["ProjectLocks", str]:
        """The target that an installing command means, and the project, which may have gained it.

        `installed` is the lock file that the environment was installed from.
        """
        typed, known = command.request, self.targets
        if command.target:
            return self.with_typed_target(command, here), command.target
        is_first = [*known] == [DEFAULT_TARGET] and not known[DEFAULT_TARGET].lock
        names_machines = typed.target.elsewhere or typed.target.platform
        if names_machines or {"target", "all"} & set(command.forget):
            if self.settings.named_targets:
                raise self._unclear("say which target these options are for, with --target NAME")
            return self, DEFAULT_TARGET
        if is_first and DEFAULT_TARGET not in self.settings.targets:
            return self, DEFAULT_TARGET
        if target := self._meant(command, here, installed):
            if len(known) > 1:
                progress.notice(f"Target: {target.name} ({target.path})")
            return self, target.name
        new = targets.for_this_machine(self.db, here)
        if typed.gpus is not None:
            has_gpus = bool(typed.gpus and here.gpus)
            new = (
                replace(new, gpus=typed.gpus)
                if has_gpus
                else replace(
                    targets.for_this_machine(self.db, replace(here, gpus=())), gpus=typed.gpus
                )
            )
        name = targets.new_name(self.db, new, self.folder, known)
        machine = "the CPU" if new.gpus == 0 else describe([here])
        progress.notice(
            f"No target of this project suits {machine} on {here.platform}. Adding the target"
            f" {name}, with the lock {lock_path(self.folder, name)}."
        )
        return self.with_target(name, new), name

    def _meant(
        self, command: LockCommand, here: Host, installed: Path | None
    ) -> ProjectTarget | None:
        db, known, gpus = self.db, self.targets, command.request.gpus
        own = next((each for each in known.values() if _is_same(each.path, installed)), None)
        if own and gpus is not None:
            is_same_kind = targets.is_for_cpu(own) == (gpus == 0)
            if len(known) == 1 or (is_same_kind and targets.runs_on(db, own, here)):
                return own
        elif own and (command.is_follow_up or targets.runs_on(db, own, here)):
            return own
        wants_gpus = None if gpus is None else gpus > 0
        if found := targets.suiting(db, [*known.values()], here, wants_gpus=wants_gpus):
            return found
        # A project whose one target was chosen on purpose keeps it, whatever the GPUs here.
        only = known.get(DEFAULT_TARGET) if len(known) == 1 and gpus is None else None
        if only and only.request and targets.platform_of(db, only, here) == here.platform:
            is_named_here = only is own and only.request.target.elsewhere
            if is_named_here or targets.wants_the_cpu(only):
                return only
        return None

    def with_typed_target(self, command: LockCommand, here: Host | None) -> "ProjectLocks":
        """Checks --target. A new name needs options that say what it is for."""
        name, typed = command.target or DEFAULT_TARGET, command.request
        check_target_name(name)
        if name in self.targets:
            return self
        if typed.gpus is None and typed.target == TargetOptions():
            raise self._unclear(f"the project has no target {name}")
        if here and typed.gpus and here.gpus and typed.target == TargetOptions():
            return self.with_target(name, targets.for_this_machine(self.db, here))
        return self.with_target(name, TargetSettings())

    def _unclear(self, message: str) -> BadInput:
        hint = "a new one is made by --target NAME with --gpus, --host or --gpu-model"
        return BadInput(message, details=[f"it has {join_names(self.targets, 20)}"], hint=hint)


def _recorded_settings(db: Database, file: SettingsFile) -> ProjectSettings:
    """For a lock that has its request in its header alone. A damaged header is reported later."""
    path = lock_path(file.path.parent, DEFAULT_TARGET)
    with contextlib.suppress(BadInput):
        if lock := on_disk.lock_in(on_disk.text_at(path)):
            request = recorded.request_in_header(db, lock, path.parent)
            return with_request(ProjectSettings(), DEFAULT_TARGET, request, file.path)
    return ProjectSettings()


def _is_same(path: Path, other: Path | None) -> bool:
    return other is not None and os.path.realpath(path) == os.path.realpath(other)
