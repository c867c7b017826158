"""Proves that a project's entry points can start, without running any of its code.

Each one's imports of other packages are replayed in their order, in one process.
"""

import hashlib
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from envfix.base.text import shell_quoted, shortened
from envfix.burnin.requirements import judging
from envfix.burnin.requirements.importing import Imported, ImportFailure
from envfix.burnin.requirements.outcome import ImportTargets
from envfix.environment.reader import Environment
from envfix.knowledge.database import Database
from envfix.knowledge.finding import Finding, Skipped
from envfix.knowledge.modules import module_table
from envfix.knowledge.observations import observed
from envfix.packages.names import name_in
from envfix.packages.stack import normalised
from envfix.project.code.entry_points import entry_points_of
from envfix.project.code.following import Outside, Reach, SourceImport, follow, later_imports
from envfix.project.code.instructions import Instructions
from envfix.project.code.repository import Repository
from envfix.project.code.versions import asserted_versions


@dataclass
class EntryPointResults:
    rows: dict[str, str] = field(default_factory=dict)  # "pass", "fail" or "skipped", by path
    findings: list[Finding] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    failures: dict[str, ImportFailure] = field(default_factory=dict)  # by package
    passed: dict[str, Imported] = field(default_factory=dict)  # groups that need not run again


class EntryPointProof:
    def __init__(
        self, db: Database, environment: Environment, repository: Repository, wanted: ImportTargets
    ) -> None:
        self._db, self._environment, self._repository = db, environment, repository
        self._left_out = {normalised(name): why for name, why in wanted.left_out.items()}
        outside = self._outside()
        instructions = Instructions(repository)
        entries = entry_points_of(instructions, wanted.entry_points)
        self._reaches = [follow(instructions, entry, outside) for entry in entries]
        reached = {target for reach in self._reaches for target in reach.imports}
        self._others: dict[str, SourceImport] = {}
        for each, _ in later_imports(repository, self._reaches, outside):
            if each.target not in reached:
                self._others.setdefault(each.target, each)
        # Entry points that load the same packages in the same order share a process.
        shared: dict[tuple[str, ...], dict[str, None]] = {}
        for reach in self._reaches:
            shared.setdefault(_order(reach), {}).update(dict.fromkeys(reach.imports))
        self._group_of = {order: _name([*targets]) for order, targets in shared.items()}
        files = {path: None for reach in self._reaches for path in reach.files}
        self._syntax = {
            self._syntax_target(x): x for x in files if x.endswith(".py") and repository.is_file(x)
        }
        lists = [list(self._others), list(self._syntax), *map(list, shared.values())]
        self.groups = {_name(targets): targets for targets in lists if targets}

    def _syntax_target(self, path: str) -> str:
        """With a checksum, so that an earlier pass ends with an edit."""
        checksum = zlib.crc32(self._repository.text(path).encode())
        return f"!compile:{checksum}:{self._repository.root.resolve() / path}"

    def _outside(self) -> Outside:
        root, provided, editable = self._repository.root.resolve(), set(), []
        for package in self._environment.packages:
            source = package.source and package.source.resolve()
            is_editable = any(each.is_editable for each in package.distributions)
            if source and is_editable and source.is_relative_to(root):
                editable.append("" if source == root else str(source.relative_to(root)))
            else:
                provided |= {module.partition(".")[0] for module in package.modules}
        return Outside(provided.__contains__, module_table().knows, editable)

    def judge(
        self, imported: Mapping[str, Imported], excuse: Callable[[ImportFailure], str | None]
    ) -> EntryPointResults:
        """`imported` lacks the groups that passed before. `excuse` says what cannot be tried."""
        results = EntryPointResults()
        lines: dict[str, str] = {}
        compiled = imported.get(_name([*self._syntax]))
        unreadable = {
            self._syntax[
                each.target
            ]: f"Python {self._environment.python} cannot read it: {each.summary}"
            for each in (compiled.failures if compiled else ())
        }
        for reach in self._reaches:
            group, path = imported.get(self._group_of[_order(reach)]), reach.entry.path
            faults = dict(self._faults_of_its_own(reach))
            faults |= {file: fault for file, fault in unreadable.items() if file in reach.files}
            reasons = []
            for failure in group.failures if group else ():
                use = reach.imports.get(failure.target)
                if reason := excuse(failure):
                    reasons.append(f"{reason} ({failure.summary})")
                # A crash leaves the rest untried, whichever entry point it came from.
                elif use or not failure.chain:
                    use = use or SourceImport(failure.target, path)
                    faults.setdefault(use.where, self._described(use, failure))
                    results.failures.setdefault(self._package_of(use), failure)
            for where, fault in faults.items():
                start = "" if where.partition(":")[0] == path else f"{path}, through "
                lines.setdefault(fault, f"{start}{where}: {fault}")
            if reasons and not faults:
                results.skipped.append(Skipped(f"the start of {path}", reasons[0]))
            results.rows[path] = "fail" if faults else "skipped" if reasons else "pass"
        if lines:
            results.findings.append(
                observed("entry-point-cannot-start", shortened([*lines.values()]))
            )
        others = _name([*self._others])
        if others in imported and (notes := self._notes(imported[others], excuse)):
            results.findings.append(observed("source-import-unmet", shortened(notes), "likely"))
        for name in self.groups.keys() & imported.keys():
            if not imported[name].failures or (
                name == others and name not in self._group_of.values()
            ):
                results.passed[name] = imported[name]
        return results

    def _faults_of_its_own(self, reach: Reach) -> Iterator[tuple[str, str]]:
        if not self._repository.is_file(reach.entry.path):
            yield f"{reach.entry.path}:1", "the settings name this file, and it is not there"
        if reach.relative_import:
            yield (
                reach.relative_import,
                "a script cannot import with a dot; start it with python -m",
            )
        for use in reach.missing.values():
            name = use.target.replace(":", ".").lstrip(".")
            yield use.where, f"the project's own {name} is not there, or was never built"
        for folder, use in reach.off_the_path.items():
            place = shell_quoted(f"./{folder}".rstrip("/"))
            way = f"start it with PYTHONPATH={place}"
            if self._repository.is_installable(folder.removesuffix("src")):
                way = f"`envfix add -e {place.removesuffix('/src')}` installs it"
            yield use.where, f"the project's own {use.module} is not on its path; {way}"
        for each in asserted_versions(self._repository, reach.files):
            owner = self._environment.owner_of(each.module)
            if owner and owner.version.partition("+")[0] != each.version:
                yield each.where, f"it insists on {each.module} {each.version}, and has {owner}"

    def _described(self, use: SourceImport, failure: ImportFailure) -> str:
        top, table = use.top_level, module_table()
        if judging.missing_module(failure) != top or top in sys.stdlib_module_names:
            return str(failure)
        told = f"nothing provides {top}"
        why = self._left_out.get(self._package_of(use))
        if top in table.git:
            spec = f"pypi:{table.git[top].requirement}"
        elif top in table.conda:
            spec = f"conda:{table.conda[top]}"
        elif why:
            return f"{told}, which is not in the lock: {why}"
        elif line := table.on_pypi(use.module):
            spec = f"pypi:{line}"
        elif empty := self._repository.empty_submodules:
            return f"{told}; {empty[0]} is empty, so try `git submodule update --init --recursive`"
        else:
            return f"{told}, and envfix does not know its package"
        return f"{told}; `envfix add {shell_quoted(spec)}` installs it"

    def _package_of(self, use: SourceImport) -> str:
        """The same name before and after a repair has added it."""
        if use.top_level in sys.stdlib_module_names or use.top_level in self._removed_from_python():
            return "python"
        owner = self._environment.owner_of(use.module)
        line = module_table().on_pypi(use.module)
        return owner.name if owner else normalised(name_in(line) if line else use.top_level)

    def _removed_from_python(self) -> set[str]:
        return {name for names in self._db.imports.removed_from_python.values() for name in names}

    def _notes(
        self, imported: Imported, excuse: Callable[[ImportFailure], str | None]
    ) -> list[str]:
        notes: dict[str, str] = {}
        for failure in imported.failures:
            use = self._others[failure.target]
            if judging.missing_module(failure) == use.top_level:
                notes.setdefault(use.top_level, f"{use.where}: nothing provides {use.top_level}")
            elif not excuse(failure):
                notes.setdefault(failure.summary, f"{use.where}: {failure}")
        return list(notes.values())


def _order(reach: Reach) -> tuple[str, ...]:
    packages = dict.fromkeys(each.top_level for each in reach.imports.values())
    return tuple(each for each in packages if each not in sys.stdlib_module_names)


def _name(targets: Sequence[str]) -> str:
    """It changes with the imports, so that an earlier pass counts only for the same ones."""
    return f"source {hashlib.sha256(' '.join(targets).encode()).hexdigest()[:12]}"
