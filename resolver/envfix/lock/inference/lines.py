"""The lines to infer, from the entry points' imports and the README's packages and versions."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from envfix.knowledge.database import Database
from envfix.knowledge.modules import module_table
from envfix.knowledge.translations import among
from envfix.lock.inference.declared import Declared, packages_for, repository_name
from envfix.packages.names import CONDA_MARK, TORCH, name_in, plain_name
from envfix.packages.versions import major_minor
from envfix.project.code.entry_points import EntryPoint
from envfix.project.code.following import Outside, Reach, SourceImport, follow, later_imports
from envfix.project.code.installs import (
    Installs,
    NamedPackage,
    torch_of_the_image,
    versions_in_prose,
)
from envfix.project.code.instructions import Instructions
from envfix.project.code.versions import asserted_versions, oldest_python
from envfix.project.model import EDITABLE_MARK, PIN_MARK, Project

_OLDEST_PYTHON = (3, 6)
_GIT_ADDRESS = re.compile(r"git\+(https://[\w.-]+/[\w./-]+)(@[\w./-]+)?(#[\w=&/.-]+)?")
_GIT_TIMEOUT = 10  # seconds
_USUAL_ALIASES = {"numpy": "np"}


class InferredLines:
    def __init__(
        self,
        db: Database,
        instructions: Instructions,
        installs: Installs,
        declared: Project,
        *,
        offline: bool,
    ) -> None:
        self._db, self._table, self._offline = db, module_table(), offline
        self._instructions, self._repository = instructions, instructions.repository
        self._installs, self._declared = installs, Declared(db, declared)
        self._in_files = [name_in(pin.text) for pin in (*declared.pypi, *declared.conda)]
        self._found: dict[str, tuple[str, str]] = {}  # a line and its origin, by package

    def of(self, entries: Sequence[EntryPoint], *, installs_itself: bool) -> dict[str, str]:
        """Each line, with where it came from. What is found first for a package stays."""
        repository, folders = self._repository, dict(self._installs.folders)
        editable = [*folders, *([""] if installs_itself else [])]
        outside = Outside(self._declared.provides, self._table.knows, editable)
        reaches = [follow(self._instructions, entry, outside) for entry in entries]
        needed = [each for reach in reaches for each in reach.imports.values()]
        later = list(later_imports(repository, reaches, outside))
        likely = [each for each, is_likely in later if is_likely]
        imported = {
            self._declared.key(name)
            for module in {each.module for each in (*needed, *(x for x, _ in later))}
            for name in packages_for(module)
        }
        for folder, use in (each for reach in reaches for each in reach.off_the_path.items()):
            if repository.is_installable(folder := re.sub("(^|/)src$", "", folder)):
                folders.setdefault(folder, ("", f"{use.where} imports {use.module}"))
        own = {plain_name(x.rpartition("/")[2]) for x in folders} | self._own_packages(reaches)

        files = list(dict.fromkeys(path for reach in reaches for path in reach.files))
        for asserted in asserted_versions(repository, files):
            if name := self._table.on_pypi(asserted.module):
                line = f"{PIN_MARK}{name_in(name)}=={asserted.version}"
                self._add(name_in(name), line, f"{asserted.where} asserts it")
        for package in self._installs.packages:
            self._add_told(package, imported - own, own)
        self._add_versions_in_prose(needed)
        self._add_variants(needed)
        self._add_limits(needed, files)
        if floor := oldest_python(repository, files):
            self._add_python(f">={floor[0]}", f"{floor[1]} needs it")
        for use in needed:
            self._add_provider(use, is_needed=True)
        for use in likely:
            self._add_provider(use, is_needed=False)
        for name in [*self._in_files, *self._found]:
            for program in self._table.programs.get(plain_name(name), ()):
                self._add(program, CONDA_MARK + program, f"{name} runs it")
        lines = dict(self._found.values())
        for folder, (extras, where) in folders.items():
            lines[f"{EDITABLE_MARK}{f'./{folder}'.rstrip('/')}{extras}"] = where
        return lines

    def _own_packages(self, reaches: Sequence[Reach]) -> set[str]:
        """A README may offer PyPI's release of the very project that has been cloned."""
        paths = (path.removeprefix("src/") for reach in reaches for path in reach.files)
        names = {path.partition("/")[0] for path in paths if path.endswith("__init__.py")}
        public = (package for name in names for package in packages_for(name))
        return {plain_name(self._repository.root.resolve().name), *map(plain_name, public)}

    def _add(self, name: str, line: str, origin: str) -> None:
        """A version is news for a package that has none so far."""
        declared, key = self._declared, self._declared.key(name)
        has_version = re.search("[<>=]", line) is not None
        is_declared = declared.pins(name) if has_version else declared.has(name)
        earlier = self._found.get(key)
        is_found = earlier and (not has_version or re.search("[<>=@]", earlier[0]))
        # A limit on mmcv would bring that package in beside mmcv-full.
        is_variant = declared.has(name) and plain_name(name) not in map(plain_name, self._in_files)
        is_variant |= earlier is not None and name_in(earlier[0]) not in (name_in(line), "")
        if not (is_declared or is_found or is_variant):
            self._found[key] = line, origin

    def _add_told(self, package: NamedPackage, imported: set[str], own: set[str]) -> None:
        """Only what the code imports, or the table knows: a README has placeholders and options."""
        table, where, key = self._table, package.command.where, self._declared.key
        if address := _GIT_ADDRESS.fullmatch(package.text):
            name = repository_name(address[1])
            if key(name) in imported and not self._declared.has(name) and self._answers(address[1]):
                self._add(name, package.text, where)
            return
        name, versions = _name_and_versions(package)
        if package.is_conda and name == "python":
            self._add_python(versions, where)
        elif package.is_conda and name in (*table.conda.values(), *_programs()):
            self._add(name, CONDA_MARK + name, where)
        elif name := (self._db.pypi_project(name) or "") if package.is_conda else name:
            name = plain_name(name)
            first = self._installs.packages[0].command
            is_basic = (package.command.file, package.command.block) == (first.file, first.block)
            is_light = name in table.packages and not among(name, table.only_if_needed)
            is_harmless = is_light and (is_basic or "==" in versions)
            is_wanted = key(name) in imported or is_harmless or name in self._db.torch_family
            is_strangers = table.git_project(name) or name in self._db.translations.not_on_pypi
            if is_wanted and name not in own and not is_strangers:
                self._add(name, name + versions, where)

    def _add_python(self, versions: str, where: str) -> None:
        found = re.match(r"(==|>=)(3\.\d+)", versions)
        if found and major_minor(found[2]) >= _OLDEST_PYTHON:
            sign = found[1].replace("==", "=")
            self._add("python", f"{CONDA_MARK}python{sign}{found[2]}", where)

    def _add_versions_in_prose(self, needed: Sequence[SourceImport]) -> None:
        instructions = self._instructions
        for versions, where in versions_in_prose(instructions, "python"):
            self._add_python(versions, where)
        of_torch = versions_in_prose(instructions, "pytorch", "torch")
        for versions, where in (*of_torch, *torch_of_the_image(instructions)):
            if re.match(r"..[12]\.", versions) and not self._declared.pins("torchvision"):
                self._add(TORCH, TORCH + versions, where)
        lines = filter(None, map(self._table.on_pypi, {each.module for each in needed}))
        for name in sorted(set(map(name_in, lines)) - self._db.torch_family):
            for versions, where in versions_in_prose(instructions, name):
                self._add(name, name + versions, where)

    def _add_variants(self, needed: Sequence[SourceImport]) -> None:
        uses = {".".join(x.module.split(".")[:depth]): x for x in needed[::-1] for depth in (1, 2)}
        for row in self._table.variants:
            name = name_in(row.requirement)
            if uses.keys() >= set(row.imports) and not self._declared.has(name):
                origin = f"{uses[row.imports[-1]].where} imports {row.imports[-1]}"
                self._found.setdefault(self._declared.key(name), (row.requirement, origin))

    def _add_limits(self, needed: Sequence[SourceImport], files: Sequence[str]) -> None:
        """Of several for one package, the lowest holds. It goes before the README's floor."""
        limits = sorted(self._uses_of_removed(needed, files), key=lambda x: major_minor(x[0][1]))
        for (name, below), origin in limits:
            key = self._declared.key(name)
            if ">=" in self._found.get(key, ("",))[0]:
                del self._found[key]
            self._add(name, f"{name}<{below}", origin)

    def _uses_of_removed(
        self, needed: Sequence[SourceImport], files: Sequence[str]
    ) -> Iterator[tuple[list[str], str]]:
        imports = {f"{each.target.replace(':', '.')}.": each.where for each in reversed(needed)}
        for dotted, line in self._table.removed.items():
            places = [where for name, where in imports.items() if name.startswith(f"{dotted}.")]
            *_, holder, name = dotted.split(".")
            attribute = f"{_USUAL_ALIASES.get(holder, holder)}.{name}"
            # An attribute may stand where nothing ever runs, which is not worth an older torch.
            top = dotted.partition(".")[0]
            is_used = not top.startswith(TORCH) and any(x.top_level == top for x in needed)
            for path in files if is_used and not places else ():
                code = self._repository.code(path)
                is_guarded = f"hasattr({attribute.partition('.')[0]}," in code
                if (
                    attribute in code
                    and not is_guarded
                    and (at := re.search(rf"\b{re.escape(attribute)}\b", code))
                ):
                    number = code.count("\n", 0, at.start()) + 1
                    places.append(f"{path}:{number}")
                    break
            if places:
                yield line.split("<"), f"{places[0]} uses {dotted}"

    def _add_provider(self, use: SourceImport, *, is_needed: bool) -> None:
        table, top = self._table, use.top_level
        names = list(packages_for(use.module))
        is_there = any(self._declared.key(name) in self._found for name in names)
        if is_there or top in sys.stdlib_module_names or self._declared.provides(use.module):
            return
        origin = f"{use.where} imports {top}"
        if line := table.on_pypi(use.module):
            is_heavy = among(
                names[0], (*table.only_if_needed, *self._db.translations.need_cuda_compiler)
            )
            if is_needed or not is_heavy:
                self._add(names[0], line, origin)
        elif is_needed and top in table.conda:
            self._add(names[0], CONDA_MARK + table.conda[top], origin)
        elif is_needed and top in table.git and table.git[top].conda:
            self._add(names[0], CONDA_MARK + table.git[top].conda, origin)
        elif is_needed and top in table.git and self._answers(table.git[top].repository):
            self._add(names[0], table.git[top].requirement, origin)

    def _answers(self, repository: str) -> bool:
        """One that is out of reach would stop the whole lock. The proof says how to add it."""
        command = ["git", "ls-remote", "--", repository, "HEAD"]
        environ = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
        try:
            return (
                not self._offline
                and not subprocess.run(
                    command, capture_output=True, env=environ, timeout=_GIT_TIMEOUT, cwd="/"
                ).returncode
            )
        except (OSError, subprocess.TimeoutExpired):
            return False


def _programs() -> list[str]:
    return [each for programs in module_table().programs.values() for each in programs]


def _name_and_versions(package: NamedPackage) -> tuple[str, str]:
    """The versions as pip writes them. Two empty texts for what is no requirement."""
    text = package.text
    if package.is_conda:
        text = re.sub(r"^([\w.-]+)==?(\d+\.\d+)(=.*)?$", r"\1==\2.*", text.rpartition("::")[2])
        text = re.sub(r"^([\w.-]+)==?([\d.]+)(=.*)?$", r"\1==\2", text)
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        return "", ""
    extras = f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else ""
    return ("", "") if parsed.url else (parsed.name.lower(), f"{extras}{parsed.specifier}")
