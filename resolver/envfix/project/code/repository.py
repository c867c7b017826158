"""The files of a repository, each read once."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import translate
from functools import cached_property
from pathlib import Path

from envfix.base.errors import BadInput
from envfix.base.files import read_input
from envfix.project.code.statements import ImportStatement, imports_in, without_strings

_MOST_FOLDERS = 10_000
_MOST_ENTRIES = 10_000  # of one folder, which may hold millions of images
_MOST_BYTES = 64 << 20  # of the source that no entry point reaches
_LARGEST_FILE = 4 << 20
_LARGEST_NOTEBOOK = 32 << 20
_CODE = (".py", ".ipynb", ".pyx", ".so")
_NEVER_ENTERED = ("site-packages", "node_modules", "__pycache__", "wandb", "envfix-saved")


class Repository:
    """Paths are texts, relative to `root`, which itself is the empty one.

    `not_source` are shell-style patterns for the names of tests, docs and the like.
    """

    def __init__(self, root: Path, not_source: Sequence[str]) -> None:
        self.root = root
        self._not_source = re.compile("|".join(map(translate, not_source)) or "(?!)", re.IGNORECASE)
        self._code: dict[str, str] = {}
        self._imports: dict[str, list[ImportStatement]] = {}
        self._mentions: dict[tuple[str, tuple[str, ...]], bool] = {}
        self._entries: dict[str, dict[str, bool]] = {}

    def entries(self, folder: str) -> dict[str, bool]:
        """Each name, and whether it is a folder."""
        if folder not in self._entries:
            found = {}
            with contextlib.suppress(OSError), os.scandir(f"{self.root}/{folder}") as entries:
                for entry in itertools.islice(entries, _MOST_ENTRIES):
                    is_folder = os.path.isdir(entry)
                    if entry.name.isprintable() and (is_folder or os.path.isfile(entry)):
                        found[entry.name] = is_folder
            self._entries[folder] = dict(sorted(found.items()))
        return self._entries[folder]

    def is_file(self, path: str) -> bool:
        return _is_inside(path) and os.path.isfile(f"{self.root}/{path}")

    def is_folder(self, path: str) -> bool:
        return _is_inside(path) and os.path.isdir(f"{self.root}/{path}")

    def is_installable(self, folder: str) -> bool:
        has_table = "[build-system]" in self.text(joined(folder, "pyproject.toml"))
        return has_table or self.is_file(joined(folder, "setup.py"))

    @cached_property
    def files(self) -> list[str]:
        """Those with code, the outermost first. Environments are passed over."""
        files: list[str] = []
        folders = [""]
        for folder in itertools.islice(folders, _MOST_FOLDERS):
            entries = self.entries(folder)
            if "conda-meta" in entries or "pyvenv.cfg" in entries:
                continue
            for name, is_folder in entries.items():
                is_open = is_folder and name[0] != "." and name not in _NEVER_ENTERED
                if not is_folder and name.endswith(_CODE):
                    files.append(joined(folder, name))
                elif is_open and not os.path.islink(f"{self.root}/{folder}/{name}"):
                    folders.append(joined(folder, name))
        return files

    @cached_property
    def sources(self) -> list[str]:
        """The project's own scripts, modules and notebooks, up to a total size."""
        found, size = [], 0
        for path in self.files:
            if path.endswith((".py", ".ipynb")) and not self.is_aside(path):
                size += min(self._size(path), _LARGEST_FILE)
                if size > _MOST_BYTES:
                    break
                found.append(path)
        return found

    @cached_property
    def holders(self) -> dict[str, list[str]]:
        """The folders that have a module or a package, under its name."""
        found: dict[str, dict[str, None]] = {}
        for path in self.files:
            parts = path.split("/")
            for depth, part in enumerate(parts):
                found.setdefault(part.partition(".")[0], {})["/".join(parts[:depth])] = None
        return {name: list(folders) for name, folders in found.items()}

    @cached_property
    def empty_submodules(self) -> list[str]:
        paths = re.findall(r"^\s*path *= *(\S+)", self.text(".gitmodules"), re.MULTILINE)
        return [each for each in paths if _is_inside(each) and not self.entries(each)]

    def is_aside(self, path: str) -> bool:
        return any(map(self._not_source.match, path.split("/")))

    def never_mentions(self, words: Collection[str]) -> bool:
        """Whether the project has source, and none of these words is in it."""
        texts = map(self.text, self.sources)
        return bool(self.sources) and not any(word in text for text in texts for word in words)

    def text(self, path: str) -> str:
        """Empty for what cannot be read. Of a notebook, its cells of code."""
        is_notebook = path.endswith(".ipynb")
        if not 0 < self._size(path) <= (_LARGEST_NOTEBOOK if is_notebook else _LARGEST_FILE):
            return ""
        try:
            text = read_input(self.root / path, "file")
            return "\n".join(_code_cells(json.loads(text))) if is_notebook else text
        except (BadInput, ValueError, LookupError, TypeError, RecursionError):
            return ""

    def code(self, path: str) -> str:
        """Without comments and strings."""
        if path not in self._code:
            self._code[path] = without_strings(self.text(path))
        return self._code[path]

    def imports(self, path: str) -> list[ImportStatement]:
        if path not in self._imports:
            self._imports[path] = list(imports_in(self.code(path)))
        return self._imports[path]

    def mentions(self, path: str, words: tuple[str, ...]) -> bool:
        if (path, words) not in self._mentions:
            self._mentions[path, words] = any(word in self.code(path) for word in words)
        return self._mentions[path, words]

    def files_along(self, folder: str, parts: Sequence[str]) -> tuple[list[str], bool]:
        """The files that importing a dotted name from `folder` runs, and whether all is there."""
        files = []
        for part in parts:
            entries, inner = self.entries(folder), f"{folder}/{part}".lstrip("/")
            if entries.get(part) and "__init__.py" in self.entries(inner):
                files.append(f"{inner}/__init__.py")
            elif f"{part}.py" in entries:
                return [*files, f"{inner}.py"], True
            elif not entries.get(part):
                compiled = (x for x in entries if x.endswith((".so", ".pyc")))
                return files, any(each.partition(".")[0] == part for each in compiled)
            folder = inner
        return files, True

    def _size(self, path: str) -> int:
        try:
            return os.stat(f"{self.root}/{path}").st_size
        except (OSError, ValueError):
            return 0


def joined(folder: str, path: str) -> str:
    found = os.path.normpath(os.path.join(folder, path))
    return "" if found == "." else found


def _is_inside(path: str) -> bool:
    return not f"{path}/".startswith(("/", "../")) or not path


def _code_cells(notebook: dict[str, list[dict[str, str]]]) -> Iterator[str]:
    return ("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code")
