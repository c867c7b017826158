"""How an environment differs from its lock."""

from collections.abc import Iterable
from pathlib import PurePath

from envfix.base.text import join_names
from envfix.environment.reader import Environment
from envfix.knowledge.finding import Finding
from envfix.knowledge.observations import observed
from envfix.packages.names import CONDA_TORCH, TORCH_NAMES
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


def without_local_projects(environment: Environment, locked: Stack, local: Iterable[str]) -> Stack:
    """The environment's packages, less one for each entry in `local`, such as `-e .`.

    A lock has these projects by their paths from its own folder, and not by name.
    """
    names = {package.name for package in locked.packages}
    others = [each for each in environment.pip if each.source and each.name not in names]
    others.sort(key=lambda each: each.installer != "uv")  # envfix has uv install
    paths = (PurePath(text.removeprefix("-e ").partition("[")[0]) for text in local)
    tails = ([part for part in path.parts if part != ".."] for path in paths)
    projects = set()
    for tail in sorted(tails, key=len, reverse=True):  # `.` fits any folder, so it goes last
        for each in others:
            if each.source and (not tail or list(each.source.parts[-len(tail) :]) == tail):
                others.remove(each)
                projects.add(each.package)
                break
    return Stack(tuple(each for each in environment.stack.packages if each not in projects))


def _difference(package: Package, locked: Stack, installed: Stack) -> str | None:
    if package.name == CONDA_TORCH:
        found = installed.named(*TORCH_NAMES)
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
