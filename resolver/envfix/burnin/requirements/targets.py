"""What to import in order to prove a package."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from string import digits

from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.knowledge.database import Database
from envfix.packages.versions import is_version

_DEEPEST = 3
_DECORATION = re.compile(r"^(python|py)|(python|py|base|cpu|gpu|headless|binary)$")
_MOST_MODULES = 8


def modules_to_import(
    db: Database, environment: Environment, package: InstalledPackage, depth: int = 0
) -> list[str]:
    """None for a program or a library. A metapackage has its modules in what it depends on."""
    names = [package.name, *(each.name for each in package.distributions)]
    if own := main_modules(db, package.modules, names):
        return own
    if depth == _DEEPEST:
        return []
    needed = environment.dependencies_of(package)
    below = [each for each in needed if each.name not in db.ecosystem.under_every_package]
    related = [each for each in below if package.name in each.name or each.name in package.name]
    for group in (related, below if package.is_empty else []):
        found = [
            name for each in group for name in modules_to_import(db, environment, each, depth + 1)
        ]
        if found:
            # conda's pyqt is PyQt5, although it brings optional parts such as a web browser too.
            namesakes = [name for name in found if name.lower().rstrip(digits) == package.name]
            return list(dict.fromkeys(namesakes or found))
    return []


def probes_of(db: Database, environment: Environment, module: str) -> list[str]:
    """The further targets of a module that imports its parts only when they are used."""
    targets: list[str] = []
    for probe in db.imports.probes:
        owner = environment.owner_of(module) if probe.module == module else None
        if owner is None or not all(map(environment.owner_of, probe.beside)):
            continue
        if not probe.versions or (is_version(owner.version) and owner.version in probe.versions):
            targets += probe.targets
    return targets


def main_modules(db: Database, modules: Mapping[str, bool], names: Iterable[str]) -> list[str]:
    """Those that a user of the package imports. `names` are the package's own.

    The module that is named after the package is enough. Otherwise all the outermost count, apart
    from what wheels carry by mistake. A folder without __init__.py proves nothing by being
    imported, so what is inside takes its place.
    """
    spellings = {_squashed(name) for name in names}
    outermost = sorted(name for name in modules if _is_outermost(name, modules))
    # Some namespaces, such as `backports`, have an __init__.py all the same.
    nested = [name for name, is_package in modules.items() if is_package and name.count(".") == 1]
    public = [name for name in outermost if not _is_junk(db, name)]
    if exact := [name for name in (*outermost, *nested) if _squashed(name) in spellings]:
        return [min(exact, key=lambda name: (name.startswith("_"), name.count(".")))]
    plain = {_DECORATION.sub("", name) for name in spellings}
    if close := [name for name in public if _squashed(name) in plain]:
        return close[:1]
    packages = [name for name in public if modules[name]]
    return (packages or public)[:_MOST_MODULES]


def _is_outermost(name: str, modules: Mapping[str, bool]) -> bool:
    parts = name.split(".")
    return not any(".".join(parts[:count]) in modules for count in range(1, len(parts)))


def _is_junk(db: Database, name: str) -> bool:
    patterns = db.imports.not_modules
    return any(fnmatchcase(part.lower(), each) for part in name.split(".") for each in patterns)


def _squashed(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())
