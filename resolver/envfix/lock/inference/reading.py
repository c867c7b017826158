"""Reads a repository: which files its README points to, and what it needs beyond them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.text import join_names, shell_quoted
from envfix.knowledge.database import Database
from envfix.lock.inference.lines import InferredLines
from envfix.project import folder as project_folder
from envfix.project.code.entry_points import EntryPoint, entry_points_of
from envfix.project.code.installs import Installs, installs_in
from envfix.project.code.instructions import Instructions
from envfix.project.code.repository import Repository, joined
from envfix.project.model import Project, ReadOptions

_CONDA_FILE = re.compile(r"^dependencies:", re.MULTILINE)


class RepositoryReading:
    def __init__(self, db: Database, folder: Path) -> None:
        self._db, self._folder = db, folder
        self._repository = Repository(folder, db.imports.not_source)
        self._instructions = Instructions(self._repository)

    @cached_property
    def entry_points(self) -> list[EntryPoint]:
        return entry_points_of(self._instructions)

    @cached_property
    def _installs(self) -> Installs:
        return installs_in(self._instructions)

    def pointed_files(self) -> list[Path]:
        """The project's files, where something better than their names tells. Otherwise none."""
        repository = self._repository
        at_the_top = {
            x.relative_to(self._folder) for x in project_folder.candidates_in(self._folder)
        }
        named = [
            (path, command)
            for path, command in self._installs.files
            if not (repository.is_aside(path) or project_folder.is_aside(path))
            if not at_the_top or (command in self._instructions.told and _is_at_the_top(path))
        ]
        if not named:
            return [] if at_the_top else [self._folder / x for x in self._unnamed_files()][:1]
        first, command = named[0]
        together = [
            path
            for path, other in named
            if (other.file, other.block, other.folder)
            == (command.file, command.block, command.folder)
            if not path.endswith((".yml", ".yaml")) and "- pip:" not in repository.text(first)
        ]
        return [self._folder / path for path in dict.fromkeys([first, *together])]

    def _unnamed_files(self) -> Iterator[str]:
        """The only conda file, of any name, or a file beside the main script."""
        repository = self._repository
        if not self.entry_points:
            return
        of_conda = [
            name
            for name in repository.entries("")
            if name.endswith((".yml", ".yaml")) and name[0] != "."
            if not project_folder.is_aside(name) and _CONDA_FILE.search(repository.text(name))
        ]
        if len(of_conda) == 1:
            yield of_conda[0]
        projects = [
            name
            for name in repository.entries("")
            if not repository.is_aside(name) and repository.is_file(f"{name}/README.md")
            if project_folder.candidates_in(self._folder / name)
        ]
        if (
            projects[1:]
            and self.entry_points
            and all(x.path.partition("/")[0] in projects for x in self.entry_points)
        ):
            raise BadInput(
                f"{self._folder.resolve().name} holds several projects: {join_names(projects, 20)}",
                hint="run envfix in the folder of the one that you want",
            )
        for entry in self.entry_points[:1]:
            for level in range(1, entry.path.count("/") + 1):
                folder = joined(entry.path, "../" * level)
                for path in project_folder.candidates_in(self._folder / folder):
                    if path.suffix not in (".py", ".cfg") and not project_folder.is_aside(
                        path.name
                    ):
                        yield str(path.relative_to(self._folder))

    def inferred(
        self, declared: Project, options: ReadOptions, *, installs_itself: bool
    ) -> dict[str, str]:
        """As the settings hold them: each line, with where it came from."""
        installs = self._installs
        if installs_itself:
            installs = replace(installs, folders={x: y for x, y in installs.folders.items() if x})
        lines = InferredLines(
            self._db, self._instructions, installs, declared, offline=options.offline
        )
        found = lines.of(self.entry_points, installs_itself=installs_itself)
        found.pop("torch", None)  # every environment has it
        notice = f"Entry points: {join_names((each.path for each in self.entry_points), 6)}."
        if line := _smoke_line(self._repository, self.entry_points):
            notice += f" They are read, and not run. `up --smoke {shell_quoted(line)}` runs one."
        options.progress.notice(notice)
        if found:
            options.progress.notice(
                f"Inferred from the README and the code: {join_names(found, 30)}"
            )
        return found


def _is_at_the_top(path: str) -> bool:
    return re.fullmatch(r"((requirements|conda|envs?|environments?)/)?[^/]+", path) is not None


def _smoke_line(repository: Repository, entries: Sequence[EntryPoint]) -> str | None:
    for entry in entries:
        code = repository.code(entry.path)
        is_a_script = entry.path.endswith(".py") and entry.start == entry.path.rpartition("/")[0]
        if is_a_script and re.search(r"parse_\w*args|hydra\.main|click\.", code):
            return f"python {shell_quoted(entry.path)} --help"
    return None
