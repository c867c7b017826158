"""The programs by which a project is started."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envfix.project.code.instructions import Instructions, ShellCommand
from envfix.project.code.repository import Repository, joined

_MOST = 20
_MAIN = re.compile(r"((tools|scripts|src|code)/)?(train|main)\.py")
_TRAINS = re.compile(r"([^/]+/){0,2}(\w+_)?((pre)?train|main|finetune|run)([-_]\w+)?\.py")
_CONSOLE_SCRIPT = re.compile(r"""^[\s"'\[]*[\w-]+["']? *= *["']?([\w.]+):\w+["',\]\s]*$""", re.M)
_OF_A_PROJECT = re.compile(r"\.git$|readme|requirements|setup\.|pyproject|env", re.IGNORECASE)
_NO_PROGRAM = re.compile(
    r"(^|/)(setup|conftest|noxfile|hubconf|__init__)\.py$|(^|/)(tests?|configs?)/"
)


@dataclass(frozen=True)
class EntryPoint:
    path: str
    start: str  # the folder that leads Python's search path
    is_told: bool = False  # the README starts it, and as a script


def entry_points_of(
    instructions: Instructions, chosen: Sequence[str] | None = None
) -> list[EntryPoint]:
    """The README's commands, console scripts and training scripts, unless files are `chosen`."""
    repository = instructions.repository
    guides = instructions.documents[1:]  # these cover every tool that the project has
    told = [
        each
        for command in instructions.told
        for each in _started_by(command, instructions)
        if command.file not in guides or _TRAINS.fullmatch(each.path)
    ]
    if chosen is not None:
        known = {each.path: each for each in reversed(told)}
        return [known.get(joined("", path)) or _script(joined("", path)) for path in chosen]
    sources = [each for each in repository.sources if not _NO_PROGRAM.search(each)]
    # Where the README starts a script, its way of doing so counts.
    main = [each for each in told if _TRAINS.fullmatch(each.path)]
    main += map(_script, filter(_MAIN.fullmatch, sources))
    found = [*main, *told, *_console_scripts(repository)]
    if not any(_TRAINS.fullmatch(each.path) for each in found):
        found += _outermost(repository, [x for x in sources if _TRAINS.fullmatch(x)])
    found = found or list(_of_a_project_without_any(repository, sources))
    unique: dict[str, EntryPoint] = {}
    for each in found:
        unique.setdefault(each.path, each)
    return list(unique.values())[:_MOST]


def _script(path: str, *, is_told: bool = False) -> EntryPoint:
    return EntryPoint(path, path.rpartition("/")[0], is_told)


def _started_by(command: ShellCommand, instructions: Instructions) -> Iterator[EntryPoint]:
    repository, words = instructions.repository, command.words
    for before, word in zip(("", *words), words, strict=False):
        if word.endswith(".sh"):  # which is read by itself
            return
        if word.endswith(".py"):  # the first is the program, and any other its configuration
            path = instructions.file_named(word, command)
            is_argument = before.startswith("--") and re.search("config|cfg", before)
            is_mentioned = not before and not word.startswith("./")  # in prose
            if path and not (is_argument or is_mentioned) and not _NO_PROGRAM.search(path):
                yield _script(path, is_told=True)
            return
        if before == "-m":
            for folder in (command.folder, "", "src"):
                if path := _file_of(repository, folder, word):
                    yield EntryPoint(path, folder)
                    return


def _file_of(repository: Repository, folder: str, module: str) -> str | None:
    stem = joined(folder, module.replace(".", "/"))
    paths = (f"{stem}.py", f"{stem}/__main__.py", f"{stem}/__init__.py")
    return next(filter(repository.is_file, paths), None)


def _console_scripts(repository: Repository) -> Iterator[EntryPoint]:
    for name in ("pyproject.toml", "setup.py", "setup.cfg"):
        text = repository.text(name)
        lists = re.findall(r"(?:\.scripts\]|console_scripts).*?(?:\n\[|\]|\n\n|\Z)", text, re.S)
        for module in _CONSOLE_SCRIPT.findall("\n".join(lists).replace("[", "\n")):
            for folder in ("", "src"):
                if path := _file_of(repository, folder, module):
                    yield EntryPoint(path, folder)


def _outermost(repository: Repository, paths: Sequence[str]) -> list[EntryPoint]:
    """Not those of another repository below this folder, or below one that is no project."""
    is_a_project = any(map(_OF_A_PROJECT.match, repository.entries("")))
    own = [x for x in paths if not (repository.root / x.partition("/")[0] / ".git").exists()]
    own = [each for each in own if is_a_project or "/" not in each]
    return [_script(path) for path in own if path.count("/") == own[0].count("/")]


def _of_a_project_without_any(
    repository: Repository, sources: Sequence[str]
) -> Iterator[EntryPoint]:
    """Its scripts or notebooks, or else the packages of a library."""
    for pattern in (r"[^/]+\.py", r"[^/]+\.ipynb", r"scripts/[^/]+\.py"):
        if paths := [each for each in sources if re.fullmatch(pattern, each)]:
            yield from map(_script, paths)
            return
    for path in repository.sources:
        if package := re.fullmatch(r"(?:(src)/)?\w+/__init__\.py", path):
            yield EntryPoint(path, package[1] or "")
