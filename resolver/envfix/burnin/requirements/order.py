"""Proves that compiled packages and torch can be imported in either order.

A process holds one library of each name, so the first import can spoil it for the second.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from envfix.burnin.requirements.importing import Imported, ImportFailure
from envfix.burnin.requirements.targets import modules_to_import
from envfix.environment.elf import linkage_of
from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.knowledge.database import Database
from envfix.knowledge.translations import among

TORCH = "torch"
_TORCH_FIRST = "torch, and then the others"  # the name of a group

Groups = Mapping[str, Sequence[str]]


def indirect_wheels(
    db: Database, environment: Environment, named: Collection[InstalledPackage | None]
) -> Iterator[InstalledPackage]:
    """Those that may load the system's copy of a library that the environment has too.

    conda's Python has the loader look in the environment first, but not for a file with a RUNPATH.
    """
    for package in environment.packages:
        if package.is_conda or package in named or TORCH in package.modules:
            continue
        if among(package.name, db.imports.left_to_torch):
            continue
        linkages = (linkage_of(path, with_symbols=False) for path in package.libraries)
        needed = (name for each in linkages if each.has_runpath for name in each.libraries)
        if any((environment.prefix / "lib" / name).exists() for name in needed):
            yield package


class BothOrders:
    """Adds to the stage's groups of imports, and takes its own results out again."""

    def __init__(
        self, db: Database, environment: Environment, packages: Mapping[str, InstalledPackage]
    ) -> None:
        self._modules: dict[str, list[str]] = {}
        self._wheels: set[str] = set()
        for name, package in packages.items() if environment.owner_of(TORCH) else ():
            modules = modules_to_import(db, environment, package)
            # A metapackage has its compiled code in another.
            owners = [each for each in map(environment.owner_of, modules) if each]
            if TORCH not in modules and any(each.libraries for each in owners):
                self._modules[name] = modules
                if not package.is_conda:
                    self._wheels.add(name)

    def added_to(self, groups: Groups) -> Groups:
        """torch after each wheel. One more process has torch first, since it is slow to import."""
        if not self._modules:
            return groups
        modules = [module for each in self._modules.values() for module in each]
        extended = {_TORCH_FIRST: [TORCH, *modules], **groups}
        for name in sorted(self._wheels):
            targets = groups.get(name, self._modules[name])
            if TORCH in targets:  # an extension, which cannot load before torch
                self._wheels.remove(name)
            else:
                extended[name] = [*targets, TORCH]
        return extended

    def separate(
        self, imported: Mapping[str, Imported], run: Callable[[Groups], Mapping[str, Imported]]
    ) -> tuple[dict[str, Imported], dict[str, ImportFailure]]:
        """What became of each package on its own, and the failures that only an order brings."""
        alone, of_order = dict(imported), {}
        if not self._modules:
            return alone, {}
        for name in sorted(self._wheels):
            failures = imported[name].failures
            own = tuple(each for each in failures if each.target != TORCH)
            alone[name] = replace(imported[name], failures=own)
            if failures and not own:
                of_order[name] = replace(failures[0], after=self._modules[name][0])

        after_torch = alone.pop(_TORCH_FIRST).failures
        if any(each.target == TORCH for each in after_torch):
            return alone, {}  # torch fails in any order, which the import stage reports
        has_crashed = any(not each.chain for each in after_torch)  # the rest was not tried
        failed = {each.target for each in after_torch}
        # They shared a process, so each is tried again with nothing but torch before it.
        suspects = {
            name: [TORCH, *modules]
            for name, modules in self._modules.items()
            if name in alone and not alone[name].failures
            if has_crashed or failed.intersection(modules)
        }
        for name, again in run(suspects).items() if suspects else ():
            if again.failures:
                of_order.setdefault(name, replace(again.failures[0], after=TORCH))
        return alone, of_order
