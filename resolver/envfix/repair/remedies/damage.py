"""Files that are not as their package's record says. No other version would mend those."""

from collections.abc import Iterable, Iterator

from envfix.base.text import join_names
from envfix.check.damage import damaged_packages
from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.knowledge.database import Database
from envfix.packages.demand import Demand, manager_of
from envfix.packages.stack import Package
from envfix.repair.model import Problem, Remedy


def damage_below(
    db: Database, environment: Environment, failing: Iterable[str]
) -> Iterator[Problem]:
    """One problem for these packages and all that they need.

    Edited code counts too, but is only a guess: if restoring it does not help, the edit stays.
    """
    lost = damaged_packages(db, environment)
    damaged, files = [], []
    for package in _below(environment, failing):
        found = lost[package.package].lost if package.package in lost else []
        found = found or _edited_code(environment, package)
        if found and not package.address:  # a folder, a file or git may have changed since
            damaged.append(package.package)
            files += found
    if damaged:
        description = f"Missing or changed: {join_names(files)}"
        yield Problem("damage", description, (Remedy(tuple(map(same_again, damaged))),))


def same_again(package: Package) -> Demand:
    return Demand("reinstall", package.name, f"=={package.version}", manager_of(package))


def _below(environment: Environment, names: Iterable[str]) -> list[InstalledPackage]:
    found: list[InstalledPackage] = []
    waiting = [package for name in names if (package := environment.named(name))]
    while waiting:
        if (package := waiting.pop()) not in found:
            found.append(package)
            waiting += environment.dependencies_of(package)
    return sorted(found, key=lambda package: package.name)


def _edited_code(environment: Environment, package: InstalledPackage) -> list[str]:
    edited = environment.examine(package).edited
    code = [name for name in edited if name.endswith((".py", ".so")) or ".so." in name]
    # Where pip has installed over conda's package, the files are meant to differ.
    if code and any(not other.is_conda for other in environment.sharing_files_with(package)):
        return []
    return code
