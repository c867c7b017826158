"""How an environment differs from its lock."""

from envfix.base.text import join_names
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.packages.stack import PYPI, Package, Stack

_DIFFERENCES_SHOWN = 10
_FROM_GIT = "0"  # the version that a lock gives a package which it knows by its commit


def drift(locked: Stack, installed: Stack) -> list[Finding]:
    findings, locked = [], locked.as_installed_in(installed)
    differences = [_difference(package, locked, installed) for package in locked.packages]
    if evidence := [line for line in differences if line]:
        if len(evidence) > _DIFFERENCES_SHOWN:
            rest = len(evidence) - _DIFFERENCES_SHOWN
            evidence = [*evidence[:_DIFFERENCES_SHOWN], f"and {rest} more"]
        findings.append(observed("lock-drift", evidence))
    names = {"torch", *(package.name for package in locked.packages)}
    if added := [str(package) for package in installed.packages if package.name not in names]:
        findings.append(observed("lock-additions", [join_names(added)]))
    return findings


def _difference(package: Package, locked: Stack, installed: Stack) -> str | None:
    if package.name == "pytorch":
        found = installed.named("torch", "pytorch")
    else:
        found = installed.named(package.name)
    # A lock may have two packages of one name, such as ninja: a program, and a module from pip.
    if package.origin != PYPI and any(other.origin == PYPI for other in locked.named(package.name)):
        found = [other for other in found if other.origin != PYPI]
    if not found:
        return f"{package} is missing"
    if found[0].build != package.build or package.version not in (found[0].version, _FROM_GIT):
        return f"{_label(found[0])} is installed, and {_label(package)} is locked"
    return None


def _label(package: Package) -> str:
    return f"{package} {package.build or 'from pip'}"
