"""What is tried of a package beyond its import, and which of the errors there count.

A library with an exercise is used. Of any other, the parts are imported. Both can fail in a sound
environment, so an error counts only on evidence that the environment is at fault.
"""

import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from envfix.burnin.requirements import exercises
from envfix.burnin.requirements.blame import blames, names_a_module, packages_named_in
from envfix.burnin.requirements.exercises import ExerciseStep
from envfix.burnin.requirements.importing import ImportException, ImportFailure
from envfix.environment.package import InstalledPackage
from envfix.environment.reader import Environment
from envfix.knowledge.database import Database
from envfix.knowledge.imports import mentions
from envfix.packages.names import name_in
from envfix.packages.stack import normalised
from envfix.packages.versions import is_version

# "optional": this environment does not claim to offer it.
Meaning = Literal["clash", "not tried", "optional"]

_CRASHES = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGILL, -signal.SIGFPE)
_ARGUMENT = re.compile(r"(?:unexpected keyword|multiple values for(?: keyword)?) argument '(\w+)'")
_ATTRIBUTE = re.compile(r"'(?!NoneType)[A-Z]\w+'(?: object)? has no attribute")
_VERSION = re.compile(r"[0-9]\.[0-9]")
_ASKS_TO_INSTALL = re.compile(r"install|not found in your environment", re.IGNORECASE)


def deeper_targets(
    db: Database, environment: Environment, modules: Sequence[str], *, reads_functions: bool
) -> Iterator[str]:
    for module in modules:
        owner = environment.owner_of(module)
        if steps := exercises.steps_of(module):
            yield from (step.target for step in steps)
        elif owner and owner.modules.get(module) and not _is_left_alone(db, module):
            yield f"!parts:{module}:{','.join(_subpackages(db, module, owner.modules))}"
        if reads_functions and not _is_left_alone(db, module):
            yield f"!functions:{module}"


def _subpackages(db: Database, module: str, modules: Mapping[str, bool]) -> Iterator[str]:
    for name, is_package in sorted(modules.items()):
        parent, _, last = name.rpartition(".")
        if is_package and parent == module and not _is_left_alone(db, last):
            yield last


def _is_left_alone(db: Database, name: str) -> bool:
    patterns = (*db.imports.not_modules, *db.imports.not_parts)
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)


def meaning_of(
    db: Database, environment: Environment, package: InstalledPackage, failure: ImportFailure
) -> Meaning:
    if step := exercises.step_of(failure.target):
        return _of_a_step(db, environment, step, failure)
    if failure.is_function:  # any other error is one of reading it
        is_found = failure.root and not any(x.startswith("envfix_") for x in failure.root.modules)
        return "clash" if is_found else "optional"
    return "clash" if _is_clash_of_a_part(db, environment, package, failure) else "optional"


def _is_clash_of_a_part(
    db: Database, environment: Environment, package: InstalledPackage, failure: ImportFailure
) -> bool:
    """It misses something in another package, and no optional extra is involved."""
    error = failure.root
    if error is None or not (names_a_module(error) or _has_known_culprit(db, error)):
        return False
    needed, waiting = {package}, [package]
    while waiting:
        below = set(environment.dependencies_of(waiting.pop())) - needed
        needed |= below
        waiting += below
    # Research code seldom declares these.
    needed |= set(filter(None, map(environment.providing, ("numpy", *db.torch_family))))
    involved = set(filter(None, map(environment.owner_of, error.modules)))
    found = blames(db, environment, package, failure)[:1]
    culprits = {each.culprit for each in found if each.culprit.name != "python"} - {package}
    # What a package imports without naming it in any extra, it expects the user to have installed.
    lines = [line for each in package.distributions for line in each.requirement_lines]
    named = {normalised(name_in(line)) for line in lines}
    if involved <= {package}:
        needed |= {each for each in culprits if environment.pypi_name(each) not in named}
    return bool(culprits) and involved | culprits <= needed


def _of_a_step(
    db: Database, environment: Environment, step: ExerciseStep, failure: ImportFailure
) -> Meaning:
    library, error = environment.owner_of(step.module), failure.root
    version = library.version if library else ""
    is_proven = is_version(version) and version in step.proven
    if error is None:
        has_crashed = failure.exit is not None and failure.exit.code in _CRASHES
        return "clash" if has_crashed and is_proven else "not tried"
    if error.kind == "NotOffered":
        return "optional"
    if _has_known_culprit(db, error) or db.imports.library_for(failure.text):
        return "clash"
    if _is_the_exercises_own(step, error) or mentions(failure.text, db.imports.of_the_machine):
        return "not tried"
    owners = list(filter(None, map(environment.owner_of, error.modules)))
    named = packages_named_in(environment, error, owners[-1]) if owners else []
    if any(each is not library for each in named) and _VERSION.search(error.message):
        return "clash"  # as in "Trainer requires accelerate>=0.26"
    if error.kind == "ImportError" and _ASKS_TO_INSTALL.search(error.message):
        return "optional"
    missing = names_a_module(error)
    is_interface = (
        (missing and environment.owner_of(missing) not in (None, library))
        or error.kind == "NameError"
        or _ARGUMENT.search(error.message)
        or (_ATTRIBUTE.search(error.message) and len(set(owners)) > 1)
    )
    return "clash" if is_proven or is_interface else "not tried"


def _is_the_exercises_own(step: ExerciseStep, error: ImportException) -> bool:
    """It was raised in the exercise's own line, or over an argument that it gave or left out."""
    if not error.modules or error.modules[-1].startswith(exercises.PACKAGE):
        return True
    if "'NoneType'" in error.message:  # a tiny model lacks settings that every real one has
        return True
    argument = _ARGUMENT.search(error.message)
    return bool(argument and re.search(rf'\b{argument[1]}[="]', exercises.source_of(step.module)))


def _has_known_culprit(db: Database, error: ImportException) -> bool:
    return any(mentions(error.message, row.texts) for row in db.imports.culprits)
