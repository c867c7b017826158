"""Carries out a plan: builds the packages that come, and swaps them for those that go."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from envfix.base.progress import Progress
from envfix.base.text import plural
from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.host.model import Host
from envfix.install import conda_packages, preflight, preload, pypi
from envfix.install.bytecode import add_to_conda_records, compile_bytecode
from envfix.install.compiling import activation as toolchain
from envfix.install.compiling import staleness
from envfix.install.compiling.builder import ExtensionBuilder
from envfix.install.compiling.sources import SourcePackage
from envfix.install.plan import Plan
from envfix.install.replacement import Replacement
from envfix.knowledge.database import Database
from envfix.lock.model import Lock
from envfix.packages.stack import Stack


class Stager:
    def __init__(
        self, replacement: Replacement, environment: Environment, plan: Plan, progress: Progress
    ) -> None:
        self._replacement, self._environment = replacement, environment
        self._plan, self._progress = plan, progress
        self._prefix, self._python = replacement.prefix, replacement.prefix / "bin/python"
        self._users_pip = plan.users_own & set(environment.pip)
        self._users_files = {name for each in self._users_pip for name in each.files}
        self._gone: set[InstalledPackage] = set()
        self.unbuilt: list[str] = []  # the extensions that are left after a CompileFailed

    @property
    def users_packages_gone(self) -> set[InstalledPackage]:
        return self._gone & self._users_pip

    def build(self, db: Database, host: Host, lock: Lock, *, offline: bool) -> list[str]:
        """Returns what the packages' scripts want the user to read."""
        messages = self._bring_ready_made(db, host)
        preload.put_in(self._replacement)
        self._set_up_toolchain(lock)
        # What has to be built comes last, and finds torch in place.
        extensions = self._extensions(lock)
        self._build_sources(db, lock.stack, without=extensions, offline=offline)
        self.unbuilt = [source.name for source in extensions.values()]
        builder = ExtensionBuilder(db, host, lock, self._prefix, self._progress, offline=offline)
        try:
            for source in extensions.values():
                staging = self._replacement.new_folder()
                builder.stage(source, staging)
                compile_bytecode(staging, self._python)
                self.swap([staging])
                if source.locked is None:
                    staging = self._replacement.new_folder()
                    staleness.stage_note(self._prefix, source, staging)
                    self._replacement.swap([staging], is_expendable=lambda name: True)
                self.unbuilt.remove(source.name)
        finally:
            self._replacement.packages_are_complete()
        return messages

    def build_without_lock(
        self, db: Database, host: Host, stack: Stack, *, offline: bool
    ) -> list[str]:
        """As `build`, for a plan that has nothing to compile against torch."""
        messages = self._bring_ready_made(db, host)
        self._build_sources(db, stack, without=(), offline=offline)
        self._replacement.packages_are_complete()
        return messages

    def _bring_ready_made(self, db: Database, host: Host) -> list[str]:
        plan = self._plan
        # As much as possible is made ready while the environment is still as it was.
        python_works = plan.python_stays and not any(
            installed in plan.damaged for installed in self._environment.conda
        )
        staged = self._stage_conda(db, host)
        if python_works:
            self._compile(staged, self._python)
            staged += self._stage_wheels()
        elif not plan.python_stays:
            self._compile(staged, None)
        self.swap(staged, plan.outgoing)
        messages = conda_packages.run_post_link([each.package for each in plan.conda], self._prefix)
        if not python_works:
            self.swap(self._stage_wheels())
        return messages

    def _build_sources(
        self, db: Database, stack: Stack, *, without: Collection[str], offline: bool
    ) -> None:
        plan = self._plan
        sources = {each.name: pypi.source_line(each) for each in plan.pypi if not each.is_wheel}
        for text, address in plan.local.items():
            sources[text] = f"-e {address}" if text.startswith("-e ") else address
        for name in without:
            del sources[name]
        numpy = None
        if "numpy" not in sources:
            numpy = next((package.version for package in stack.named("numpy")), None)
        for name, line in sources.items():
            staging = self._replacement.new_folder()
            with self._progress.step(f"Building {name}"):
                pypi.stage_source(
                    db.ecosystem, name, line, staging, self._python, numpy=numpy, offline=offline
                )
                compile_bytecode(staging, self._python)
            self.swap([staging])

    def _extensions(self, lock: Lock) -> dict[str, SourcePackage]:
        """Those of the plan that are compiled against torch, under their keys in it."""
        compiled, found = lock.meta.compiled, {}
        for locked in self._plan.pypi:
            if not locked.is_wheel and locked.package.name in compiled:
                found[locked.name] = SourcePackage(locked.name, locked.url, locked)
        for number, text in enumerate(lock.local, 1):
            if text in self._plan.local and f"local-{number}" in compiled:
                is_editable = text.startswith("-e ")
                found[text] = SourcePackage(
                    text.removeprefix("-e "), self._plan.local[text], None, is_editable
                )
        # An editable one is built in its own folder, which a later failure could not take back.
        return dict(sorted(found.items(), key=lambda item: item[1].is_editable))

    def _set_up_toolchain(self, lock: Lock) -> None:
        ours = (toolchain.ON, toolchain.OFF)
        staging = self._replacement.new_folder()
        toolchain.stage(lock, staging)
        if any((folder / toolchain.ON).exists() for folder in (staging, self._prefix)):
            self._replacement.swap([staging], ours, is_expendable=lambda name: name in ours)

    def swap(self, staged: Sequence[Path], outgoing: set[InstalledPackage] | None = None) -> None:
        """A package of pip's also goes if one of its name comes."""
        arriving = {
            each.name for staging in staged for each in Environment.read(staging).distributions
        }
        displaced = {each for each in self._environment.pip if each.package.name in arriving}
        leaving = (displaced | (outgoing or set())) - self._gone
        files = {name for installed in leaving for name in installed.files}
        for staying in self._users_pip - leaving - self._gone:
            files -= staying.files.keys()  # pip has put the user's version in that package's place
        self._replacement.swap(staged, files, self._is_expendable)
        self._gone |= leaving

    def _is_expendable(self, name: str) -> bool:
        """The user's own pip packages are kept: one may have taken hours to build."""
        return name not in self._users_files and self._environment.is_unedited(name)

    def _stage_conda(self, db: Database, host: Host) -> list[Path]:
        packages = self._plan.conda
        if not packages:
            return []
        python = self._environment.conda_named("python")
        staying_record = None
        if python and python not in self._plan.outgoing:
            staying_record = self._prefix / python.record
        staging, scratch = self._replacement.new_folder(), self._replacement.new_folder()
        with self._progress.step(f"Unpacking {plural(len(packages), 'package')}"):
            unpacked = conda_packages.unpack(packages, scratch)
            for each in unpacked:
                preflight.check_glibc(db, host, each.locked.file_name, each.record.depends)
            conda_packages.link(unpacked, staging, self._prefix, staying_record)
            shutil.rmtree(scratch, ignore_errors=True)
        return [staging]

    def _stage_wheels(self) -> list[Path]:
        wheels = [locked for locked in self._plan.pypi if locked.is_wheel]
        if not wheels:
            return []
        staging, scratch = self._replacement.new_folder(), self._replacement.new_folder()
        with self._progress.step(f"Installing {plural(len(wheels), 'wheel')}"):
            pypi.stage_wheels(wheels, staging, self._python, scratch)
            shutil.rmtree(scratch, ignore_errors=True)
        self._compile([staging], self._python)
        return [staging]

    def _compile(self, staged: Sequence[Path], python: Path | None) -> None:
        for staging in staged:
            with self._progress.step("Compiling bytecode"):
                compile_bytecode(staging, python)
                add_to_conda_records(staging)
