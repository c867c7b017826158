"""Follows an entry point's imports through the project's own modules, in Python's order."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from envfix.project.code.entry_points import EntryPoint
from envfix.project.code.instructions import Instructions
from envfix.project.code.repository import Repository, joined
from envfix.project.code.statements import ImportStatement

_NEVER_TRIED = ("__future__", "__main__", "antigravity", "this")
_CHANGES_THE_PATH = ("sys.path", "path.insert(", "addsitedir", "setup_root(")
_MAKES_UP_MODULES = ("__path__", "sys.modules", "sys.meta_path")
_MAKES_UP_NAMES = (
    "import *",
    "import*",
    "__getattr__",
    "globals()",
    "locals()",
    "setattr(",
    "exec(",
)
_ABSOLUTE_PATH = re.compile(r"""\((?:\d, *)?["'](/[^"']*)["']\)""")
_PUT_INTO_MODULES = re.compile(r"""sys\.modules\[["'](\w+)["']\] *=[^=]""")
_IMPORTS_BY_NAME = ("import_module", "__import__(", "instantiate(")


@dataclass(frozen=True)
class SourceImport:
    target: str  # MODULE or MODULE:NAME
    where: str  # FILE:LINE

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def top_level(self) -> str:
        return self.module.partition(".")[0]


@dataclass
class Reach:
    """What happens when an entry point starts."""

    entry: EntryPoint
    files: dict[str, None] = field(default_factory=dict)  # the project's own
    imports: dict[str, SourceImport] = field(default_factory=dict)  # of other packages, in order
    missing: dict[str, SourceImport] = field(default_factory=dict)  # own modules that are nowhere
    relative_import: str | None = None  # where one stands in a file that is started as a script
    # Folders that hold modules which it imports, and are not on its search path.
    off_the_path: dict[str, SourceImport] = field(default_factory=dict)


@dataclass(frozen=True)
class Outside:
    """What is known of the modules that are not the project's."""

    is_provided: Callable[[str], bool]  # by an environment, or by the project's requirements
    is_known: Callable[[str], bool]  # as a public package's
    editable: Collection[str] = ()  # the repository's folders that are installed


def follow(instructions: Instructions, entry: EntryPoint, outside: Outside) -> Reach:
    return _Follower(instructions, entry, outside).run()


def later_imports(
    repository: Repository, reaches: Collection[Reach], outside: Outside
) -> Iterator[tuple[SourceImport, bool]]:
    """The imports of other packages that no start needs, and whether the work is likely to.

    It is where an entry point's own function imports, and where modules are loaded by name.
    """
    reached = {path for reach in reaches for path in reach.files}
    entries = {reach.entry.path for reach in reaches}
    by_name = any(repository.mentions(path, _IMPORTS_BY_NAME) for path in reached)
    packages = {path.partition("/")[0] for path in reached - entries if "/" in path}
    told = set()
    for path in dict.fromkeys([*sorted(entries), *repository.sources]):
        is_loaded = by_name and path.partition("/")[0] in packages
        for statement in repository.imports(path):
            top = statement.module.partition(".")[0]
            is_late = statement.inside - {"main"} == {"function"} and path in entries
            if not top or top in _NEVER_TRIED or (statement.inside - {"main"} and not is_late):
                continue
            is_likely = is_late or (is_loaded and not statement.inside)
            if (statement.module, statement.names, is_likely) in told:
                continue
            holders = repository.holders.get(top, ())
            is_beside = {"", "src", path.rpartition("/")[0]}.intersection(holders)
            is_public = outside.is_provided(top) or outside.is_known(statement.module)
            if not is_beside and (is_public or not holders):
                told.add((statement.module, statement.names, is_likely))
                yield from ((each, is_likely) for each in _imports_of(statement, path))


def _imports_of(statement: ImportStatement, path: str) -> Iterator[SourceImport]:
    return (SourceImport(target, f"{path}:{statement.line}") for target in statement.targets)


class _Follower:
    def __init__(self, instructions: Instructions, entry: EntryPoint, outside: Outside) -> None:
        repository = self._repository = instructions.repository
        self._entry, self._outside = entry, outside
        self._reach = Reach(entry)
        self._done: set[tuple[str, tuple[str, ...]]] = set()  # a second time, they load nothing
        self._made_up: set[str] = set()  # modules that the code puts into sys.modules itself
        # Folders that a variable or the code itself may put on the path.
        self._likely_path = dict.fromkeys(instructions.python_path)
        self._is_path_unknown = bool(self._likely_path)
        if not entry.is_told and not repository.is_installable(""):
            self._likely_path[""] = None  # it may be meant for `python -m`
        self._installed = [x for each in outside.editable for x in (each, joined(each, "src"))]

    def run(self) -> Reach:
        """A chain of imports can be longer than Python lets a function call itself."""
        entry = self._entry
        packages = entry.path.removeprefix(entry.start).strip("/").split("/")[:-1]
        waiting = [iter([*self._repository.files_along(entry.start, packages)[0], entry.path])]
        while waiting:
            path = next(waiting[-1], None)
            if path is None:
                waiting.pop()
            elif path not in self._reach.files:
                self._reach.files[path] = None
                waiting.append(self._imported_by(path))
        return self._reach

    def _imported_by(self, path: str) -> Iterator[str]:
        """The project's own files. Other imports are noted when their turn comes."""
        if self._repository.mentions(path, _CHANGES_THE_PATH):
            self._widen_path(path)
        if self._repository.mentions(path, _MAKES_UP_MODULES):
            self._made_up.update(_PUT_INTO_MODULES.findall(self._repository.text(path)))
        runs = {"main"} if path == self._entry.path else set()
        for statement in self._repository.imports(path):
            said = (statement.module, statement.names)
            if not statement.inside <= runs or said in self._done:
                continue
            if not statement.module.startswith("."):
                self._done.add(said)
            name = statement.module.lstrip(".")
            parts, level = name.split(".") if name else [], len(statement.module) - len(name)
            if level and path == self._entry.path and self._entry.is_told:
                self._reach.relative_import = (
                    self._reach.relative_import or f"{path}:{statement.line}"
                )
            if level:
                folder: str | None = joined(path, "../" * level)
            else:
                folder = self._holder_of(parts, statement, path)
            if folder is not None:
                yield from self._own_files(folder, parts, statement, path)
            elif parts[0] not in (*_NEVER_TRIED, *self._made_up):
                for each in _imports_of(statement, path):
                    self._reach.imports.setdefault(each.target, each)

    def _widen_path(self, path: str) -> None:
        """The code is not run, so any folder counts that is above it or that it names."""
        lines = re.findall(r"^[^#\n]*sys\.path.*", self._repository.text(path), re.MULTILINE)
        fixed = [found[1] for found in map(_ABSOLUTE_PATH.search, lines) if found]
        if lines and len(fixed) == len(lines) and not any(map(os.path.isdir, fixed)):
            return  # they are of the author's machine
        self._is_path_unknown = True
        above = [joined(path, "../" * level) for level in range(1, path.count("/") + 2)]
        words = re.findall(r"""["']([\w./-]+)["']""", self._repository.text(path))
        named = (joined(folder, word.strip("/")) for word in words for folder in above)
        self._likely_path |= dict.fromkeys([*filter(self._repository.is_folder, named), *above])

    def _holder_of(self, parts: list[str], statement: ImportStatement, path: str) -> str | None:
        """The folder in which Python would find the module. None if it is not the project's."""
        repository, outside, top = self._repository, self._outside, parts[0]
        holders = repository.holders.get(top, ())
        is_public = outside.is_provided(top) or outside.is_known(statement.module)
        wanted = [*parts, *statement.names[:1]]
        fitting = [
            folder
            for folder in holders
            # A folder without __init__.py is no rival to a package of its name.
            if self._repository.files_along(folder, wanted)[0] or not is_public
        ]
        # Where two folders have the name, the one that has the whole module is meant.
        fitting.sort(key=lambda folder: not self._repository.files_along(folder, parts)[1])
        if top in sys.stdlib_module_names:
            is_own = (
                self._entry.start in fitting
                and self._repository.files_along(self._entry.start, [top])[0]
            )
            return self._entry.start if is_own else None
        on_path = [self._entry.start, *self._likely_path, *self._installed]
        whole = [x for x in on_path if x in fitting and self._repository.files_along(x, parts)[1]]
        if found := whole or [each for each in on_path if each in fitting]:
            return found[0]
        if outside.is_provided(top):
            return None
        for folder in fitting:
            is_bundled = repository.is_installable(re.sub("(^|/)src$", "", folder))
            if self._is_path_unknown and not (is_public or is_bundled):
                return folder
            is_near = not (is_public or repository.is_aside(folder))
            if is_bundled or not folder or (is_near and repository.files_along(folder, wanted)[0]):
                where = SourceImport(top, f"{path}:{statement.line}")
                self._reach.off_the_path.setdefault(folder, where)
                return folder
        return None

    def _own_files(
        self, folder: str, parts: list[str], statement: ImportStatement, path: str
    ) -> Iterator[str]:
        repository, where = self._repository, f"{path}:{statement.line}"
        files, is_whole = self._repository.files_along(folder, parts)
        package = joined(folder, "/".join(parts))
        if not parts and repository.is_file(joined(package, "__init__.py")):
            files = [joined(package, "__init__.py")]
        yield from files
        if any(repository.mentions(each, _MAKES_UP_MODULES) for each in files):
            return
        if not is_whole:
            self._reach.missing.setdefault(statement.module, SourceImport(statement.module, where))
            return
        is_package = repository.is_folder(package) and f"{package}.py" not in files
        if not is_package and f"{package}.py" not in files:  # it is compiled
            return
        init = joined(package, "__init__.py") if is_package else f"{package}.py"
        for name in filter(str.isidentifier, statement.names):
            inner, is_there = repository.files_along(package, [name]) if is_package else ([], False)
            yield from inner
            if is_there or name.startswith("__"):
                continue
            is_defined = repository.code(init).count(name) > (path == init)
            if not (is_defined or repository.mentions(init, _MAKES_UP_NAMES)):
                target = f"{statement.module}:{name}"
                self._reach.missing.setdefault(target, SourceImport(target, where))
