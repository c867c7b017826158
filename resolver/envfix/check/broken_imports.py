"""Imports between installed packages that are sure to fail. Any doubt means silence."""

import functools
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from envfix.base.parse_cache import cached
from envfix.check import module_source
from envfix.check.module_source import SourceModule, SourceTree, state_of
from envfix.environment.survey import Survey
from envfix.knowledge.database import Database
from envfix.knowledge.translations import among
from envfix.packages.names import TORCH
from envfix.packages.stack import normalised
from envfix.project.code import statements
from envfix.project.code.statements import ImportStatement

_DEEPEST = 200
_CACHE_SLOTS = 16

# The lazy packages of Hugging Face look names up in tables, so their source spells each one out.
_LAZY = ("sys.modules[__name__] = _LazyModule(", "submod_attrs=_SUBMOD_ATTRS")
# The exception: transformers 5 answers for any name that has certain endings.
_AFFIX = re.compile(r"""name\.(?:starts|ends)with\(\(?["'](\w{4,})""")
_REGISTERS_MODULES = re.compile(
    r"sys\.(?:modules(?:\[(?!__name__\] = _LazyModule).*\] *=[^=]|\.setdefault|\.update)|meta_path)"
)
_SETS_ATTRIBUTES = re.compile(r"setattr\(|__dict__|vars\(|patch")
_PUTS_FOLDER_FIRST = re.compile(r"sys\.path(?:\.insert|\[.*\] *=| *=[^=])")


def broken_imports(db: Database, survey: Survey) -> list[str]:
    """A line of evidence for the first failure of each package that a user would import."""

    def search() -> dict[str, Any]:
        removed = (name for names in db.imports.removed_from_python.values() for name in names)
        tree = SourceTree(survey.places, {*sys.stdlib_module_names, *removed})
        walk = _Walk(survey, tree)
        lines = filter(None, map(walk.first_failure, _starting_points(db, survey)))
        return {"lines": list(dict.fromkeys(lines)), "states": tree.states}

    def is_current(kept: dict[str, Any]) -> bool:
        return all(state_of(path) == state for path, state in kept["states"].items())

    records = [(each.record, each.installed_at) for each in survey.environment.packages]
    code = [
        *map(state_of, (__file__, module_source.__file__, statements.__file__)),
        db.about.edition,
    ]
    slot = zlib.crc32(bytes(survey.prefix)) % _CACHE_SLOTS
    found = cached(f"imports-{slot}", (survey.places, records, code), search, is_current=is_current)
    return list(found["lines"])


def _starting_points(db: Database, survey: Survey) -> Iterator[str]:
    """The main module of each package that needs torch, or that no other needs."""
    from envfix.check.conflicts import Dependencies  # packaging is slow to import

    dependencies = Dependencies(db, survey)
    needs = {
        name: {normalised(each.name) for each in dependencies.of(name)} for name in survey.in_effect
    }
    needed = set().union(*needs.values())
    tools = (*db.ecosystem.python_tools, *db.ecosystem.conda_tools, *db.imports.left_to_torch)
    for package in survey.environment.packages:
        for name in (each.name for each in package.distributions):
            is_unwanted = among(name, tools) or db.translations.why_unwanted(name, conda=False)
            if not is_unwanted and (name not in needed or TORCH in needs.get(name, ())):
                modules = [each for each in package.modules if "." not in each]
                namesakes = [each for each in modules if normalised(each) == name]
                public = [each for each in modules if not among(each, db.imports.not_modules)]
                yield from namesakes or (public if len(public) == 1 else [])


class _Walk:
    """Goes through the imports in the order in which Python would run them."""

    def __init__(self, survey: Survey, tree: SourceTree) -> None:
        self._survey, self._tree = survey, tree
        self._sound: set[SourceModule] = set()  # nothing below these is suspected
        self._reached: set[SourceModule] = set()
        self._has_suspects = False

    def first_failure(self, name: str) -> str | None:
        self._reached, self._has_suspects = set(self._sound), False
        failure = self._enter(name, (), is_guarded=False)
        if not self._has_suspects:
            self._sound = self._reached
        return failure

    def _enter(self, name: str, chain: tuple[SourceModule, ...], *, is_guarded: bool) -> str | None:
        """`chain` are the modules whose imports have led here.

        A guarded import is followed too. If it fails halfway, the modules that it has loaded stay,
        and a later import of one of them succeeds.
        """
        for module in filter(None, map(self._tree.module, _with_parents(name))):
            if module in self._reached or len(chain) > _DEEPEST:
                continue
            self._reached.add(module)
            if _top(name) == TORCH:  # it is vast, and the advisories know what it needs
                continue
            for statement in self._tree.imports(module):
                may_fail = is_guarded or statement.is_guarded
                if failure := self._run(statement, (*chain, module), is_guarded=may_fail):
                    return failure
        return None

    def _run(
        self, statement: ImportStatement, chain: tuple[SourceModule, ...], *, is_guarded: bool
    ) -> str | None:
        for name in (statement.module, *self._submodules(statement, chain[-1])):
            if failure := self._enter(name, chain, is_guarded=is_guarded):
                return failure
        if _top(statement.module) == _top(chain[-1].name):
            return None
        for holder, name in self._missing(statement):
            self._has_suspects = True
            if not is_guarded and not self._may_be_supplied(holder, name, statement, chain):
                return self._evidence(holder, name, statement, chain)
        return None

    def _submodules(self, statement: ImportStatement, importer: SourceModule) -> Iterator[str]:
        """`from package import name` loads a submodule only if the package lacks that name."""
        package = self._tree.module(statement.module)
        for name in statement.names:
            if package and self._tree.may_hold(package, name):
                so_far = package.before(statement.line) if package is importer else package
                if not self._may_define(so_far, name):
                    yield f"{package.name}.{name}"

    def _missing(self, statement: ImportStatement) -> Iterator[tuple[SourceModule, str]]:
        """Each module or name that is not where it is asked for, after what should hold it."""
        holder = None
        for name in _with_parents(statement.module):
            stem = name.rpartition(".")[2]
            if holder and holder.folder and not self._tree.may_hold(holder, stem):
                yield holder, stem
            if (holder := self._tree.module(name)) is None:
                return
        for name in statement.names:
            if holder and name != "*" and not name.startswith("__") and self._lacks(holder, name):
                yield holder, name

    def _lacks(self, module: SourceModule, name: str) -> bool:
        if _has_word(module.text, name) or self._tree.may_hold(module, name):
            return False
        if _top(module.name) == TORCH and name.endswith("Tensor"):  # its C++ makes up these names
            return False
        if any(sign in module.text for sign in _LAZY):
            return not self._may_be_lazy(module, name)
        return not self._may_define(module, name)

    def _may_define(
        self, module: SourceModule, name: str, above: Sequence[SourceModule] = ()
    ) -> bool:
        """`above` are the modules whose star imports have led here."""
        if _has_word(module.text, name) or module.computes_names or module in above:
            return True
        for other in map(self._tree.module, module.star_imports):
            if other is None or self._tree.may_hold(other, name):
                return True
            if self._may_define(other, name, (*above, module)):
                return True
        return False

    def _may_be_lazy(self, package: SourceModule, name: str) -> bool:
        files = self._tree.files_of(_top(package.name))
        # BertModel is in the folder bert, so most searches end after a few files.
        for path in sorted(files, key=lambda path: path.split("/")[-2] not in name.lower()):
            text = self._tree.text(path)
            if text is None or _has_word(text, name) or path.endswith(f"/{name}.py"):
                return True
            affixes = tuple(_AFFIX.findall(text)) if "class _LazyModule" in text else ()
            if name.startswith(affixes) or name.endswith(affixes):
                return True
        return False

    def _may_be_supplied(
        self,
        holder: SourceModule,
        name: str,
        statement: ImportStatement,
        chain: Sequence[SourceModule],
    ) -> bool:
        """Whether other code may put it there, or divert an import on the way, as shims do."""
        involved = {_top(each.name) for each in (*chain, holder)}
        for module in self._reached:
            if _top(module.name) in involved and _PUTS_FOLDER_FIRST.search(module.text):
                return True
            is_kin = holder.name != statement.module and _top(module.name) == _top(holder.name)
            if is_kin and _REGISTERS_MODULES.search(module.text):
                return True
        if self._tree.is_in_compiled_module(_top(holder.name), name):
            return True
        modules = [statement.module, *(each.name for each in chain[1:])]
        loaded = [*self._tree.start_up_files(), *(module.path for module in self._reached)]
        owners = dict.fromkeys(loaded, "")
        owners |= {path: top for top in involved for path in self._tree.files_of(top)}
        for path, owner in owners.items():
            # Any package has its own name in some string.
            others = [each for each in modules if each != owner]
            if _patches(self._tree.text(path) or "", holder, name, others):
                return True
        return False

    def _evidence(
        self,
        holder: SourceModule,
        name: str,
        statement: ImportStatement,
        chain: Sequence[SourceModule],
    ) -> str | None:
        importer = chain[-1]
        asker, other = (self._survey.environment.owner_of(each.name) for each in (importer, holder))
        if asker is None or other is None or asker is other:
            return None
        if any(each.is_editable for each in other.distributions):  # its finder may look elsewhere
            return None
        what = f"{name} from {holder.name}"
        if holder.name != statement.module:
            what = f"the module {holder.name}.{name}"
        file = importer.name.replace(".", "/") + ("/__init__.py" if importer.folder else ".py")
        return f"{asker} imports {what} ({file}:{statement.line}), which {other} does not have"


def _patches(text: str, holder: SourceModule, name: str, modules: Sequence[str]) -> bool:
    """Whether this source may give `holder` the name, or register one of the modules itself."""
    stem = holder.name.rpartition(".")[2]
    if name in text:
        if re.search(rf"(?<!self)\.{name}\b(?:[\w., ]*|:.*)=[^=]", text):
            return True
        if re.search(rf"""[."']{name}["']|\b{name}=""", text) and _SETS_ATTRIBUTES.search(text):
            return True
    if stem in text and re.search(rf"(?:setattr|vars)\(\s*[\w.]*\b{stem}\b|{stem}\.__dict__", text):
        return True
    if _REGISTERS_MODULES.search(text):
        stems = "|".join([name, *(each.rpartition(".")[2] for each in modules)])
        return bool(re.search(rf"""[."'](?:{stems})["']""", text))
    return False


def _has_word(text: str, word: str) -> bool:
    start = text.find(word)
    while start >= 0:
        before, after = text[start - 1 : start], text[start + len(word) : start + len(word) + 1]
        if not any(each.isalnum() or each == "_" for each in before + after):
            return True
        start = text.find(word, start + 1)
    return False


@functools.cache
def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _top(name: str) -> str:
    return name.partition(".")[0]
