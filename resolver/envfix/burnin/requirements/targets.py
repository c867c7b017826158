"""What to import in order to prove a package."""

from string import digits

from envfix.burnin.requirements.modules import main_modules
from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.knowledge.imports import known
from envfix.packages.versions import is_version

_DEEPEST = 3
_FOUNDATIONS = ("python", "python_abi", "pip", "setuptools", "wheel")


def modules_to_import(
    environment: Environment, package: InstalledPackage, depth: int = 0
) -> list[str]:
    """None for a program or a library. A metapackage has its modules in what it depends on."""
    names = [package.name, *(each.name for each in package.distributions)]
    if own := main_modules(package.modules, names):
        return own
    if depth == _DEEPEST:
        return []
    below = [each for each in environment.dependencies_of(package) if each.name not in _FOUNDATIONS]
    related = [each for each in below if package.name in each.name or each.name in package.name]
    for group in (related, below if package.is_empty else []):
        found = [name for each in group for name in modules_to_import(environment, each, depth + 1)]
        if found:
            # conda's pyqt is PyQt5, although it brings optional parts such as a web browser too.
            namesakes = [name for name in found if name.lower().rstrip(digits) == package.name]
            return list(dict.fromkeys(namesakes or found))
    return []


def probes_of(environment: Environment, module: str) -> list[str]:
    """The further targets of a module that imports its parts only when they are used."""
    targets: list[str] = []
    for probe in known().probes:
        owner = environment.owner_of(module) if probe.module == module else None
        if owner is None or not all(map(environment.owner_of, probe.beside)):
            continue
        if not probe.versions or (is_version(owner.version) and owner.version in probe.versions):
            targets += probe.targets
    return targets
