"""Finds installed modules, and reads their imports from their source without running it."""

import contextlib
import mmap
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from envfix.environment.search_path import PathOrigin, Place
from envfix.project.code.statements import ImportStatement, imports_in, without_strings

_DEFINITION = re.compile(r"\n(?:def|class) ")
_COMPILED_MODULE = re.compile(r"\.(?:cpython-[\w-]+|abi3)\.so$")
# With these, a package's modules may come from somewhere else than its folder.
_OWN_SEARCH = (r"__path__ *(?:\+?=|\.|\[.*\] *=)", r"sys\.meta_path", "declare_namespace")
_STAR_IMPORT = re.compile(r"from +([\w.]+)[ \\\n]+import *\*")
# With these a module may get names that its source does not spell out. Each pattern begins with
# plain text, which makes the search many times as quick as that for one joined pattern.
_COMPUTES_NAMES = (
    r"__getattr__(?<!\.__getattr__)(?!\(\s*(?:self|cls)\b)",
    r"globals\(\)",
    r"locals\(\)",
    r"vars\(\)",
    r"exec\(",
    r"modules(?:\[|\.get\(|\.setdefault\(|\.update\()",
    r"global_enum",
    r"\._convert_?\(",
    r"__package__",
    r"torch\._C\b",  # it adds names to the modules that call it
    r"__name__(?<!\.__name__)(?<!ogger\(__name__)(?! *==)",
)
# basicsr and the projects made from its template import each file of a folder that has some ending.
_FOLDER_IMPORT = re.compile(
    r"\n(\w+) = \[[^\n]* for v in scandir\(\w+\) if v\.endswith\('(?P<ending>\w+\.py)'\)\]"
    r"(?:\n#.*)*"
    r"\n\w+ = \[importlib\.import_module\(f'(?P<package>[\w.]+)\.{(\w+)}'\) for \4 in \1\]"
)


@dataclass(frozen=True, eq=False)
class SourceModule:
    name: str
    path: str
    text: str

    @cached_property
    def folder(self) -> str | None:
        """Of a package."""
        folder, file = os.path.split(self.path)
        return folder if file == "__init__.py" else None

    @cached_property
    def has_own_search(self) -> bool:
        return any(re.search(pattern, self.text) for pattern in _OWN_SEARCH)

    @cached_property
    def computes_names(self) -> bool:
        return any(re.search(pattern, self.text) for pattern in _COMPUTES_NAMES)

    @cached_property
    def star_imports(self) -> list[str]:
        """The modules of all its `from MODULE import *`, whether they run or not."""
        return [self.absolute(origin) for origin in _STAR_IMPORT.findall(self.text)]

    def before(self, line: int) -> "SourceModule":
        return replace(self, text="\n".join(self.text.split("\n", line)[: line - 1]))

    def absolute(self, origin: str) -> str:
        """The name of the module in `from ORIGIN import`."""
        rest = origin.lstrip(".")
        if rest == origin:
            return origin
        parts = self.name.split(".") + (["__init__"] if self.folder else [])
        package = parts[: len(rest) - len(origin)]
        return ".".join(filter(None, [*package, rest])) if package else ""

    def imports(self) -> Iterator[ImportStatement]:
        """Those at the left margin, which always run, and those in a `try` outside functions."""
        last = max(self.text.rfind(start) for start in ("\nimport ", "\nfrom ", "\ntry:"))
        end = _DEFINITION.search(self.text, last + 1)
        head = self.text[: end.start()] if end else self.text
        for statement in imports_in(without_strings(head)):
            if not statement.inside or (
                statement.is_guarded and "function" not in statement.inside
            ):
                yield replace(statement, module=self.absolute(statement.module))


def state_of(path: str) -> list[int]:
    """It changes when a file is written or replaced, and when a folder gains or loses one."""
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode]


class SourceTree:
    """An environment's modules. Each file and folder is read once, and its state is noted."""

    def __init__(self, places: Sequence[Place], standard_library: Collection[str]) -> None:
        self.states: dict[str, list[int]] = {}
        self._places, self._standard_library = places, standard_library
        self._texts: dict[str, str | None] = {}
        self._listings: dict[str, dict[str, list[str]] | None] = {}
        self._modules: dict[str, SourceModule | None] = {}
        self._imports: dict[SourceModule, list[ImportStatement]] = {}

    def module(self, name: str) -> SourceModule | None:
        """None unless it is sure that Python would run this source for it."""
        if name not in self._modules:
            path = self._path(name)
            text = self.text(path) if path else None
            found = SourceModule(name, path, text) if path and text is not None else None
            self._modules[name] = found
        return self._modules[name]

    def imports(self, module: SourceModule) -> list[ImportStatement]:
        if module not in self._imports:
            found = self._imports[module] = list(module.imports())
            scan = module.folder and "scandir" in module.text and _FOLDER_IMPORT.search(module.text)
            if scan and module.folder and scan["package"] == module.name:
                line = module.text.count("\n", 0, scan.end()) + 1
                for stem, entries in (self._listing(module.folder) or {}).items():
                    if any(entry.endswith(scan["ending"]) for entry in entries):
                        found.append(ImportStatement(f"{module.name}.{stem}", (), line))
        return self._imports[module]

    def may_hold(self, package: SourceModule, name: str) -> bool:
        """Whether its folder may have a submodule of this name."""
        if package.folder is None:
            return False
        listing = self._listing(package.folder)
        return listing is None or name in listing or package.has_own_search

    def files_of(self, top_level: str, ending: str = ".py") -> list[str]:
        """The files of a package, the outermost first."""
        module = self.module(top_level)
        if module is None or module.folder is None:
            return [module.path] if module else []
        files: list[str] = []
        folders = [module.folder]
        for folder in folders:
            for stem, entries in (self._listing(folder) or {}).items():
                path = f"{folder}/{stem}"
                files += (f"{folder}/{entry}" for entry in entries if entry.endswith(ending))
                if stem in entries and stem != "__pycache__" and not os.path.islink(path):
                    folders.append(path)
        return files

    def is_in_compiled_module(self, top_level: str, word: str) -> bool:
        for path in filter(_COMPILED_MODULE.search, self.files_of(top_level, ".so")):
            with contextlib.suppress(OSError, ValueError), open(path, "rb") as stream:
                content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                if content.find(word.encode() + b"\0") >= 0:
                    return True
        return False

    def start_up_files(self) -> Iterator[str]:
        """What Python may run before any import: .pth files, and the modules that they name."""
        names = {"sitecustomize", "usercustomize"}
        listings = {
            each.folder: self._listing(os.fspath(each.folder)) or {} for each in self._places
        }
        for folder, listing in listings.items():
            for entry in (entry for entries in listing.values() for entry in entries):
                if entry.endswith(".pth"):
                    yield f"{folder}/{entry}"
                    text = self.text(f"{folder}/{entry}") or ""
                    names.update(re.findall(r"import[_ (\"']+(\w+)", text))
        for name in names:
            yield from self.files_of(name)
            yield from (f"{folder}/{name}.py" for folder in listings)

    def text(self, path: str) -> str | None:
        if path not in self._texts:
            self.states[path] = state_of(path)
            self._texts[path] = None
            with contextlib.suppress(OSError):
                self._texts[path] = Path(path).read_text("utf-8", errors="replace")
        return self._texts[path]

    def _path(self, name: str) -> str | None:
        parent, _, stem = name.rpartition(".")
        if parent:
            package = self.module(parent)
            folder = package.folder if package and not package.has_own_search else None
        else:
            folder = None if name in self._standard_library else self._site_of(name)
        entries = (self._listing(folder) or {}).get(stem) if folder else None
        if entries and any(entry.endswith(".so") for entry in entries):
            return None
        if entries and stem in entries:
            inits = (self._listing(f"{folder}/{stem}") or {}).get("__init__", [])
            is_source = "__init__.py" in inits and not any(each.endswith(".so") for each in inits)
            return f"{folder}/{stem}/__init__.py" if is_source else None
        return f"{folder}/{stem}.py" if entries and f"{stem}.py" in entries else None

    def _site_of(self, name: str) -> str | None:
        """None for a module from outside the environment, whose owner is not known."""
        for place in self._places:
            listing = self._listing(os.fspath(place.folder))
            if listing is None and os.path.exists(place.folder):  # an archive may hold anything
                return None
            if listing and name in listing:
                return os.fspath(place.folder) if place.source is PathOrigin.OWN else None
        return None

    def _listing(self, folder: str) -> dict[str, list[str]] | None:
        """Its entries, under their names up to the first dot. None if it cannot be read."""
        if folder not in self._listings:
            self.states[folder] = state_of(folder)
            listing: dict[str, list[str]] = {}
            try:
                for entry in sorted(os.listdir(folder)):
                    listing.setdefault(entry.partition(".")[0], []).append(entry)
                self._listings[folder] = listing
            except OSError:
                self._listings[folder] = None
        return self._listings[folder]
