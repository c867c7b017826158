"""The imports in a project's source, read without running it."""

import ast
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from envfix.knowledge.database import Database

_MOST_FOLDERS = 5000
_MOST_FILES = 2000
_MOST_BYTES = 16 << 20
_LARGEST_FILE = 1 << 20
_CODE = (".py", ".pyx", ".so")
_CATCHES = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_NEVER_TRIED = ("__future__", "__main__", "antigravity", "this")


@dataclass(frozen=True)
class Use:
    target: str  # MODULE or MODULE:NAME
    where: str  # FILE:LINE
    is_deferred: bool  # it is in a function, as the import of an optional package often is

    @property
    def top_level(self) -> str:
        return self.target.partition(":")[0].partition(".")[0]


def root_of(file: Path) -> Path | None:
    """The project that a file of requirements belongs to. A home folder is none."""
    folder, too_wide = file.parent.resolve(), (Path.home().resolve(), Path("/"))
    for each in (folder, *folder.parents):
        if each in too_wide:
            break
        if (each / ".git").exists():
            return each
    return None if folder in too_wide else folder


def never_mentions(db: Database, root: Path, words: Collection[str]) -> bool:
    """Whether the project has source, and none of these words is in it."""
    files = _walk(db, root)[0]
    return bool(files) and not any(
        word.encode() in text for text in map(_bytes, files) for word in words
    )


def foreign_uses(db: Database, root: Path, installed: Collection[str]) -> list[Use]:
    """The first use of each thing that is not the project's own.

    `installed` are the top-level modules of other people's packages. Projects add their folders to
    sys.path, so any other name counts as their own if a file or folder anywhere has it.
    """
    files, names_in = _walk(db, root)
    anywhere = set().union(*names_in.values()).difference(installed)
    uses: dict[str, Use] = {}
    for path in files:
        beside = (names_in.get(folder, ()) for folder in (root, root / "src", path.parent))
        own = anywhere.union(_NEVER_TRIED, *beside)
        for use in uses_in(_bytes(path), str(path.relative_to(root))):
            earlier = uses.get(use.target)
            is_news = earlier is None or (earlier.is_deferred and not use.is_deferred)
            if is_news and use.top_level not in own:
                uses[use.target] = use
    return list(uses.values())


def _walk(db: Database, root: Path) -> tuple[list[Path], dict[Path, set[str]]]:
    """The files to read, the outermost first, and the names of modules in each folder."""
    files: list[Path] = []
    names_in: dict[Path, set[str]] = {}
    waiting, size = [(root, True)], 0
    while waiting and len(names_in) < _MOST_FOLDERS:
        folder, is_source = waiting.pop(0)
        entries = _entries(folder)
        if any(entry.name in ("conda-meta", "pyvenv.cfg") for entry in entries):
            continue
        names = names_in[folder] = set()
        for entry in entries:
            counts = is_source and not _is_not_source(db, entry.name)
            if os.path.isdir(entry) and entry.name not in ("site-packages", "node_modules"):
                if not entry.is_symlink():
                    waiting.append((Path(entry), counts))
                if entry.name != "wandb":  # its logs, which it writes beside the project
                    names.add(entry.name)
            elif entry.name.endswith(_CODE) and os.path.isfile(entry):
                names.add(entry.name.partition(".")[0])
                length = entry.stat().st_size
                fits = length <= min(_LARGEST_FILE, _MOST_BYTES - size) and len(files) < _MOST_FILES
                if counts and fits and entry.name.endswith(".py"):
                    files.append(Path(entry))
                    size += length
    return files, names_in


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Not all of a folder of data, which may hold millions."""
    try:
        with os.scandir(folder) as entries:
            first = [entry for _, entry in zip(range(_MOST_FILES), entries, strict=False)]
    except OSError:
        return []
    return sorted((each for each in first if each.name[0] != "."), key=lambda each: each.name)


def _is_not_source(db: Database, name: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in db.imports.not_source)


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def uses_in(source: bytes, name: str) -> list[Use]:
    """The imports that the file does not guard. One that is not Python 3 has none."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of old escapes in strings
            return list(_uses(ast.parse(source).body, name, is_deferred=False))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _uses(body: Sequence[ast.stmt], name: str, *, is_deferred: bool) -> Iterator[Use]:
    for node in body:
        targets = []
        if isinstance(node, ast.Import):
            targets = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            targets = [f"{node.module}:{alias.name}".removesuffix(":*") for alias in node.names]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _uses(node.body, name, is_deferred=True)
        elif _always_runs(node):
            yield from _uses(getattr(node, "body", ()), name, is_deferred=is_deferred)
        for target in targets:
            yield Use(target, f"{name}:{node.lineno}", is_deferred)


def _always_runs(node: ast.stmt) -> bool:
    """Whether its body runs, and fails with an import that fails. Most `if`s choose by version."""
    if isinstance(node, ast.If):
        return ast.unparse(node.test) == "__name__ == '__main__'"
    if isinstance(node, ast.Try):
        return not any(each.type is None or _catches(each.type) for each in node.handlers)
    if isinstance(node, ast.With):
        return not any(_catches(item.context_expr) for item in node.items)
    return isinstance(node, ast.ClassDef)


def _catches(node: ast.expr) -> bool:
    return any(isinstance(each, ast.Name) and each.id in _CATCHES for each in ast.walk(node))
